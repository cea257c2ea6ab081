#include "simulator/device.hpp"

#include <cstdlib>
#include <sstream>

#include "backends/bundles/format.hpp"
#include "backends/bundles/stand_in.hpp"
#include "backends/check/interpreter.hpp"
#include "backends/driver/arguments.hpp"
#include "backends/generators/dump.hpp"
#include "backends/tileir/lowering/lower.hpp"
#include "runtime/tensors/tensor.hpp"
#include "simulator/simulator.hpp"
#include "support/system.hpp"

namespace tests::simulator {
namespace {

class SimulatedGpu final : public bundles::StandIn {
 public:
  using StandIn::StandIn;

  void get_ready(const PreparedLaunch& launch) override {
    if (launch.specialization.generator != Generator::tile_ir) return;
    lowered(launch);
    dump_if_asked(launch, target().name());
    if (environment("TEGULA_TEST_BUNDLE")) add(*launch.kernel, launch.specialization);
    assemble_if_asked(launch);
  }

  std::optional<Failure> run(const PreparedLaunch& launch) override {
    if (launch.specialization.generator != Generator::tile_ir) return check::interpret(launch);
    Memory memory;
    for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
      const TensorData& tensor = launch.arguments[index].tensor;
      const ir::Parameter& parameter = launch.kernel->function().parameters[index];
      if (!parameter.is_tensor()) continue;
      const auto first = reinterpret_cast<u64>(address_of(tensor));
      const i64 bytes = span_of(tensor) * size_of(tensor.dtype);
      if (bytes >= too_many_bytes) return std::nullopt;
      // An atomic of 16 bits takes its whole word.
      const u64 word = parameter.kind == ParameterKind::atomic || launch.kernel->first_unsafe() ? 4 : 1;
      memory.allow(first / word * word, round_up(first + bytes, word), parameter.is_written());
    }
    struct {
      u64 claim = 0;
      cuda::FailureRecord record;
    } report;
    memory.allow(reinterpret_cast<u64>(&report), reinterpret_cast<u64>(&report + 1), true);
    const cuda::FailureSlot slot{reinterpret_cast<std::byte*>(&report.claim), &report.record, 1};
    const LoweredKernel& kernel = lowered(launch);
    Elements arguments;
    for (const Input& input : kernel.inputs)
      arguments.push_back(cuda::value_of(input, launch, launch.arguments, launch.numbers, &slot));
    simulate(kernel.module, arguments, kernel.is_persistent ? std::min<i64>(launch.programs, 3) : launch.programs,
             memory);
    if (report.record.check == 0) return std::nullopt;
    return Failure{static_cast<int>(report.record.check - 1), report.record.index, report.record.count};
  }

 private:
  static void assemble_if_asked(const PreparedLaunch& launch) {
    static auto* const done = new OnceMap<bool>;
    const ir::Function& function = launch.kernel->function();
    std::istringstream targets(environment("TEGULA_TEST_TARGETS").value_or(""));
    for (std::string name; targets >> name;) {
      const bool is_wanted = function.name == "random" || environment("TEGULA_TEST_EVERY_VARIANT");
      const auto assemble = [&] {
        return !compile_for_gpu(function, launch.specialization, cuda::Target::named(name)).cubin.empty();
      };
      // Each block-scaled format has its own instructions on Blackwell.
      std::string key = name + function.name;
      for (const ir::Parameter& parameter : function.parameters) {
        if (function.name.starts_with("block_scaled_matmul")) key += name_of(parameter.dtype);
      }
      is_wanted ? assemble() : done->get(key, assemble);
    }
  }

  const LoweredKernel& lowered(const PreparedLaunch& launch) const {
    return launch.kernel->built<LoweredKernel>(name() + launch.specialization.key(), [&] {
      return lower(launch.kernel->function(), launch.specialization, target());
    });
  }
};

SimulatedGpu& gpu_for(const std::string& target) {
  static auto* const gpus = new OnceMap<SimulatedGpu*>;
  return *gpus->get(target, [&] { return new SimulatedGpu(target); });
}

void write_test_bundle() {
  const auto path = environment("TEGULA_TEST_BUNDLE");
  if (path && !publish_file(*path, bundles::write_bundle(gpu_for("sm_90").entries()))) std::_Exit(1);
}

}  // namespace

tegula::Device device(const std::string& target) {
  [[maybe_unused]] static const int registered = std::atexit(write_test_bundle);
  return gpu_for(target).device(Generator::tile_ir);
}

}  // namespace tests::simulator
