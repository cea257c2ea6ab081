// An open device and its one hardware queue. Every submission ends in a barrier, so they run in order.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <span>

#include "backends/vulkan/driver/features.hpp"

namespace tegula::detail::vulkan {

/// A command buffer, which is recycled when it is dropped. Each has its own pool, so threads record without a lock.
using Commands = std::shared_ptr<VkCommandBuffer_T>;

/// Any thread may call any member. It is never destroyed.
class Gpu : public OpenedDevice {
 public:
  explicit Gpu(int number);

  /// False in the child of a fork, and once the process is exiting, when the driver may be gone.
  bool is_connected() const;
  bool is_lost() const { return is_lost_; }
  /// Throws if the device is lost or not connected.
  void require(std::string_view doing) const;
  void check(VkResult result, std::string_view doing);

  Commands begin(bool is_replayed = false);
  /// Makes later commands wait for earlier ones, and see what they wrote.
  void barrier(VkCommandBuffer commands) const;
  void end(VkCommandBuffer commands);

  VkSemaphore new_timeline();
  /// The timeline reaches `value` when the commands have run. They must be kept until then. A watchdog
  /// times each submission, so all but the last two get one of their own. No other work comes between them.
  void submit(std::span<const Commands> commands, VkSemaphore timeline, u64 value);
  /// Whether the timeline reaches the value in that time. Any error counts as the loss of the device.
  bool reaches(VkSemaphore timeline, u64 value, std::chrono::nanoseconds patience) noexcept;
  /// Ends the commands, runs them after all earlier work, and waits.
  void run_now(const Commands& commands, std::chrono::nanoseconds patience = std::chrono::nanoseconds::max());
  /// Makes the process wait a while for this device before it exits, and disconnect.
  void finish_at_exit();

  Functions vk;
  const int ordinal;
  const PhysicalDevice& physical;

 private:
  struct Spare {
    VkCommandPool pool;
    VkCommandBuffer commands;
  };

  struct Submitted {
    VkSemaphore timeline;
    u64 value;
    std::chrono::steady_clock::time_point time;
  };

  VkResult submit_alone(VkCommandBuffer commands);
  void confirm(VkSemaphore timeline, u64 value) noexcept;

  VkQueue queue_ = nullptr;
  std::atomic<bool> is_lost_{false}, has_exited_{false};
  std::mutex queue_mutex_, spares_mutex_, own_mutex_;
  std::vector<Spare> spares_;
  VkSemaphore own_timeline_ = nullptr;  // for run_now
  u64 own_value_ = 0;
  std::deque<Submitted> unconfirmed_;
  Commands nothing_;
};

}  // namespace tegula::detail::vulkan
