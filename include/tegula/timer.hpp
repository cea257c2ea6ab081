// Times operations on their device.
#pragma once

#include <tegula/operation.hpp>
#include <vector>

namespace tegula {

struct TimerOptions {
  /// How many runs are timed.
  int turns = 25;
  /// How many runs come first and are not timed.
  int warm_up = 2;
  /// Whether a GPU's L2 is overwritten before each timed run. If not, an untimed run of the same work comes before
  /// each.
  bool evict_cache = true;
};

struct Timing {
  std::vector<double> seconds;  // of each timed run

  double median() const;
};

/// Runs `work` many times, on its own tensors, and times each run by its device's clock. Compiling and allocating are
/// not counted. It must be work that can be captured in a graph.
Timing measure(const Operation<>& work, const TimerOptions& options = {});
/// As `measure`, for several operations on one device. Their runs are interleaved, forwards and then backwards, so that
/// clock drift affects them equally.
std::vector<Timing> measure_together(const std::vector<Operation<>>& operations, const TimerOptions& options = {});

}  // namespace tegula
