// Writes a random safe kernel through the tracer. Whatever a back end may round or order in its own way is given
// operands that make it exact, so that all back ends must agree to the bit.
#pragma once

#include <functional>
#include <tegula/detail/trace.hpp>

#include "fuzz/recipe.hpp"

namespace tests::fuzz {

using trace::Operand;
using trace::Variable;

class Generator {
 public:
  explicit Generator(std::span<const u64> numbers);
  void kernel();

 private:
  struct Named {
    Variable variable;
    DType dtype;
    Shape shape;
  };

  // expressions.cpp
  static Variable apply(OpCode code, DType dtype, std::initializer_list<Operand> operands);
  static Variable on_indices(OpCode code, const Operand& a, const Operand& b) {
    return apply(code, DType::i64, {a, b});
  }
  static Variable cast(Variable value, DType dtype);
  /// Whole numbers from -3 to 3, whose sums and products are exact.
  static Variable tamed(Variable value, DType dtype);
  Variable integer(int depth);
  Variable condition(int depth);
  /// Usually kept below `count`, in one of several ways.
  Variable index(Variable count, const Variable* tile = nullptr);
  std::vector<Operand> position(const trace::Tiling& tiling);
  std::vector<Operand> element_indices(Slot tensor, const Shape& shape);
  trace::Tiling tiling(Slot tensor, const Shape& tile);
  Variable load(Slot tensor, const Shape& shape);
  Variable tile(DType dtype, const Shape& shape, int depth);
  Variable leaf(const Shape& shape);
  Variable elementwise(const Shape& shape, int depth);
  Variable rearranged(DType dtype, const Shape& shape, int depth);
  Variable combined(const Shape& shape, int depth);
  Variable product(Variable sums, const Shape& shape, int depth);

  // indexing.cpp
  Variable indexed(DType dtype, const Shape& shape, int depth);
  Variable derived(const Shape& shape, int depth);

  // matmuls.cpp
  /// An operand for iteration `step` of a loop along its axis `inner`.
  Variable factor(const Shape& shape, int inner, Variable step);
  void matmul_loop();

  // statements.cpp
  void block(int depth, int statements);
  void scope(const std::function<void()>& body);
  void isolated(u64 seed, const std::function<void()>& body);
  void repeat(u64 loop, const std::function<void()>& body);
  void statement(int depth);
  void write();
  void update();
  void loop(int depth);
  void branch(int depth);
  void jump();
  void keep(const Named& value);

  DType dtype_of(Slot tensor) const { return recipe_.parameters[tensor].dtype; }
  int rank_of(Slot tensor) const { return recipe_.parameters[tensor].rank; }

  Recipe recipe_;
  Dice& dice_;
  AtomicKind atomic_;     // one for the kernel, so that the order of its updates cannot matter
  bool stores_;           // to the shared tensor, in place of those updates
  int loops_ = 0;         // that are open
  int gathers_left_ = 6;  // a gather has tiles for operands, so this ends the recursion
  std::vector<Variable> integers_;
  std::vector<Named> tiles_;
};

}  // namespace tests::fuzz
