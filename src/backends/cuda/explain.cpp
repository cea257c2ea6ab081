#include "backends/cuda/explain.hpp"

#include "support/text.hpp"

namespace tegula::detail::cuda {

std::string missed(std::string_view reason, std::string_view remedy) {
  return text("    Slower than it could be: {}.{}\n", reason, remedy.empty() ? "" : text(" To mend that, {}.", remedy));
}

std::string list_remarks(std::vector<gpu::Remark> remarks) {
  std::string report;
  std::erase_if(remarks, [](const gpu::Remark& remark) { return remark.how.empty(); });
  std::ranges::stable_sort(remarks, {}, [](const gpu::Remark& remark) {
    return std::pair(std::string_view(remark.where.file), remark.where.line);
  });
  for (const gpu::Remark& remark : remarks) {
    report += text("  {}: {}{}: {}\n", detail::describe(remark.where), remark.subject,
                   remark.count > 1 ? text(", {} times", remark.count) : "", remark.how);
    if (!remark.reason.empty()) report += missed(remark.reason, remark.remedy);
  }
  return report;
}

std::string explain(const ir::Function& function, const GeneratedKernel& kernel, const KernelResources& used,
                    Target target) {
  std::string report = text("Kernel {} for {}\n{}", quote(function.name), target.name(), list_remarks(kernel.remarks));
  if (kernel.blocks_per_program() > 1)
    report += text("  each program takes a cluster of {} blocks, each of\n", kernel.blocks_per_program());
  report += text("  {} threads, {} registers each, {} bytes spilled, {} bytes of shared memory\n", used.threads,
                 used.registers, used.spill_bytes, used.shared_bytes);
  if (used.spill_bytes > 0) report += missed("its tiles do not all fit in registers", "use smaller tiles");
  if (used.log.find("wgmma.mma_async instructions are serialized") != std::string::npos) {
    report += missed("NVIDIA's assembler makes each matmul instruction wait for the one before it",
                     "try smaller tiles, or move work that does not need a matmul's result before that matmul");
  }
  return report;
}

}  // namespace tegula::detail::cuda
