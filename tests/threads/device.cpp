#include "threads/device.hpp"

#include "backends/bundles/stand_in.hpp"
#include "backends/cuda/generate.hpp"
#include "backends/generators/dump.hpp"
#include "backends/vulkan/capabilities.hpp"
#include "ir/printer.hpp"
#include "support/float_environment.hpp"
#include "support/text.hpp"
#include "threads/machine.hpp"

namespace tests::threads {
namespace {

void count_lowerings(const gpu::thread::Program& program) {
  std::map<std::string, bool> reached;
  const auto note = [&](bool is_reached, const std::string& name) { reached[name] |= is_reached; };
  for (int code = 0; code <= static_cast<int>(Code::pin); ++code)
    note(false, std::string(name_of(static_cast<Code>(code))));
  gpu::thread::walk(program.body, [&](const Op& op) {
    const auto note_form = [&](Code code, bool holds, std::string_view form) {
      if (op.code == code) note(holds, text("{}, {}", name_of(code), form));
    };
    note(true, std::string(name_of(op.code)));
    for (const Code code : {Code::load_matrices, Code::store_matrices}) note_form(code, op.is_transposed, "transposed");
    note_form(Code::group_mma, op.descriptors[0].is_transposed, "A transposed");
    note_form(Code::group_mma, op.descriptors[1].is_transposed, "B transposed");
    note_form(Code::group_mma, op.descriptors[0].swizzle_bytes == 0, "A in registers");
    note_form(Code::group_wait, op.count > 0, "with others in flight");
    note_form(Code::bulk_load, op.count > 1, "for a cluster");
    note_form(Code::atomic, op.count > 1, "of a vector");
    note_form(Code::copy, op.count < widest_access_bytes, "narrow");
    note_form(Code::role, op.index > 1 && op.count > 1, "of producer warps");
    note_form(Code::role, op.count == 1, "of one producer thread");
    note_form(Code::load, op.is_streaming, "streaming");
  });
  note(std::ranges::any_of(program.tensor_maps, &gpu::thread::TensorMap::rounds_to_tf32), "bulk_load, rounding");
  note(program.is_persistent, "persistent");
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (const auto& [name, is_reached] : reached) lowerings_reached()[name] += is_reached ? 1 : 0;
}

using Holdings = std::array<vulkan::MatrixHolding, 3>;

/// As on AMD's RDNA 3: each 16 lanes hold all of A, a row each, and all of B, a column each. They share out the rows of
/// the accumulator in turn.
Holdings held_by_rows(int lanes) {
  Holdings holdings;
  holdings.fill(vulkan::MatrixHolding(lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    for (int k = 0; k < 16; ++k)
      holdings[0][lane].push_back({lane % 16, k}), holdings[1][lane].push_back({k, lane % 16});
    for (int row = lane / 16; row < 16; row += lanes / 16) holdings[2][lane].push_back({row, lane % 16});
  }
  return holdings;
}

/// As two of NVIDIA's mma.sync instructions, side by side.
Holdings held_by_quads() {
  Holdings holdings;
  holdings.fill(vulkan::MatrixHolding(32));
  for (int lane = 0; lane < 32; ++lane) {
    for (int index = 0; index < 8; ++index) {
      const int quad = lane / 4, within = lane % 4 * 2 + index % 2, second = index / 2 % 2 * 8, third = index / 4 * 8;
      for (const int use : {0, 2}) holdings.at(use)[lane].push_back({quad + second, within + third});
      holdings[1][lane].push_back({within + second, quad + third});
    }
  }
  return holdings;
}

class InterpretedGpu final : public bundles::StandIn {
 public:
  explicit InterpretedGpu(const std::string& card) : StandIn(card.starts_with("sm_") ? card : "sm_80") {
    if (!card.starts_with("sm_")) vulkan_ = vulkan::describe(vulkan_card(card));
  }

  std::string name() const override {
    return vulkan_ ? text("a stand-in for subgroups of {}", vulkan_->warp_size) : StandIn::name();
  }
  int compute_capability() const override { return vulkan_ ? 0 : StandIn::compute_capability(); }

  void get_ready(const PreparedLaunch& launch) override {
    dump_if_asked(launch, target().name());
    compiled(launch);
  }

  std::optional<Failure> run(const PreparedLaunch& launch) override {
    const Variant& variant = compiled(launch);
    const DefaultFloatEnvironment arithmetic;
    return Machine(variant.program, description_for(launch), launch, variant.specialization, variant.seed).run();
  }

 private:
  struct Variant {
    Specialization specialization;
    u64 seed;
    gpu::thread::Program program;
  };

  const gpu::Target& description_for(const PreparedLaunch& launch) const {
    return vulkan_ ? *vulkan_ : cuda::describe(target(), launch.specialization.options.force_mma_sync);
  }

  const Variant& compiled(const PreparedLaunch& launch) const {
    return launch.kernel->built<Variant>(name() + launch.specialization.key(), [&] {
      const DefaultFloatEnvironment arithmetic;
      const ir::Function& function = launch.kernel->function();
      Variant variant{
          launch.specialization,
          std::hash<std::string>()(text("{} {} {}", function.name, function.types.size(), launch.specialization.key())),
          {}};
      for (int index = 0; target().sm >= 90 && variant.seed % 2 == 1 && index < count_of(function.parameters);
           ++index) {
        if (function.parameters[index].kind == ParameterKind::in && (variant.seed >> index & 2) != 0)
          variant.specialization.late_inputs |= 1U << index;
      }
      variant.program = gpu::compile(function, variant.specialization, description_for(launch)).program;
      count_lowerings(variant.program);
      return variant;
    });
  }

  std::optional<gpu::Target> vulkan_;
};

}  // namespace

tegula::Device device(const std::string& target) {
  static auto* const gpus = new OnceMap<InterpretedGpu*>;
  return gpus->get(target, [&] { return new InterpretedGpu(target); })->device();
}

void run_changed(const tegula::Launch& launch, const std::string& target, std::uint64_t seed,
                 const std::function<void(gpu::thread::Program&)>& change) {
  const PreparedLaunch prepared = prepare(launch);
  const gpu::Target& described =
      cuda::describe(cuda::Target::named(target), prepared.specialization.options.force_mma_sync);
  gpu::thread::Program program = gpu::compile(prepared.kernel->function(), prepared.specialization, described).program;
  change(program);
  Machine(program, described, prepared, prepared.specialization, seed).run();
}

std::map<std::string, int>& lowerings_reached() {
  static std::map<std::string, int> counts;
  return counts;
}

vulkan::Capabilities vulkan_card(const std::string& name) {
  const bool is_amd = name.starts_with("wave");
  vulkan::Capabilities card;
  card.subgroup_size = std::stoi(name.substr(4));
  card.shared_bytes = (is_amd ? 64 : 48) << 10;
  card.has_f16 = card.has_f64 = card.has_64_bit_atomics = card.aliases_shared_memory = card.reconverges = true;
  card.f16 = card.f32 = card.f64 = {true, true, is_amd, is_amd, true, true};
  card.rounds_to_bf16 = !is_amd;
  const Holdings holdings = is_amd ? held_by_rows(card.subgroup_size) : held_by_quads();
  for (const DType dtype : {DType::f16, DType::bf16, DType::i8}) {
    if (is_amd || dtype != DType::i8)
      card.matrices.push_back(vulkan::instruction_of({dtype, 16, 16, 16}, holdings).value());
  }
  return card;
}

}  // namespace tests::threads
