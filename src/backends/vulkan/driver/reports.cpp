#include "backends/vulkan/driver/reports.hpp"

#include <cstdio>
#include <cstring>

#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr std::size_t max_lines = std::tuple_size_v<decltype(Workspace::lines)>;

/// The pattern is the compiler's, with %% for each percent sign of the user's text.
std::string filled_in(std::string_view pattern, const PrintedLine& line) {
  std::string printed;
  for (std::size_t at = 0, next = 0; at < pattern.size(); ++at) {
    const bool is_escaped = pattern[at] == '%';
    if (is_escaped) ++at;
    if (!is_escaped || pattern[at] == '%') {
      printed += pattern[at];
      continue;
    }
    const std::size_t end = pattern.find_first_of("dug", at);
    const u64 value = line.values.at(next++);
    printed += pattern[end] == 'd'   ? std::to_string(static_cast<i64>(value))
               : pattern[end] == 'u' ? std::to_string(value)
                                     : text("{:.{}g}", std::bit_cast<double>(value),
                                            parse_count(pattern.substr(at + 1, end - at - 1)).value_or(6));
    at = end;
  }
  return printed;
}

std::exception_ptr read_report(const std::byte* slot, const StepKernels& kernels) {
  Report report{};
  std::memcpy(&report, slot, sizeof report);
  for (std::size_t index = 0; kernels.prints && index < std::min<std::size_t>(report.lines, max_lines); ++index) {
    PrintedLine line{};
    std::memcpy(&line, slot + sizeof report + index * sizeof line, sizeof line);
    std::fputs(filled_in(kernels.pipelines.at(line.node)->kernel.formats.at(line.format), line).c_str(), stdout);
  }
  if (report.lines > 0) std::fflush(stdout);
  if (report.lines > max_lines)
    std::fputs(text("tegula: {} more printed lines were dropped, since a step on Vulkan has room for {}\n",
                    report.lines - max_lines, max_lines)
                   .c_str(),
               stderr);
  if (report.check == 0) return nullptr;
  const ir::Function& function = *kernels.pipelines.at(report.node)->function;
  if (report.check != cut_loop_check)
    return error_of(function, {static_cast<int>(report.check - 1), report.index, report.count});
  return std::make_exception_ptr(
      Error(text("kernel {}: lavapipe ended its loops after 65,535 turns in all, so its results are wrong; give each "
                 "program less work, or use the cpu device",
                 quote(function.name))));
}

}  // namespace

void StepKernels::add(int node, const Launch& launch, const Pipeline& pipeline) {
  if (!pipeline.can_fail && pipeline.kernel.formats.empty()) return;
  pipelines[node] = &pipeline;
  held.push_back(LaunchAccess::shared_kernel(launch));
  can_fail |= pipeline.can_fail;
  prints |= !pipeline.kernel.formats.empty();
}

std::shared_ptr<std::byte> Reports::take_slot(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  std::vector<std::byte*>& spares = spare_slots_[bytes];
  if (spares.empty()) spares.push_back(pinned_.take(bytes));
  std::byte* slot = spares.back();
  spares.pop_back();
  std::memset(slot, 0, sizeof(Report));  // in case the device is lost before it writes
  return {slot, [this, &spares](std::byte* address) {
            if (!gpu_.is_connected()) return;
            const std::lock_guard again(mutex_);
            spares.push_back(address);
          }};
}

std::function<std::exception_ptr()> Reports::fetch(VkCommandBuffer commands,
                                                   std::shared_ptr<const StepKernels> kernels) {
  static_assert(offsetof(Workspace, lines) == offsetof(Workspace, report) + sizeof(Report));
  const std::size_t bytes = sizeof(Report) + (kernels->prints ? sizeof(Workspace::lines) : 0);
  const std::shared_ptr<std::byte> slot = take_slot(bytes);
  const BufferPlace to = pinned_.find(slot.get(), bytes);
  const VkBufferCopy region{workspace_.offset + offsetof(Workspace, report), to.offset, bytes};
  gpu_.barrier(commands);
  gpu_.vk.CmdCopyBuffer(commands, workspace_.buffer, to.buffer, 1, &region);
  gpu_.barrier(commands);
  gpu_.vk.CmdFillBuffer(commands, workspace_.buffer, region.srcOffset, sizeof(Report), 0);
  return [this, slot, kernels = std::move(kernels)] {
    return gpu_.is_connected() ? read_report(slot.get(), *kernels) : nullptr;
  };
}

}  // namespace tegula::detail::vulkan
