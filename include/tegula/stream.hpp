// A queue on a device, for work that must run in order or beside other work.
#pragma once

#include <memory>
#include <tegula/device.hpp>

namespace tegula {
namespace detail {
class StreamState;
}

/// A cheap, copyable handle. Work needs no stream: without one, it goes to the device's own pool of them.
class Stream {
 public:
  explicit Stream(Device device);

  Device device() const;
  /// Whether all its work has finished.
  bool is_idle() const;
  /// Waits for its work, and throws the first failure of it that has not been thrown yet.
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
