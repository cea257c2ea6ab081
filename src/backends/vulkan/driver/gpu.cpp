#include "backends/vulkan/driver/gpu.hpp"

#include <cxxabi.h>

#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr VkPipelineStageFlags device_stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags device_writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags device_accesses = device_writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// No driver's watchdog acts sooner.
constexpr std::chrono::seconds shortest_timeout{1};

void refuse_after_fork(std::string_view doing) {
  if (Library::get().generation == fork_generation()) return;
  fail(
      "cannot {}: this process was made by fork after its parent had started Vulkan, which a child cannot use; fork "
      "before anything uses Vulkan, or start a new process instead",
      doing);
}

OpenedDevice open_numbered(int ordinal) {
  const Library& library = Library::get();
  const std::string name = text("vulkan:{}", ordinal);
  if (library.devices.empty())
    fail("cannot use {}: {}. To run without a GPU, set TEGULA_DEVICE=cpu", name, library.why_empty);
  if (ordinal < 0 || static_cast<std::size_t>(ordinal) >= library.devices.size())
    fail("cannot use {}: Vulkan sees {} devices; `tegula` lists them", name, library.devices.size());
  refuse_after_fork("use " + name);
  return open_with_features(library.vk, library.devices[ordinal], name);
}

}  // namespace

Gpu::Gpu(int number)
    : OpenedDevice(open_numbered(number)),
      vk(Library::get().vk),
      ordinal(number),
      physical(Library::get().devices[number]),
      own_timeline_(new_timeline()) {
  vk.GetDeviceQueue(device, family, 0, &queue_);
  nothing_ = begin(true);
  end(nothing_.get());
}

bool Gpu::is_connected() const { return !has_exited_ && Library::get().generation == fork_generation(); }

void Gpu::require(std::string_view doing) const {
  refuse_after_fork(doing);
  if (has_exited_) fail("cannot {}: the process is exiting, and Vulkan has shut down", doing);
  if (is_lost_) vulkan::check(VK_ERROR_DEVICE_LOST, doing);
}

void Gpu::check(VkResult result, std::string_view doing) {
  if (result == VK_ERROR_DEVICE_LOST) is_lost_ = true;
  vulkan::check(result, doing);
}

Commands Gpu::begin(bool is_replayed) {
  constexpr std::string_view doing = "record work for the GPU";
  require(doing);
  Spare spare{};
  if (const std::lock_guard lock(spares_mutex_); !spares_.empty()) {
    spare = spares_.back();
    spares_.pop_back();
  }
  if (spare.pool != nullptr) {
    check(vk.ResetCommandPool(device, spare.pool, 0), doing);
  } else {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family};
    check(vk.CreateCommandPool(device, &pool, nullptr, &spare.pool), doing);
    const VkCommandBufferAllocateInfo buffer{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = spare.pool, .commandBufferCount = 1};
    check(vk.AllocateCommandBuffers(device, &buffer, &spare.commands), doing);
  }
  Commands commands(spare.commands, [this, spare](VkCommandBuffer) {
    if (!is_connected()) return;
    const std::lock_guard lock(spares_mutex_);
    spares_.push_back(spare);
  });
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = is_replayed ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                                           : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  check(vk.BeginCommandBuffer(spare.commands, &info), doing);
  return commands;
}

void Gpu::barrier(VkCommandBuffer commands) const {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, device_writes, device_accesses};
  vk.CmdPipelineBarrier(commands, device_stages, device_stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Gpu::end(VkCommandBuffer commands) {
  // Waiting on a semaphore does not by itself make the device's writes visible to the host.
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, device_writes,
                               device_accesses | VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT};
  vk.CmdPipelineBarrier(commands, device_stages, device_stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0, nullptr,
                        0, nullptr);
  check(vk.EndCommandBuffer(commands), "record work for the GPU");
}

