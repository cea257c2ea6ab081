// The timing that the timer and the tuner share.
#pragma once

#include <tegula/timer.hpp>

#include "runtime/device/step.hpp"

namespace tegula::detail {

struct Contestant {
  Device device;
  Operation<> work;
  Operation<> reset;  // comes before each run of the work, and is not timed
};

/// The operation's steps, checked but neither compiled nor run. Throws if it has none.
Recording steps_of(const Operation<>& work);

/// With its work made a graph.
Contestant compile(const Contestant& contestant);

/// A Timing for each. They are on one device.
std::vector<Timing> take_turns(const std::vector<Contestant>& contestants, const TimerOptions& options);

}  // namespace tegula::detail
