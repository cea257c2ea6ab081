// The public timer.
#include <algorithm>

#include "runtime/device/backend.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"
#include "tuning/interleaved.hpp"

namespace tegula {

using namespace detail;

double Timing::median() const {
  if (seconds.empty()) fail("a Timing with no turns has no median");
  std::vector<double> sorted = seconds;
  std::sort(sorted.begin(), sorted.end());
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

Timing measure(const Operation<>& work, const TimerOptions& options) { return measure_together({work}, options)[0]; }

std::vector<Timing> measure_together(const std::vector<Operation<>>& operations, const TimerOptions& options) {
  refuse_running_here();
  if (options.turns < 1 || options.warm_up < 0) {
    fail("measure: turns must be from 1 up and warm_up from 0, but they are {} and {}", options.turns, options.warm_up);
  }
  if (operations.empty()) return {};
  std::vector<TimedWork> entries;
  for (const Operation<>& operation : operations) {
    const Operation<> replay = operation.capture().replay();
    const Device device = steps_of(replay).backend->device();
    entries.push_back({device, replay, {}});
    if (device != entries[0].device) {
      fail("measure_together: one operation runs on {} and another on {}; measure them apart", entries[0].device.name(),
           device.name());
    }
  }
  return time_interleaved(entries, options);
}

}  // namespace tegula
