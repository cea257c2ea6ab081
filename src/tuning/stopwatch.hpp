// Reads a device's clock in the order of a stream's work.
#pragma once

#include <tegula/operation.hpp>

namespace tegula::detail {

class DeviceClock;

class Stopwatch {
 public:
  explicit Stopwatch(Device device);

  /// `work` between two readings. It must all be run on one stream.
  Operation<> around(const Operation<>& work) const;
  /// The time between the last two readings, once that operation has finished.
  double seconds() const;

 private:
  Device device_;
  std::shared_ptr<DeviceClock> clock_;
};

}  // namespace tegula::detail
