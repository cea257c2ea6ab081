#include "backends/generators/gpu_code.hpp"

#include <cstdio>

#include "backends/cuda/compile.hpp"
#include "backends/cuda/explain.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/tileir/assembler.hpp"
#include "backends/tileir/lowering/lower.hpp"
#include "support/float_environment.hpp"
#include "support/slow_notice.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

void compile_tile_ir(GpuCode& code, const ir::Function& function, const Specialization& specialization,
                     cuda::Target target) {
  const tileir::LoweredKernel lowered = tileir::lower(function, specialization, target);
  try {
    const tileir::Assembler& assembler = tileir::Assembler::get();
    const SlowCompileNotice notice(function.name, target.name());
    code.cubin = assembler.assemble(write_bytecode(lowered.module, assembler.bytecode_version()), target.name());
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    fail("cannot compile kernel {} for {}: {}", quote(function.name), target.name(), error.what());
  }
  code.generated.entry = lowered.module.entry;
  code.generated.threads = 1;
  code.generated.is_persistent = lowered.is_persistent;
  code.generated.cluster_blocks = target.sm >= 90 ? std::max(specialization.options.tileir.cluster_blocks, 1) : 1;
  code.inputs = lowered.inputs;
  code.occupancy = specialization.options.tileir.occupancy;
}

}  // namespace

int GpuCode::cuda_version() const {
  // ptxas notes its release in each cubin since CUDA 13, and before that only in Blackwell's.
  constexpr std::string_view note = "Cuda compilation tools, release ";
  const std::size_t at = cubin.find(note);
  return at == std::string::npos ? 12 : static_cast<int>(parse_count(cubin.substr(at + note.size(), 2)).value_or(12));
}

GpuCode compile_for_gpu(const ir::Function& function, const Specialization& specialization, cuda::Target target) {
  const DefaultFloatEnvironment arithmetic;
  GpuCode code;
  code.generator = specialization.generator;
  code.can_fail = specialization.can_fail();
  code.name_failures_after(function);
  code.check_info.checks = function.checks;
  if (specialization.generator == Generator::tile_ir) {
    compile_tile_ir(code, function, specialization, target);
  } else {
    code.generated = cuda::generate(function, specialization, target);
    const cuda::CompiledKernel& compiled = cuda::compile(code.generated, target, function.name);
    code.cubin = compiled.cubin;
    if (environment("TEGULA_EXPLAIN").value_or("0") != "0")
      std::fputs(cuda::explain(function, code.generated, compiled.resources, target).c_str(), stderr);
    code.generated.source = {};
    code.generated.remarks = {};
  }
  return code;
}

std::optional<std::string> why_no_compiler(Generator generator, std::optional<cuda::Target> target) {
  try {
    generator == Generator::own ? cuda::Nvrtc::get(target).require_driver() : void(tileir::Assembler::get());
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace tegula::detail
