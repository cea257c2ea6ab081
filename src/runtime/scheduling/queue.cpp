#include "runtime/scheduling/queue.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/scheduling/process.hpp"

namespace tegula::detail {
namespace {

std::vector<Queue*>& queue_list() {
  static auto* const instance = new std::vector<Queue*>;
  return *instance;
}

}  // namespace

Queue::Queue(Backend& backend) : backend_(backend) {
  // Register once for each device, so that the report runs before the exit handlers of that device's driver.
  if (backend.queues.empty()) report_failures_at_exit();
  queue_list().push_back(this);
}

const std::vector<Queue*>& all_queues() { return queue_list(); }

void Fences::add_to_others(Fence fence) {
  const std::span held(many_.empty() ? few_.data() : many_.data(), count_);
  Fence* reusable = nullptr;
  for (Fence& other : held) {
    if (other.queue == fence.queue) {
      other.step = std::max(other.step, fence.step);
      return;
    }
    if (other.is_finished()) reusable = &other;
  }
  if (reusable != nullptr) {
    *reusable = fence;
  } else if (count_ < few_.size()) {
    few_[count_++] = fence;
  } else {
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    many_.push_back(fence);
    ++count_;
  }
}

bool Fences::are_finished() const {
  return std::all_of(begin(), end(), [](Fence fence) { return fence.is_finished(); });
}

bool Fences::poll() const {
  return std::all_of(begin(), end(), [](Fence fence) { return fence.queue->poll(fence.step); });
}

void Fences::wait() const {
  for (const Fence fence : *this) fence.queue->wait(fence.step);
}

}  // namespace tegula::detail
