// Gives one target a sweep of its own, which runs after the main one.
#pragma once

#include "passes/gradients/survey.hpp"

namespace tegula::detail::passes::gradients {

/// What the target's loops need from before them is computed again if that is cheap. Otherwise the main sweep keeps it
/// in a temporary, as it does a matmul's gradient after the epilogue.
class Split {
 public:
  /// `main` is a survey of the main sweep.
  Split(const Derivation& derivation, const Survey& main, int target);

  Sweep sweep;

  /// Takes the target from the main sweep, has that keep the values, and gives the new sweep.
  Sweep commit(Derivation& derivation, Sweep& main_sweep);

 private:
  struct Kept {
    Value value;
    Shape tile;  // the value's shape, with axis i along axis i of the grid
    int parameter;
  };

  std::vector<Value> needed_by(const Op& loop) const;
  bool is_costly(Value value) const;
  std::vector<Value> start_of(Writer& write, const Shape& tile) const;

  const Survey& main_;
  int target_;
  std::vector<Kept> kept_;
};

}  // namespace tegula::detail::passes::gradients
