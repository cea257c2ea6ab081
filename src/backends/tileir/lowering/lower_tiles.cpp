// Loads and stores of tiles: through a view where Tile IR defines one, which lets it use TMA, and else by pointers.
#include <cmath>

#include "backends/tileir/lowering/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::tileir {
namespace {

std::optional<Padding> padding_of(DType dtype, ir::Bits bits) {
  if (bits == 0) return Padding::zero;
  if (!ir::is_float(dtype) || size_of(dtype) == 1) return std::nullopt;
  const double value = ir::float_value(dtype, bits);
  if (std::isinf(value)) return value > 0 ? Padding::infinity : Padding::negative_infinity;
  if (std::isnan(value)) return Padding::nan;
  return value == 0 ? std::optional(Padding::negative_zero) : std::nullopt;
}

class TileAccess {
 public:
  TileAccess(Lowering& lowering, const ir::Op& op)
      : lowering_(lowering),
        build_(lowering.build),
        op_(op),
        dtype_(lowering.function.type(ir::accessed_value(op)).dtype),
        shape_(lowering.function.type(ir::accessed_value(op)).shape),
        type_{lowering.stored_as(dtype_), padded(shape_)},
        specialization_(lowering.specialization.tensors[op.parameter]),
        indices_(ir::access_indices(op)) {}

  void lower() {
    const bool is_bool = dtype_ == DType::boolean;
    if (op_.code == OpCode::store) tile_ = lowering_.get(op_.operands[0]);
    if (op_.code == OpCode::store && is_bool) tile_ = resize(tile_, Element::i8);
    in_order(lowering_, op_, [&](Value token) { return fits_a_view() ? through_view(token) : by_pointers(token); });
    if (op_.code == OpCode::load) lowering_.bind(op_.result(), is_bool ? is_unequal(tile_, 0) : tile_);
  }

 private:
  i64 piece(int axis) const {
    return op_.piece_of >= 0 ? lowering_.function.parameters[op_.piece_of].piece[axis] : whole;
  }
  Value index(int axis) const { return indices_.empty() ? build_.index(0) : lowering_.get(indices_[axis]); }
  Value input(Input::Kind kind, int axis = 0) const { return lowering_.input(kind, op_.parameter, axis); }

  /// A view's extents and strides are positive, and its tiles a grid that must not cross into another piece.
  bool fits_a_view() const {
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (piece(axis) != whole && piece(axis) % shape_[axis] != 0) return false;
    }
    return specialization_.is_small && !specialization_.repeats && shape_.rank() > 0 && shape_ == type_.shape &&
           op_.addressing != Addressing::element && padding_of(dtype_, op_.bits);
  }

  std::vector<Hint> hints(bool can_use_tma) const {
    const TileIrHints& given = lowering_.specialization.options.tileir;
    std::vector<Hint> list;
    if (can_use_tma && !lowering_.allows_tma) list.push_back({"allow_tma", 0, true});
    if (op_.code == OpCode::load && given.latency > 0) list.push_back({"latency", given.latency});
    return list;
  }

  Value view() const {
    Values operands{input(Input::Kind::address)};
    for (int axis = 0; axis < shape_.rank(); ++axis) operands.push_back(input(Input::Kind::extent, axis));
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (axis != specialization_.unit_axis) operands.push_back(input(Input::Kind::step, axis));
    }
    return build_.in_prologue([&] {
      Type type{type_.element, shape_, Type::Kind::tensor_view, specialization_.unit_axis};
      const Values tensor = build_.append({Code::make_tensor_view, {}, ids_of(operands), shape_.rank()}, {type});
      type.kind = Type::Kind::partition_view;
      if (op_.code == OpCode::load && op_.addressing == Addressing::tile) type.padding = padding_of(dtype_, op_.bits);
      return build_.apply(Code::make_partition_view, type, tensor);
    });
  }

  Value through_view(Value token) {
    // A tile wholly outside is undefined. After a failed check, a load takes the piece's first and discards it.
    Value is_inside = build_.constant({Element::i1}, 1);
    Values operands{view()};
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      Value at = index(axis);
      if (!indices_.empty() && lowering_.has_passed.contains(indices_[axis])) {
        const Value passed = lowering_.has_passed.at(indices_[axis]);
        is_inside = is_inside & passed;
        at = select(passed, at, 0);
      }
      if (piece(axis) != whole) at = at + lowering_.position[axis] * (piece(axis) / shape_[axis]);
      operands.push_back(resize(at, Element::i32));
    }
    if (op_.code == OpCode::store) operands.insert(operands.begin(), tile_);
    if (token) operands.push_back(token);
    Instruction access{
        op_.code == OpCode::load ? Code::load_view_tko : Code::store_view_tko, {}, ids_of(operands), shape_.rank()};
    access.hints = hints(true);
    access.numbers = {(access.hints.empty() ? 0U : 2U) | (token ? 4U : 0U), static_cast<u64>(unsafe::Order::weak)};
    if (op_.code == OpCode::load) {
      const Values loaded = build_.append(access, {type_, Type::token()});
      tile_ = select(is_inside, loaded[0], build_.constant(type_, op_.bits));
      return loaded[1];
    }
    const auto store = [&] { return build_.append(access, {Type::token()}); };
    return (is_inside.known() ? store() : build_.branch(is_inside, store, [&] { return Values{token}; }))[0];
  }

  Value by_pointers(Value token) {
    Value mask = build_.constant({Element::i1}, 1);
    Value first = build_.index(0), elements = build_.index(0);
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const i64 extent = shape_[axis];
      const Reach reach = reach_of(lowering_, op_.parameter, op_.piece_of, axis);
      // An offset that is further out masks the same elements, and could overflow.
      const Value start = op_.addressing == Addressing::element ? maximum(minimum(index(axis), reach.length), -extent)
                                                                : index(axis) * extent;
      const Value position = build_.iota(type_.shape, axis);
      const auto elements_before = [&](const Operand& end) {
        return resize(maximum(minimum(end - start, extent), 0), Element::i32);
      };
      mask = mask & (op_.addressing == Addressing::unchecked ? lowering_.own_elements(shape_, axis)
                                                             : position < elements_before(reach.length));
      if (op_.addressing == Addressing::element) mask = mask & (elements_before(0) <= position);
      const Value step =
          axis == specialization_.unit_axis ? build_.index(1) : resize(input(Input::Kind::step, axis), Element::i64);
      first = first + (reach.start + start) * step;
      elements = elements + resize(position, Element::i64) * step;
    }
    const Value pointers = offset(offset(input(Input::Kind::address), first), broadcast(elements, type_.shape));
    if (op_.code == OpCode::store) return store_pointers(pointers, tile_, mask, token, op_.memory_order, op_.scope);
    const Values loaded = load_pointers(pointers, mask, build_.constant(type_, op_.bits), token, op_.memory_order,
                                        op_.scope, hints(false));
    tile_ = loaded[0];
    return loaded[1];
  }

  Lowering& lowering_;
  Builder& build_;
  const ir::Op& op_;
  DType dtype_;
  Shape shape_;
  Type type_;
  const TensorSpecialization& specialization_;
  std::span<const ir::Value> indices_;
  Value tile_;
};

}  // namespace

void lower_tile_access(Lowering& lowering, const ir::Op& op) { TileAccess(lowering, op).lower(); }

}  // namespace tegula::detail::tileir
