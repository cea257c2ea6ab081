#include "backends/cuda/generate.hpp"

#include "backends/cuda/printer/printer.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

GeneratedKernel generate(const ir::Function& function, const Specialization& specialization, Target target,
                         const gpu::Observer& observe) {
  const gpu::Target& described = describe(target, specialization.options.force_mma_sync);
  auto [program, remarks] = gpu::compile(function, specialization, described, observe);
  GeneratedKernel kernel;
  kernel.entry = "tegula_" + identifier(function.name);
  kernel.source = print(program, function, specialization, described, kernel.entry);
  kernel.threads = program.threads / program.program_blocks;
  kernel.shared_bytes = program.shared_bytes;
  kernel.least_registers = program.least_registers;
  kernel.is_persistent = program.is_persistent;
  kernel.cluster_blocks = program.cluster_blocks * program.program_blocks;
  kernel.tensor_maps = std::move(program.tensor_maps);
  kernel.remarks = std::move(remarks);
  return kernel;
}

}  // namespace tegula::detail::cuda
