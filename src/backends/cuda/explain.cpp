#include "backends/cuda/explain.hpp"

#include "support/text.hpp"

namespace tegula::detail::cuda {

std::string explain(const ir::Function& function, const GeneratedKernel& kernel, const KernelResources& used,
                    Target target) {
  std::string report = text("Kernel {} for {}\n", quote(function.name), target.name());
  const auto add_miss = [&](std::string_view reason, std::string_view remedy) {
    report +=
        text("    Slower than it could be: {}.{}\n", reason, remedy.empty() ? "" : text(" To mend that, {}.", remedy));
  };
  std::vector<gpu::Remark> remarks = kernel.remarks;
  std::erase_if(remarks, [](const gpu::Remark& remark) { return remark.how.empty(); });
  std::ranges::stable_sort(remarks, {}, [](const gpu::Remark& remark) {
    return std::pair(std::string_view(remark.where.file), remark.where.line);
  });
  for (const gpu::Remark& remark : remarks) {
    report += text("  {}: {}: {}\n", detail::describe(remark.where), remark.subject, remark.how);
    if (!remark.reason.empty()) add_miss(remark.reason, remark.remedy);
  }
  report += text("  {} threads, {} registers each, {} bytes spilled, {} bytes of shared memory\n", used.threads,
                 used.registers, used.spill_bytes, used.shared_bytes);
  if (used.spill_bytes > 0) add_miss("its tiles do not all fit in registers", "use smaller tiles");
  return report;
}

}  // namespace tegula::detail::cuda
