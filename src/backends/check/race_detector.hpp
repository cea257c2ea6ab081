// Shadow memory that finds data races between programs, with vector clocks for acquire and release.
#pragma once

#include <unordered_map>

#include "ir/ir.hpp"

namespace tegula::detail::check {

/// Programs run one after another, so it judges that one order: a race that needs another to show is missed.
class RaceDetector {
 public:
  struct Access {
    i64 program = 0;  // counted in row-major order
    int epoch = 0;    // how many times that program had released
    const ir::Op* op = nullptr;
  };

  void start_program();
  /// Notes that the running program touches an element. Returns an earlier access that this one races with.
  std::optional<Access> record(const ir::Op& op, const std::byte* element);

 private:
  /// For each program, how many of its epochs are known to be over.
  using Clock = std::vector<int>;

  struct Cell {
    // Those since the last plain write, which any later access must follow anyway. Atomics never race with each other,
    // so they are kept apart, and a counter that every program bumps stays cheap.
    std::optional<Access> write;
    std::vector<Access> reads;
    std::vector<Access> atomics;
    Clock released;
  };

  bool precedes(const Access& access) const;

  std::unordered_map<const std::byte*, Cell> cells_;
  i64 program_ = -1;
  int epoch_ = 0;
  Clock known_;
};

}  // namespace tegula::detail::check
