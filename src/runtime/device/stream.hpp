// A Stream's shared state: a queue that is kept out of its device's pool.
#pragma once

#include <tegula/stream.hpp>

#include "runtime/scheduling/queue.hpp"

namespace tegula::detail {

class StreamState {
 public:
  /// The queue must already have the role of a stream.
  static Stream adopt(Queue& queue, Device device, std::shared_ptr<const void> owner);
  static Queue& queue_of(const Stream& stream) { return stream.state_->queue_; }
  /// An idle queue that an earlier Stream has released, or null. It needs the scheduler's lock.
  static Queue* take_spare(Backend& backend, bool is_borrowed);

  StreamState(Queue& queue, Device device, std::shared_ptr<const void> owner)
      : queue_(queue), device_(device), owner_(std::move(owner)) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  Device device() const { return device_; }

 private:
  Queue& queue_;
  Device device_;
  std::shared_ptr<const void> owner_;
};

}  // namespace tegula::detail
