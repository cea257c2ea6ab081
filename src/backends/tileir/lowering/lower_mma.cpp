// Matmuls.
#include "backends/tileir/lowering/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::tileir {
namespace {

/// No sum of so many products of 8-bit integers leaves an i32.
constexpr i64 safe_depth = 1 << 15;

/// Applies `multiply` to the slices of the factors that are `depth` deep, in turn.
Value in_slices(Value a, Value b, Value sums, i64 depth, const std::function<Value(Value, Value)>& multiply) {
  Builder& build = *a.builder;
  const int rank = a.shape().rank();
  if (a.shape()[-1] <= depth) return sums + multiply(a, b);
  const auto slice = [&](Value factor, int axis, Value k) {
    Shape part = factor.shape();
    part[axis] = depth;
    std::vector<Operand> index(rank, 0);
    index[axis] = k;
    return extract(factor, part, index);
  };
  return build.count(build.index(0), build.index(a.shape()[-1] / depth), 1, {sums}, [&](const Values& values) {
    const Value left = slice(a, rank - 1, values[0]);
    return Values{values[1] + multiply(left, slice(b, rank - 2, values[0]))};
  })[0];
}

Value multiply_integers(Value a, Value b, Value sums) {
  if (a.element() != Element::i8) {
    return in_slices(resize(a, sums.element()), resize(b, sums.element()), sums, 1,
                     [](Value column, Value row) { return column * row; });
  }
  // Tile IR's sum saturates, where ours wraps.
  return in_slices(a, b, sums, safe_depth, [&](Value left, Value right) {
    return a.builder->apply(Code::mmai, sums.type(), {left, right, Operand(0).like(sums)},
                            {a.is_signed ? 1U : 0U, b.is_signed ? 1U : 0U});
  });
}

}  // namespace

Value lower_mma(Lowering& lowering, const ir::Op& op) {
  Values operands = lowering.get(op.operands);
  const auto dtype = [&](int side) { return lowering.function.type(op.operands[side]).dtype; };
  for (const int side : {0, 1}) {
    Value& factor = operands[side];
    const Shape& shape = lowering.function.type(op.operands[side]).shape;
    factor = select(lowering.own_elements(shape, shape.rank() - 1 - side), factor, 0);
    // f16 holds both 8-bit floats exactly.
    const bool needs_f16 = ir::is_float(dtype(side)) && (dtype(0) != dtype(1) || factor.element() == Element::i8);
    if (!needs_f16 && dtype(side) != DType::tf32) continue;
    factor = lowering.build.apply(Code::ftof, factor.type().with(needs_f16 ? Element::f16 : Element::tf32),
                                  {convert(lowering, factor, dtype(side), DType::f32)}, {nearest_even});
  }
  if (!ir::is_float(dtype(0))) return multiply_integers(operands[0], operands[1], operands[2]);
  const u64 is_fast = op.is_approximate && bits_in(operands[0].element()) == 8 ? 1 : 0;
  return lowering.build.apply(Code::mmaf, operands[2].type(), operands, {is_fast});
}

}  // namespace tegula::detail::tileir
