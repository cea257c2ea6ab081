// A queue whose steps are the values of a timeline semaphore. All of a device's queues share its hardware queue.
#pragma once

#include "backends/vulkan/driver/gpu.hpp"
#include "runtime/scheduling/queue.hpp"
#include "support/threads.hpp"

namespace tegula::detail::vulkan {

class VulkanQueue final : public Queue {
 public:
  VulkanQueue(Backend& backend, Gpu& gpu) : Queue(backend), gpu_(gpu), timeline_(gpu.new_timeline()) {}

  /// Submits the next step. It needs the scheduler's lock.
  void submit(std::vector<Commands> parts) {
    // Asking the driver takes time, so a few steps are left to pile up.
    if (in_flight_.size() >= 16) poll(in_flight_[7].step);
    while (!in_flight_.empty() && in_flight_.front().step <= finished()) in_flight_.pop_front();
    gpu_.submit(parts, timeline_, issued() + 1);
    in_flight_.push_back({issued() + 1, std::move(parts)});
  }

  bool poll(u64 step) noexcept override { return is_over(step, {}); }
  void wait(u64 step) noexcept override {
    const FiniteWait wait;
    while (!is_over(step, std::chrono::seconds(1))) {
    }
  }
  void throw_if_lost(std::string_view doing) const override { gpu_.require(doing); }
  /// Earlier submissions have ended in a barrier already.
  void add_dependency(Fence /*fence*/) override {}
  /// In a child the device is not connected, which ends them.
  void abandon_steps() override {}

 private:
  struct Step {
    u64 step;
    std::vector<Commands> parts;
  };

  bool is_over(u64 step, std::chrono::nanoseconds patience) {
    if (finished() < step && gpu_.reaches(timeline_, step, patience)) note_finished(step);
    return finished() >= step || gpu_.is_lost() || !gpu_.is_connected();
  }

  Gpu& gpu_;
  VkSemaphore timeline_;
  std::deque<Step> in_flight_;
};

}  // namespace tegula::detail::vulkan
