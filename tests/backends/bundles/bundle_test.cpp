// Writing bundles, choosing among their entries, and running from them with no compiler.
#include <cstring>

#include "backends/bundles/format.hpp"
#include "backends/bundles/registry.hpp"
#include "backends/bundles/stand_in.hpp"
#include "backends/bundles/stored.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/driver/arguments.hpp"
#include "fakes/tileiras.hpp"
#include "support/hash.hpp"

namespace tests {
namespace {

namespace bundles = tg::detail::bundles;
using testing::AllOf;
using testing::HasSubstr;
using Words = std::vector<std::uint32_t>;
using WordTensor = tg::Tensor<std::uint32_t>;

// The fake driver knows what the first two compute.
const tg::Kernel blend{"blend",
                       [](tg::Out<std::uint32_t, 1> z, tg::In<std::uint32_t, 1> x, tg::Scalar<std::uint32_t> number) {
                         z.store(z.load() * 3 + x.load_like(z) + number);
                       }};
const tg::Kernel pick{"pick", [](tg::Out<std::uint32_t, 1> z, tg::In<std::uint32_t, 1> x,
                                 tg::In<std::uint32_t, 1> table) { z.store(table.gather(x.load_like(z), z.valid())); }};
const tg::Kernel fill{"fill", [](tg::Out<std::uint32_t, 1> z, tg::Const<int> value) { z.store(value.value()); }};

WordTensor words(tg::Device device, const Words& elements = Words(16)) {
  return WordTensor::from(device, elements, {elements.size()});
}

void launch_fill(tg::Device device) { fill(words(device).partition({16}), 1).sync(); }
void launch_three(tg::Device device) {
  blend(words(device).partition({16}), words(device), 0).sync();
  pick(words(device).partition({16}), words(device), words(device)).sync();
  launch_fill(device);
}

/// As tegula_add_bundle runs it. Gives what it printed.
std::string run_writer(void (*launch_all)(tg::Device), std::vector<std::string> arguments) {
  std::vector<char*> pointers{nullptr};
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  testing::internal::CaptureStderr();
  const int status = tg::detail::run_bundle_writer(static_cast<int>(pointers.size()), pointers.data(), launch_all);
  std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(status != 0, !printed.empty());
  return printed;
}

fs::path stored_bundle() { return test_executable().parent_path() / "format-1.bundle"; }

class Bundles : public WithFakes {
 protected:
  /// One child process writes the bundle with the fake compilers. The test continues in a second, which has only
  /// `nvrtc`.
  bool passed_to_children(void (*launch_all)(tg::Device), const std::string& device, const std::string& card = "90",
                          const std::string& nvrtc = "absent") {
    if (child_role() == "child") return false;
    if (is_child()) {
      const std::string other = device == "tileir" ? "sm_100" : "sm_80";  // the fake NVRTC knows no Blackwell
      EXPECT_EQ(run_writer(launch_all, {std::getenv("OUTPUT"), "file", device, other, device, "sm_90"}), "");
      return true;
    }
    const std::string path = scratch() / "a bundle";
    Child({{"OUTPUT", path},
           {"TEGULA_NVRTC", fakes() / "libfake-nvrtc.so"},
           {"TEGULA_TILEIRAS", write_tileiras(scratch())},
           {"TEGULA_CACHE_MB", "0"}},
          "writer")
        .expect_pass();
    return passed_to_child({{"TEGULA_BUNDLES", path},
                            {"TEGULA_NVRTC", fakes() / nvrtc},
                            {"TEGULA_TILEIRAS", scratch() / "absent"},
                            {"FAKE_CUDA_CARDS", card}});
  }
};

TEST_F(Bundles, ServeAnyAlignmentGraphsAndFailuresWithOnlyTheDriver) {
  if (passed_to_children(launch_three, "cuda")) return;
  const tg::Device device = tg::Device::best();
  auto z = words(device, {1, 1, 1, 1});
  const auto x = words(device, {9, 1, 9, 2, 9, 3});
  const tg::Launch unlike_the_bundled = blend(z.slice(0, 1, 4).partition({16}), x.slice(0, 1, 6, 2), 10);
  unlike_the_bundled.sync();
  EXPECT_EQ(z.to_vector(), (Words{1, 14, 15, 16}));
  EXPECT_GT(bundles::fallback_count(), 0);
  tg::Operation<>(unlike_the_bundled).capture().replay().sync();
  EXPECT_EQ(z.to_vector(), (Words{1, 53, 57, 61}));
  EXPECT_THAT(error_of([&] {
                pick(z.partition({16}), words(device, {0, 7, 0, 0}), x).sync();
              }),
              AllOf(HasSubstr("bundle_test.cpp:"), HasSubstr("index 7 is out of range")));
}

TEST_F(Bundles, NeverServeRaggedEdgesWithAVariantThatAssumesEvenAxes) {
  const auto launch_a_chain = [](tg::Device device) {
    auto first = words(device, Words(32)), second = words(device, Words(32));
    blend(first.partition({16}), second, 0).then(blend(second.partition({16}), first, 0)).sync();
  };
  if (passed_to_children(launch_a_chain, "cuda")) return;
  const std::vector<bundles::Entry> entries = bundles::read_bundle(contents_of(std::getenv("TEGULA_BUNDLES")));
  const auto assumed_for = [&](int count) {
    const tg::Device device = tg::Device::cuda();
    const tg::Launch launch = blend(words(device, Words(count)).partition({16}), words(device, Words(count)), 0);
    tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
    prepared.specialization.late_inputs = 0b10;
    const std::string cubin = bundles::find_or_compile(prepared, {90}).cubin;
    const auto chosen = std::ranges::find(entries, cubin, [](const bundles::Entry& entry) { return entry.code.cubin; });
    return entries.at(chosen - entries.begin()).specialization.tensors[1];
  };
  EXPECT_EQ(assumed_for(48).even_axes & 1, 1);
  EXPECT_EQ(assumed_for(40).even_axes, 0);
  EXPECT_EQ(assumed_for(40).alignment, 16);
  EXPECT_EQ(assumed_for(41).even_axes, 0);
}

TEST_F(Bundles, LetAGraphPrefetchWhatWasWrittenBeforeIt) {
  const auto capture_a_chain = [](tg::Device device) {
    auto z = words(device), x = words(device), table = words(device);
    fill(table.partition({16}), 1).sync();
    fill(x.partition({16}), 1).then(pick(z.partition({16}), x, table)).capture().replay().sync();
  };
  if (passed_to_children(capture_a_chain, "cuda")) return;
  std::set<std::uint32_t> late_inputs;
  for (const bundles::Entry& entry : bundles::read_bundle(contents_of(std::getenv("TEGULA_BUNDLES")))) {
    if (entry.identity.name == "pick" && entry.sm == 90) late_inputs.insert(entry.specialization.late_inputs);
  }
  EXPECT_THAT(late_inputs, testing::ElementsAre(0b010, 0b110));
}

TEST_F(Bundles, SayWhatTheyLack) {
  if (passed_to_children(launch_fill, "cuda", "90 86")) return;
  const tg::Device device = tg::Device::cuda();
  EXPECT_THAT(
      error_of([&] { launch_three(device); }),
      AllOf(HasSubstr("cannot launch \"blend\" on sm_90: no bundle has a kernel of that name"), HasSubstr("NVRTC")));
  EXPECT_ERROR(fill(words(device).partition({16}), 2).sync(), "this launch has (Out<u32, 1> [16], Const<i32> 0x2)");
  EXPECT_ERROR(fill(words(device).partition({8}), 1).sync(), "only with other types, pieces or constants");
  const tg::Kernel changed{"fill", [](tg::Out<std::uint32_t, 1> z, tg::Const<int> value) { z.store(value + 1); }};
  EXPECT_ERROR(changed(words(device).partition({16}), 1).sync(), "computes something else");
  for (const tg::Device other : {tg::Device::cuda(1), tg::Device::tileir()})
    EXPECT_ERROR(launch_fill(other), "only for other targets or for the other GPU device");
  launch_fill(device);
}

TEST_F(Bundles, LeaveWhatTheyLackToACompiler) {
  if (passed_to_children(launch_fill, "cuda", "90", "libfake-nvrtc.so")) return;
  launch_fill(tg::Device::cuda());
  EXPECT_EQ(tg::detail::cuda::compilation_count(), 0);
  fill(words(tg::Device::cuda()).partition({16}), 2).sync();
  EXPECT_EQ(tg::detail::cuda::compilation_count(), 1);
}

TEST_F(Bundles, OfTileIrAloneMakeThatTheBestDevice) {
  if (passed_to_children(launch_fill, "tileir")) return;
  EXPECT_EQ(tg::Device::best().name(), "tileir:0");
  launch_fill(tg::Device::best());
}

TEST_F(Bundles, OfTileIrLeaveNvrtcTheBestDeviceOnBlackwellToo) {
  if (passed_to_children(launch_fill, "tileir", "100", "libfake-nvrtc.so")) return;
  EXPECT_TRUE(bundles::has_any(tg::detail::Generator::tile_ir, {100}));
  EXPECT_EQ(tg::Device::best().name(), "cuda:0");
}

TEST_F(Bundles, HoldTheKernelOfAFillThatTheDriverCannotDo) {
  const auto fill_doubles = [](tg::Device device) { tg::ops::ones<double>(device, {8}).sync(); };
  if (passed_to_children(fill_doubles, "cuda")) return;
  EXPECT_NO_THROW(fill_doubles(tg::Device::cuda()));
}

TEST_F(Bundles, HoldEveryCandidateOfATuner) {
  const auto tune = [](tg::Device device) {
    auto z = words(device);
    const tg::Tuner tuner("fill", {{"piece", {4, 8, 16}}});
    tuner({z}, [&](const tg::Candidate& choice) { return fill(z.partition({choice["piece"]}), 1); }).sync();
  };
  if (passed_to_children(tune, "cuda")) return;
  for (const i64 piece : {4, 8, 16}) EXPECT_NO_THROW(fill(words(tg::Device::cuda()).partition({piece}), 1).sync());
}

TEST_F(Bundles, AreNotWrittenAfterAMistake) {
  const std::string path = scratch() / "bundle";
  const auto mismatch = [](tg::Device device) { blend(words(device).partition({16}), words(device, {1}), 0).sync(); };
  EXPECT_THAT(run_writer(mismatch, {path, "file", "cuda", "sm_90"}), HasSubstr("\"blend\""));
  EXPECT_THAT(run_writer([](tg::Device) {}, {path, "file", "cuda", "sm_90"}), HasSubstr("launched nothing"));
  EXPECT_THAT(run_writer(launch_fill, {path, "file", "cuda", "sm_75"}), HasSubstr("sm_75 is not supported"));
  EXPECT_THAT(run_writer(launch_fill, {path, "file", "cuda", "sm_90:0"}), HasSubstr("number of multiprocessors"));
  EXPECT_FALSE(fs::exists(path));
}

TEST_F(Bundles, ThatAreDamagedOrNewerAreRefused) {
  const std::string bytes = contents_of(stored_bundle());
  const auto load = [&](const std::string& contents) {
    write_file(scratch() / "bundle", contents);
    tg::load_bundle(scratch() / "bundle");
  };
  const auto signed_as_sound = [](const std::string& body) {
    return "tegula-bundle 1 " + tg::detail::digest(body) + "\n" + body;
  };
  std::string flipped = bytes, body = bytes.substr(bytes.find('\n') + 1);
  flipped[bytes.size() / 2] ^= 1;
  for (const std::string& damaged : {flipped, bytes.substr(0, bytes.size() - 1), bytes.substr(0, 15)})
    EXPECT_ERROR(load(damaged), "is damaged or cut short");
  EXPECT_ERROR(load(""), "does not start as one of Tegula's does");
  EXPECT_ERROR(load("tegula-bundle 2 \n"), "has format 2, but this release reads only up to 1");
  EXPECT_ERROR(load(signed_as_sound("entry 99 x\n")), "its field entry is missing or out of range");
  EXPECT_ERROR(tg::load_bundle(scratch() / "absent"), "is not a file");
  // An entry with a later launch convention is passed over, and the rest are kept.
  body.replace(body.find("cuda-1"), 6, "cuda-9");
  EXPECT_EQ(bundles::read_bundle(signed_as_sound(body)).size(), bundles::read_bundle(bytes).size() - 1);
}

/// The table starts at element `offset` of its memory.
tg::Launch stored_launch(tg::TensorView<float> z, i64 offset, int last_pick = 1) {
  std::vector<tg::bf16> elements(offset);
  for (int index = 0; index < 16; ++index) elements.emplace_back(index);
  const auto table = tg::Tensor<tg::bf16>::from(z.device(), elements, {16 + offset});
  return stored::kernel(z.partition({1, 8}), table.slice(0, offset, 16 + offset).reshape({2, 8}),
                        tg::Tensor<int>::from(z.device(), {0, last_pick}, {1, 2}), 0.5f, 2);
}

// The stored bundle is from CUDA 13.
TEST_F(Bundles, FromANewerCudaThanTheDriversArePassedOver) {
  for (const std::string nvrtc : {"absent", "libfake-nvrtc.so"}) {
    if (passed_to_child(
            {{"TEGULA_BUNDLES", stored_bundle()}, {"TEGULA_NVRTC", fakes() / nvrtc}, {"FAKE_CUDA_VERSION", "12080"}}))
      continue;
    auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {1, 8});
    if (has_nvrtc()) {
      stored_launch(z.view(), 0).sync();
      EXPECT_EQ(tg::detail::cuda::compilation_count(), 1);
    } else {
      EXPECT_ERROR(stored_launch(z.view(), 0).sync(), "is from CUDA 13, but the NVIDIA driver is for CUDA 12.8");
    }
    return;
  }
}

class StoredBundle : public testing::Test {
 protected:
  static bool passed_to_child() {
    if (!is_child())
      Child({{"TEGULA_BUNDLES", stored_bundle()}, {"TEGULA_NVRTC", "absent"}, {"TEGULA_TILEIRAS", "absent"}})
          .expect_pass();
    return !is_child();
  }
};

TEST_F(StoredBundle, StillMatchesItsKernel) {
  if (passed_to_child()) return;
  // Written again, it differs only in naming the newest convention, which covers the first.
  const auto body_of = [](const std::string& bundle) { return bundle.substr(bundle.find('\n')); };
  std::string again = body_of(bundles::write_bundle(bundles::read_bundle(contents_of(stored_bundle()))));
  for (std::size_t at = 0; (at = again.find("cuda-2", at)) != std::string::npos;) again.replace(at, 6, "cuda-1");
  EXPECT_TRUE(again == body_of(contents_of(stored_bundle())));
  static auto* const card = new bundles::StandIn("sm_90");
  for (const auto generator : {tg::detail::Generator::own, tg::detail::Generator::tile_ir}) {
    auto z = tg::Tensor<float>::zeros(card->device(generator), {1, 8});
    const auto code_for = [&](i64 offset) {
      return bundles::find_or_compile(tg::detail::prepare(stored_launch(z.view(), offset)), card->target());
    };
    EXPECT_EQ(code_for(0).generator, generator);
    EXPECT_NE(code_for(0).cubin, code_for(1).cubin);
  }
}

TEST_F(StoredBundle, StillRunsOnAnH100) {
  if (tg::Device::cuda_count() == 0 || tg::Device::cuda().compute_capability() != 90) GTEST_SKIP() << "no sm_90 GPU";
  if (passed_to_child()) return;
  for (const tg::Device device : {tg::Device::cuda(), tg::Device::tileir()}) {
    for (const i64 offset : {0, 1}) {
      auto z = tg::Tensor<float>::zeros(device, {1, 8});
      stored_launch(z.view(), offset).sync();
      EXPECT_THAT(z.to_vector(), testing::ElementsAre(-7, -6, -5, -4, -3, -2, -1, 0));
      EXPECT_THAT(error_of([&] { stored_launch(z.view(), offset, 2).sync(); }),
                  AllOf(HasSubstr("stored.hpp:"), HasSubstr("index 2 is out of range")));
    }
  }
}

// Kernels in bundles read these words, which is launch convention cuda-1.
TEST_F(Bundles, StillGetTheirArgumentsInTheFirstConvention) {
  if (passed_to_child()) return;
  auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {1, 8});
  const tg::Launch launch = stored_launch(z.view(), 0);
  const tg::detail::BoundLaunch bound(launch);
  const tg::detail::cuda::FailureSlot slot{nullptr, nullptr, 5, 6};
  tg::detail::KernelInterface kernel;
  kernel.can_fail = true;
  tg::detail::cuda::KernelArguments arguments(*tg::detail::cuda::Driver::find(), bound, kernel, &slot);
  const auto parameter = [&](int index, int count) {
    std::vector<i64> numbers(count);
    std::memcpy(numbers.data(), arguments.pointers()[index], count * sizeof(i64));
    return numbers;
  };
  using testing::ElementsAre;
  EXPECT_THAT(parameter(0, 8), ElementsAre(1, 1, 1, 1, 1, 1, 0, 1));
  EXPECT_THAT(parameter(1, 4), ElementsAre(0, 0, 5, 6));
  EXPECT_THAT(parameter(2, 5), ElementsAre(reinterpret_cast<i64>(tg::unsafe::data(z)), 1, 8, 8, 1));
  EXPECT_THAT(parameter(5, 1), ElementsAre(std::bit_cast<int>(0.5f)));
}

}  // namespace
}  // namespace tests