VkSemaphore Gpu::new_timeline() {
  constexpr std::string_view doing = "create a stream";
  require(doing);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  VkSemaphore timeline = nullptr;
  check(vk.CreateSemaphore(device, &info, nullptr, &timeline), doing);
  return timeline;
}

void Gpu::submit(std::span<const Commands> commands, VkSemaphore timeline, u64 value) {
  constexpr std::string_view doing = "submit work to the GPU";
  require(doing);
  std::vector<VkCommandBuffer> last;
  for (const Commands& part : commands.last(std::min<std::size_t>(commands.size(), 2))) last.push_back(part.get());
  const VkTimelineSemaphoreSubmitInfo values{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                             .signalSemaphoreValueCount = 1,
                                             .pSignalSemaphoreValues = &value};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &values,
                          .commandBufferCount = static_cast<std::uint32_t>(last.size()),
                          .pCommandBuffers = last.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline};
  const std::lock_guard lock(queue_mutex_);
  const auto time = std::chrono::steady_clock::now();
  VkResult result = VK_SUCCESS;
  for (std::size_t index = 0; index + last.size() < commands.size() && result == VK_SUCCESS; ++index)
    result = submit_alone(commands[index].get());
  if (result == VK_SUCCESS) result = vk.QueueSubmit(queue_, 1, &info, nullptr);
  // Nothing would tell when the parts that were submitted have ended.
  if (result != VK_SUCCESS && last.size() < commands.size()) is_lost_ = true;
  check(result, doing);
  unconfirmed_.push_back({timeline, value, time});
}

VkResult Gpu::submit_alone(VkCommandBuffer commands) {
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  return vk.QueueSubmit(queue_, 1, &info, nullptr);
}

/// A wait may succeed though the watchdog ended the work. Such a driver reports the loss at the next submission.
void Gpu::confirm(VkSemaphore timeline, u64 value) noexcept {
  const std::lock_guard lock(queue_mutex_);
  const auto reached = std::ranges::find_if(
      unconfirmed_, [&](const Submitted& each) { return each.timeline == timeline && each.value >= value; });
  if (reached == unconfirmed_.end() || reached->value > value) return;
  const bool took_long = std::chrono::steady_clock::now() - unconfirmed_.front().time > shortest_timeout;
  if (took_long && submit_alone(nothing_.get()) != VK_SUCCESS) is_lost_ = true;
  unconfirmed_.erase(unconfirmed_.begin(), std::next(reached));
}

bool Gpu::reaches(VkSemaphore timeline, u64 value, std::chrono::nanoseconds patience) noexcept {
  if (is_lost_ || !is_connected()) return false;
  const VkSemaphoreWaitInfo info{
      .sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1, .pSemaphores = &timeline, .pValues = &value};
  const VkResult result =
      vk.WaitSemaphores(device, &info, patience == std::chrono::nanoseconds::max() ? UINT64_MAX : patience.count());
  if (result < 0) is_lost_ = true;
  if (result == VK_SUCCESS) confirm(timeline, value);
  return result == VK_SUCCESS && !is_lost_;
}

void Gpu::run_now(const Commands& commands, std::chrono::nanoseconds patience) {
  end(commands.get());
  std::unique_lock lock(own_mutex_);
  const u64 value = ++own_value_;
  submit(std::span(&commands, 1), own_timeline_, value);
  lock.unlock();
  const FiniteWait wait;
  if (!reaches(own_timeline_, value, patience)) require("wait for the GPU");
}

void Gpu::finish_at_exit() {
  // Handlers run in reverse order, so this one comes before those by which the driver shuts down.
  const auto finish = [](void* self) {
    Gpu& gpu = *static_cast<Gpu*>(self);
    try {
      gpu.run_now(gpu.begin(), std::chrono::seconds(10));
      gpu.run_now(gpu.begin(), std::chrono::milliseconds(500));  // for what confirmed that
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device has nothing to finish
    }
    gpu.has_exited_ = true;
  };
  abi::__cxa_atexit(finish, this, nullptr);
}

}  // namespace tegula::detail::vulkan
