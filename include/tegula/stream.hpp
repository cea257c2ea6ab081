// A queue on a device, for work that must run in order or beside other work.
#pragma once

#include <memory>
#include <tegula/device.hpp>

namespace tegula {
namespace detail {
class StreamState;
}

/// A cheap, copyable handle. Streams are optional: work without one goes to a stream from the device's own pool.
class Stream {
 public:
  explicit Stream(Device device);

  Device device() const;
  /// Whether all its work has finished.
  bool is_idle() const;
  /// Waits for the stream's work, then throws its first failure that has not been thrown yet.
  void synchronize() const;

  // A move copies, so that no handle is ever empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;
  ~Stream() = default;
  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  friend class detail::StreamState;
  explicit Stream(std::shared_ptr<detail::StreamState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::StreamState> state_;
};

}  // namespace tegula
