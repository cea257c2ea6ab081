// From timings to figures.
#pragma once

#include <array>
#include <vector>

namespace bench {

/// The seconds of each run. Entry `i` of each side was measured next to entry `i` of the other.
struct Timings {
  std::vector<double> ours;
  std::vector<double> theirs;
};

double median(std::vector<double> values);

/// A 95% interval for their median time over ours, from resampling the pairs.
std::array<double, 2> ratio_interval(const Timings& timings);

}  // namespace bench
