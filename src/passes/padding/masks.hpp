// Predicates on a tile's elements, held as formulas, so that one can be shown to imply another.
#pragma once

#include <unordered_map>

#include "passes/padding/linear.hpp"

namespace tegula::detail::passes::padding {

/// An index into Masks. Equal formulas have equal indices.
using Mask = int;
/// A bit for each axis of a tile.
using Axes = unsigned;

Axes axes_above_one(const Shape& shape);
/// The shape to which both broadcast. Their ranks are equal, unless one is 0.
Shape common_shape(const Shape& a, const Shape& b);

struct Formula {
  enum class Kind : std::uint8_t {
    inequality,  // linear <= 0
    value,       // the bool tile `values[0]`
    operation,   // `op`, a comparison of `values`, a take, or another operation on `parts`
    unknown,     // it cannot be computed where it is needed
  };
  Kind kind = Kind::inequality;
  /// It has extent 1 on each axis along which the mask is constant, and rank 0 if there is no other.
  Shape shape;
  Linear linear;
  OpCode code = OpCode::constant;
  std::vector<ir::Value> values;
  std::vector<Mask> parts;
  std::vector<Shape> part_shapes;  // to which the parts are broadcast first
  Shape order;                     // of a permutation
  int axis = -1;                   // of a concatenation, reduction, sort or take

  int depth = 0;   // of the innermost loop or branch whose values it needs
  int height = 0;  // of the formula's tree
  bool is_always_true = false;
  bool is_known = true;
};

class Masks {
 public:
  Masks(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch);

  const Formula& operator[](Mask mask) const { return formulas_[mask]; }
  Axes axes(Mask mask) const { return axes_above_one(formulas_[mask].shape); }

  const LinearForms& forms() const { return forms_; }
  /// As in a Formula.
  int depth_of(Symbol symbol) const { return symbol >= 0 ? depths_[symbol] : 0; }

  /// Where `linear <= 0` in a tile of that shape.
  Mask inequality(const Linear& linear, const Shape& tile);
  /// Where a bool tile is true.
  Mask of(ir::Value condition) const { return of_values_[condition]; }
  /// Where a load's elements lie inside its tensor and its piece, along one axis.
  Mask inside(const ir::Op& load, int axis);
  /// Where position `element` on that axis of the load lies before the end of both, in a tile of that shape.
  Mask before_the_end(const ir::Op& load, int axis, const Linear& element, const Shape& tile);
  /// True everywhere, but counted as varying along the axes of `shape`.
  Mask throughout(const Shape& shape);
  /// A mask of which only the shape is known. There is one for each `origin` and shape.
  Mask unknown(ir::Value origin, const Shape& shape, int depth);

  Mask negation(Mask mask);
  Mask both(Mask a, Mask b) { return combine(OpCode::bit_and, a, b); }
  Mask either(Mask a, Mask b) { return combine(OpCode::bit_or, a, b); }
  /// Masks on different axes, which all hold just where `mask` does.
  std::vector<Mask> factors(Mask mask);

  /// The mask of `op`'s result, given that of its first operand.
  Mask rearranged(Mask mask, const ir::Op& op);
  /// The same for a `take`, whose positions are a broadcast of `position`.
  Mask taken(Mask mask, const ir::Op& op, ir::Value position);
  /// The same for a sort, which puts the elements for which it holds first.
  Mask sorted(Mask mask, const ir::Op& op);
  Mask concatenated(Mask first, Mask second, const ir::Op& op);
  /// Where it holds for some element along that axis.
  Mask somewhere_along(Mask mask, int axis);
  /// The same mask with two axes swapped, if it is made of inequalities. Otherwise an unknown one.
  Mask swapped(Mask mask, int axis, int other_axis);

  /// These may fail to find a proof. With `given`, the first need hold only where that mask does.
  bool implies(Mask premise, Mask goal, std::optional<Mask> given = std::nullopt);
  bool is_false_only_at_the_end(Mask mask, int axis) const;
  /// Along one of those axes, as `iota == 2` does.
  bool picks_one_position(Mask mask, Axes along) const;
  /// As `iota < length` does.
  bool bounds_positions(Mask mask) const;

 private:
  Mask add(Formula formula, ir::Value origin = -1);
  Linear element_of(const ir::Op& load, int axis) const;
  Mask combine(OpCode code, Mask a, Mask b);
  Mask derive(const ir::Op& op);
  Mask compare(const ir::Op& op);
  Mask rearrange_anew(Mask mask, const ir::Op& op);
  bool prove(Mask premise, Mask goal, std::optional<Mask> given);
  void scan(const ir::Region& region, int depth);

  const ir::Function& function_;
  LinearForms forms_;
  std::vector<Formula> formulas_;
  std::unordered_map<std::string, Mask> by_key_;
  std::vector<Mask> of_values_;
  std::vector<int> depths_;  // by value, as in a Formula
  std::map<std::pair<Mask, const ir::Op*>, Mask> rearranged_;
  std::map<std::tuple<Mask, Mask, std::optional<Mask>>, bool> proofs_;
};

/// Whether `op` can be repeated anywhere that its operands can be had.
bool is_repeatable(const ir::Op& op);

}  // namespace tegula::detail::passes::padding
