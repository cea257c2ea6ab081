// Random kernels on random shapes and views. TEGULA_FUZZ_SEEDS=FIRST..END runs other seeds than CI's.
#include "backends/cuda/compile.hpp"
#include "fuzz/recipe.hpp"
#include "harness/array.hpp"
#include "passes/liveness.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/launch/kernel.hpp"
#include "runtime/launch/launch.hpp"
#include "support/shapes.hpp"
#include "support/system.hpp"
#include "threads/device.hpp"

namespace tests::fuzz {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

SUITE_ON_EVERY_BACKEND(RandomKernels);

/// No folding, no proofs and no hoisting: every check is made where it was written.
ir::Function unchanged(ir::Function function) { return function; }
constexpr passes::Pipeline without_proofs{unchanged, unchanged};

/// Claims that the last check left open cannot fail.
ir::Function settle_wrongly(ir::Function function) {
  function = passes::settle_checks(std::move(function));
  const auto is_open = [](const ir::Check& check) { return check.place >= ir::CheckPlace::launch; };
  const auto victim = std::find_if(function.checks.rbegin(), function.checks.rend(), is_open);
  if (victim != function.checks.rend()) victim->place = ir::CheckPlace::proved;
  passes::remove_dead_code(function);
  return function;
}
constexpr passes::Pipeline with_a_wrong_proof{.after_masks = settle_wrongly};

/// One kernel with one set of arguments.
class Trial {
 public:
  Trial(i64 seed, tg::Device device, passes::Pipeline pipeline = {})
      : recipe_(seed), arguments_(recipe_.parameters.size()) {
    Dice dice(~seed);
    Shape grid;
    for (int axis = 0; axis < recipe_.pieces[0].rank(); ++axis)
      grid.push_back(recipe_.is_matmul ? dice.pick({1, 2, 2}) : dice.pick({1, 1, 2, 3}));
    for (int slot = 0; slot <= twin; ++slot) {
      const ParameterType& type = recipe_.parameters[slot];
      Shape shape = dice.shape(type.rank, 20000);
      for (int axis = 0; axis < type.rank; ++axis) {
        shape[axis] += dice.pick({0, 0, 0, 1, 8});
        if (slot > shared_sums && dice.below(400) < recipe_.hostility) shape[axis] = 0;
        if (slot > second_output) continue;
        const i64 piece = recipe_.pieces[slot][axis];
        shape[axis] = piece == tg::whole
                          ? 1 + dice.below(20)
                          : grid[axis] * piece - (dice.chance(50) ? dice.below(static_cast<int>(piece)) : 0);
      }
      if (slot == matrix && recipe_.is_matmul)
        shape = {dice.pick({200, 384, 384}), dice.pick({192, 400, 400, 402, 403})};
      if (slot == second_output && recipe_.is_ragged) shape[0] = arguments_[first_output].tensor.shape[0];
      if (slot == twin) shape = arguments_[first_output].tensor.shape;
      if (slot <= second_output) arguments_[slot].piece = recipe_.pieces[slot];
      UntypedArray& array = arrays_.emplace_back(
          device, type.dtype, shape,
          dice.chance(recipe_.is_matmul ? 80 : 40) ? Arrangement::aligned : every_arrangement[dice.below(4)]);
      array.fill(random_integers(element_count(shape), dice.below(1000), -3, 3));
      arguments_[slot].tensor = array.data();
    }
    if (recipe_.is_ragged) {
      const TensorData& output = arguments_[first_output].tensor;
      Numbers offsets = random_integers(dice.pick({2, 3, 4}), dice.below(1000), 0, static_cast<int>(output.shape[0]));
      if (!dice.chance(recipe_.hostility)) std::ranges::sort(offsets);
      UntypedArray& array = arrays_.emplace_back(device, DType::i32, Shape{offsets.size()}, Arrangement::strided);
      array.fill(offsets);
      segments_.emplace(output, recipe_.pieces[0], 0, array.data());
    }
    arguments_[small_scalar].number = dice.below(6) - 1;
    arguments_[any_scalar].number = dice.chance(50) ? dice.hostile_number() : dice.below(9);
    arguments_[seed_constant].number = seed;
    options_.force_mma_sync = dice.chance(10), options_.clustered = dice.chance(40),
    options_.producer_warps = dice.chance(80);
    options_.stages = dice.pick({0, 0, 0, 1, 2, 3});
    ir::Function signature;
    signature.name = "random";
    for (const ParameterType& type : recipe_.parameters)
      signature.parameters.push_back({type.kind, type.dtype, type.rank, {}});
    kernel_ = std::make_shared<KernelState>(signature, KernelBody{nullptr, trace_random_kernel}, pipeline);
  }

  tg::Launch launch() const {
    if (!segments_) return LaunchAccess::make(kernel_, arguments_).with(options_);
    return ragged_launch(kernel_, arguments_, std::array{&*segments_, &*segments_}).with(options_);
  }

