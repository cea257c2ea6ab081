// A random kernel's parameters, and the dice that make the rest. Everything follows from one seed.
#pragma once

#include <random>
#include <tegula/detail/signature.hpp>

#include "support/integers.hpp"
#include "support/system.hpp"

namespace tests::fuzz {

using namespace tegula::detail;
using tegula::DType;
using tegula::Shape;

/// The first seed and the one past the last: those of TEGULA_FUZZ_SEEDS, or else so many from 0.
inline std::pair<i64, i64> seeds(i64 usual_count) {
  const std::string range = environment("TEGULA_FUZZ_SEEDS").value_or("0.." + std::to_string(usual_count));
  const std::size_t dots = range.find("..");
  return {parse_count(range.substr(0, dots)).value(), parse_count(range.substr(dots + 2)).value()};
}

class Dice {
 public:
  explicit Dice(u64 seed, bool has_only_floats = false) : engine_(seed), has_only_floats_(has_only_floats) {}
  /// Dice of the same kind.
  Dice reseeded(u64 seed) const { return Dice(seed, has_only_floats_); }
  int below(int limit) { return static_cast<int>(engine_() % static_cast<u64>(limit)); }
  bool chance(int percent) { return below(100) < percent; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(count_of(choices))];
  }
  DType dtype();
  /// Of a tile with at most `max_elements`.
  Shape shape(int rank, i64 max_elements);
  /// A number at an edge of some integer type's range.
  i64 hostile_number();

 private:
  std::mt19937_64 engine_;
  bool has_only_floats_;
};

/// The parameters, in order. The inputs' ranks are 1, 2, 3 and that of `first_output`.
enum Slot : int {
  first_output,
  second_output,
  shared_sums,
  vector,
  matrix,
  cube,
  twin,
  small_scalar,
  any_scalar,
  seed_constant
};

/// From this seed on, the types that the dice choose are floats, through which gradients can pass.
inline constexpr i64 first_seed_of_floats = i64{1} << 40;

struct Recipe {
  explicit Recipe(u64 seed);

  Dice dice;
  std::vector<ParameterType> parameters;
  std::array<Shape, 2> pieces;  // of the outputs; only the second may have a whole axis
  int hostility;                // the percentage of indices that nothing keeps in range
  bool is_ragged;               // both outputs are, along their first axis
  bool is_matmul;               // its first output is a matmul's result, with tiles and tensors that suit one
};

/// The body of every random kernel. The `seed_constant` says which.
void trace_random_kernel(void (*)(), std::span<const u64> numbers);

}  // namespace tests::fuzz
