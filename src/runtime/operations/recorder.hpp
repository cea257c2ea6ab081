// Collects the steps of a capture, and finds the fewest edges that order all conflicting steps.
#pragma once

#include "runtime/device/step.hpp"

namespace tegula::detail {

/// Finding the edges takes memory in proportion to the square of this.
inline constexpr int max_graph_steps = 32768;

class Recorder {
 public:
  /// Also runs the launch's checks.
  void add(const Launch& launch);
  void add(const Task& task);
  Recording finish();

 private:
  struct History {
    int writer = -1;
    std::vector<int> readers;
  };

  void add(std::variant<Launch, Task> work, Backend& backend, std::span<const Claim> claims);
  std::vector<int> reduced(std::vector<int> needs);

  Recording recording_;
  RangeMap<History> memory_;
  std::vector<std::vector<u64>> ancestors_;  // a bit for each earlier step
};

}  // namespace tegula::detail