  /// Gives it any number of warps, and kernels before it that write some of its tensors. Returns a bit for each.
  std::uint32_t put_in_a_chain(i64 seed) {
    static const tg::Kernel restore{
        "restore", [](tg::Out<std::uint8_t, 1> to, tg::In<std::uint8_t, 1> from) { to.store(from.load_like(to)); }};
    const auto bytes_view = [](const std::shared_ptr<Buffer>& buffer) {
      return TensorAccess::make<tg::TensorView<std::uint8_t>>(
          TensorData{buffer, tg::DType::u8, 0, {buffer->bytes()}, {1}});
    };
    Dice dice(seed * 31);
    options_.warps = dice.pick({0, 0, 1, 2, 3, 5, 6, 10, 19, 32});
    std::uint32_t late_inputs = 0;
    for (int slot = 0; slot <= twin; ++slot) {
      if (!dice.chance(40)) continue;
      const TensorData& tensor = arguments_[slot].tensor;
      const std::vector<std::byte> bytes = bytes_of(tensor.buffer);
      overwrite(tensor.buffer, std::vector(bytes.size(), std::byte{0xff}));
      before_.push_back(
          restore(bytes_view(tensor.buffer).partition({4096}), bytes_view(buffer_of(tensor.device(), bytes))));
      if (recipe_.parameters[slot].kind == ParameterKind::in) late_inputs |= 1U << slot;
    }
    return late_inputs;
  }

  /// Runs it, and gives its error, if any. Even then, nothing outside the tensors may change.
  std::optional<std::string> run() const {
    std::optional<std::string> failure;
    try {
      before_.empty() ? launch().sync() : tg::sequence(before_).then(launch()).capture().replay().sync();
    } catch (const tg::Error& error) {
      failure = error.what();
    }
    // A refused capture restores nothing.
    if (failure && !before_.empty()) return failure;
    for (const UntypedArray& array : arrays_) array.values();
    return failure;
  }

  /// Those of all the inputs, from those of both outputs. They must hold floats.
  Numbers gradients() const {
    std::vector<UntypedArray> wanted;
    std::vector<GradientPair> outputs, inputs;
    for (int slot = 0; slot <= twin; ++slot) {
      const TensorData& tensor = arguments_[slot].tensor;
      if (slot == shared_sums) continue;
      UntypedArray gradient(tensor.device(), DType::f64, tensor.shape, Arrangement::aligned);
      slot < shared_sums ? gradient.fill(random_integers(tensor.size(), 0, -3, 3)) : wanted.push_back(gradient);
      (slot < shared_sums ? outputs : inputs).push_back({slot, {}, gradient.data()});
    }
    derive_backward(launch(), outputs, inputs).sync();
    Numbers all;
    for (const UntypedArray& gradient : wanted) std::ranges::copy(gradient.values(), std::back_inserter(all));
    return all;
  }

