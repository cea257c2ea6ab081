// Interleaved timing, which the timer and the tuner share.
#pragma once

#include <tegula/timer.hpp>

#include "runtime/device/step.hpp"

namespace tegula::detail {

struct TimedWork {
  Device device;
  Operation<> work;
  Operation<> reset;  // comes before each run of the work, and is not timed
};

/// The operation's steps, checked but neither compiled nor run. Throws if it has none.
Recording steps_of(const Operation<>& work);

/// The same work, captured as a graph, which compiles it.
TimedWork compile(const TimedWork& entry);

/// Times the entries in rounds, alternately forwards and backwards. They must be on one device.
std::vector<Timing> time_interleaved(const std::vector<TimedWork>& entries, const TimerOptions& options);

}  // namespace tegula::detail
