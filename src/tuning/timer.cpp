// The public timer.
#include <algorithm>

#include "runtime/device/backend.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"
#include "tuning/turns.hpp"

namespace tegula {

using namespace detail;

double Timing::median() const {
  if (seconds.empty()) fail("a Timing with no turns has no median");
  std::vector<double> sorted = seconds;
  std::sort(sorted.begin(), sorted.end());
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

Timing measure(const Operation<>& work, const TimerOptions& options) { return measure_together({work}, options)[0]; }

std::vector<Timing> measure_together(const std::vector<Operation<>>& rivals, const TimerOptions& options) {
  refuse_running_here();
  if (options.turns < 1 || options.warm_up < 0) {
    fail("measure: turns must be from 1 up and warm_up from 0, but they are {} and {}", options.turns, options.warm_up);
  }
  if (rivals.empty()) return {};
  std::vector<Contestant> contestants;
  for (const Operation<>& rival : rivals) {
    const Operation<> replay = rival.capture().replay();
    const Device device = steps_of(replay).backend->device();
    contestants.push_back({device, replay, {}});
    if (device != contestants[0].device) {
      fail("measure_together: one operation runs on {} and another on {}; measure them apart",
           contestants[0].device.name(), device.name());
    }
  }
  return take_turns(contestants, options);
}

}  // namespace tegula
