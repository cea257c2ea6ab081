#include "bench/harness/statistics.hpp"

#include <algorithm>
#include <random>

namespace bench {

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values.at((values.size() - 1) / 2) + values.at(values.size() / 2)) / 2;
}

std::array<double, 2> ratio_interval(const Timings& timings) {
  constexpr std::size_t resamples = 1000;
  std::mt19937_64 engine(1);
  std::vector<double> ratios;
  for (Timings sample = timings; ratios.size() < resamples;) {
    for (std::size_t i = 0; i < sample.ours.size(); ++i) {
      const std::size_t pair = engine() % sample.ours.size();
      sample.ours[i] = timings.ours[pair];
      sample.theirs[i] = timings.theirs[pair];
    }
    ratios.push_back(median(sample.theirs) / median(sample.ours));
  }
  std::sort(ratios.begin(), ratios.end());
  return {ratios[resamples / 40], ratios[resamples - 1 - resamples / 40]};
}

}  // namespace bench