 private:
  Recipe recipe_;
  std::vector<Argument> arguments_;
  std::vector<UntypedArray> arrays_;
  std::optional<Segments> segments_;
  std::shared_ptr<KernelState> kernel_;
  tg::LaunchOptions options_;
  std::vector<tg::Operation<>> before_;
};

struct Tally {
  int right = 0;
  int failed = 0;
  int too_large = 0;
};

AssertionResult behave_alike(const Trial& tested, const Trial& reference, Tally& tally) {
  const auto failure = tested.run();
  if (failure && failure->find("too large for ") != std::string::npos)
    return ++tally.too_large, testing::AssertionSuccess();
  const auto expected = reference.run();
  const auto is_a_check = testing::Matches(testing::ContainsRegex("out of range|step is 0|assertion failed"));
  for (const auto& error : {failure, expected}) {
    if (error && !is_a_check(*error)) return AssertionFailure() << *error;
  }
  if (failure && !expected) return AssertionFailure() << "a correct kernel failed: " << *failure;
  if (expected && !failure) return AssertionFailure() << "a failure vanished: " << *expected;
  ++(failure ? tally.failed : tally.right);
  return failure ? testing::AssertionSuccess() : buffers_agree(tested.launch(), reference.launch(), {});
}

auto is_refused_for_a_check() {
  return testing::ContainsRegex("is always out of range|too large for sm_|: (assertion failed|range: the step is 0)");
}

void report(const Tally& tally) {
  std::printf("%d kernels agreed in value, and %d in failing; %d were too large\n", tally.right, tally.failed,
              tally.too_large);
  EXPECT_LE(tally.too_large, 1 + tally.right / 50) << "the generator has drifted";
  if (tally.right + tally.failed < 100) return;
  EXPECT_GT(tally.right, tally.failed) << "the generator has drifted";
  EXPECT_GT(tally.failed, tally.right / 20) << "the generator has drifted";
}

TEST(Proofs, NeverChangeWhatARandomKernelDoes) {
  const tg::Device check = tg::Device::check();
  Tally tally;
  for (auto [seed, end] = seeds(150); seed < end && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_TRUE(behave_alike({seed, check}, {seed, check, without_proofs}, tally));
  }
  report(tally);
}

TEST(Proofs, AWrongOneIsCaught) {
  const tg::Device check = tg::Device::check();
  Tally tally;
  for (i64 seed = 0; seed < 400; ++seed) {
    const AssertionResult alike = behave_alike({seed, check, with_a_wrong_proof}, {seed, check, without_proofs}, tally);
    if (alike) continue;
    EXPECT_THAT(alike.message(),
                testing::ContainsRegex("a check that was proved to pass has failed|a failure vanished"));
    return;
  }
  FAIL() << "no seed exposed it";
}

TEST_P(RandomKernels, AgreeWithTheInterpreter) {
  if (is_thread_ir()) GTEST_SKIP() << "RandomKernelsAsThreads runs them";
  Tally tally;
  for (auto [seed, end] = seeds(GetParam() == "cuda" || is_tile_ir() || is_vulkan() ? 40 : 8); seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Trial trial(seed, device());
    EXPECT_TRUE(behave_alike(trial, {seed, tg::Device::check(), without_proofs}, tally));
    if (GetParam() != "nvrtc") continue;
    try {
      EXPECT_THAT(trial.launch().cuda_resources(seed % 4 == 0 ? "sm_80" : "sm_90").log,
                  testing::Not(testing::HasSubstr("warning")));
    } catch (const tg::Error& error) {
      EXPECT_THAT(error.what(), is_refused_for_a_check());
    }
  }
  report(tally);
}

TEST(RandomKernelsAsThreads, AgreeWithTheInterpreterAndReachEveryLowering) {
  Tally tally;
  threads::lowerings_reached().clear();
  for (auto [seed, end] = seeds(200); seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Trial trial(seed, threads::device(seed % 4 == 0 ? "sm_80" : "sm_90"));
    EXPECT_TRUE(behave_alike(trial, {seed, tg::Device::check(), without_proofs}, tally));
  }
  report(tally);
  if (environment("TEGULA_FUZZ_SEEDS")) return;
  for (const auto& [lowering, count] : threads::lowerings_reached()) {
    std::printf("%4d %s\n", count, lowering.c_str());
    // Random kernels are safe, and print nothing.
    const bool is_expected = !contains(std::array<std::string, 3>{"inline_ptx", "assume", "print"}, lowering);
    EXPECT_EQ(count > 0, is_expected) << lowering;
  }
}

TEST(RandomKernelsAsThreads, AgreeWithTheInterpreterInSubgroupsOf32And64) {
  Tally tally;
  for (auto [seed, end] = seeds(40); seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Trial trial(seed, threads::device(seed % 2 == 0 ? "wave32" : "wave64"));
    EXPECT_TRUE(behave_alike(trial, {seed, tg::Device::check(), without_proofs}, tally));
  }
  report(tally);
}

// These kernels have steps at their whole-number inputs, so tests/gradients has the ones for finite differences.
TEST(RandomKernelsAsThreads, HaveTheInterpretersGradientsOrAreRefusedWithAReason) {
  int with_slopes = 0;
  for (auto [number, end] = seeds(200); number < end; ++number) {
    SCOPED_TRACE("seed " + std::to_string(number));
    const i64 seed = first_seed_of_floats + number;
    if (Recipe(seed).is_matmul) continue;  // its result goes through integers
    try {
      const Numbers expected = Trial(seed, tg::Device::check()).gradients();
      if (std::ranges::count(expected, 0) == std::ssize(expected)) continue;
      ++with_slopes;
      EXPECT_TRUE(agree(Trial(seed, threads::device("sm_90")).gradients(), expected, {1e-4, 1e-4}));
    } catch (const tg::Error& error) {
      EXPECT_THAT(error.what(), testing::AnyOf(is_refused_for_a_check(),
                                               testing::ContainsRegex("^[^ ]*: cannot differentiate|out of range")));
    }
  }
  std::printf("%d kernels had gradients\n", with_slopes);
  EXPECT_GE(with_slopes, environment("TEGULA_FUZZ_SEEDS") ? 0 : 2) << "the generator has drifted";
}

TEST(ChainedRandomKernels, CompileForAGpu) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const auto target = cuda::Target::named("sm_90");
  for (auto [seed, end] = seeds(4); seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Trial trial(seed, tg::Device::check());
    const std::uint32_t late_inputs = trial.put_in_a_chain(seed);
    try {
      PreparedLaunch prepared = prepare(trial.launch());
      prepared.specialization.late_inputs = late_inputs;
      const auto kernel = cuda::generate(prepared.kernel->function(), prepared.specialization, target);
      EXPECT_THAT(cuda::compile(kernel, target, "chained").resources.log, testing::Not(testing::HasSubstr("warning")));
    } catch (const tg::Error& error) {
      EXPECT_THAT(error.what(), is_refused_for_a_check());
    }
  }
}

TEST(ChainedRandomKernels, AgreeWithTheInterpreterOnAGpu) {
  if (tg::Device::cuda_count() == 0) GTEST_SKIP() << "no GPU";
  Tally tally;
  for (auto [seed, end] = seeds(40); seed < end; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Trial trial(seed, tg::Device::cuda());
    trial.put_in_a_chain(seed);
    EXPECT_TRUE(behave_alike(trial, {seed, tg::Device::check(), without_proofs}, tally));
  }
  report(tally);
}

}  // namespace
}  // namespace tests::fuzz
