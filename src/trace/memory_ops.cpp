// Traces the questions that a kernel asks of its tensors, and its loads and stores.
#include "ir/printer.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

/// One tensor parameter, during one call of the tile language.
class Accessor : public Builder {
 public:
  Accessor(std::string_view operation, Parameter handle, SourceLocation where)
      : Builder(operation, where), index_(handle.index), tensor_(tracer().parameter(handle, where)) {}

  const ir::Parameter& tensor() const { return tensor_; }
  bool is_output() const { return tensor_.kind == ParameterKind::out; }
  int axis(int given) const { return resolve_axis(given, tensor_.rank); }

  Value query(OpCode code, int axis, i64 tile_extent = 0) const {
    ir::Op query = op(code);
    query.parameter = code == OpCode::program_id ? -1 : index_;
    query.axis = axis;
    query.tile_extent = tile_extent;
    return tracer().append(std::move(query), {DType::i64, {}});
  }

  i64 piece_extent(int axis) const {
    if (tensor_.piece[axis] == whole) {
      refuse(text("the piece is {}, so its extent on axis {} is known only at run time; go through it with tiled(...)",
                  tensor_.piece, axis));
    }
    return tensor_.piece[axis];
  }

  Shape piece_shape() const {
    for (int axis = 0; axis < tensor_.rank; ++axis) piece_extent(axis);
    return tensor_.piece;
  }

  /// The indices, each under its bounds obligation.
  std::vector<Value> checked(const Shape& tile, std::initializer_list<Operand> index) const {
    std::vector<Value> indices;
    for (const Operand& operand : index) {
      const int axis = count_of(indices);
      const Value position = read(operand, DType::i64);
      ir::Op check = op(OpCode::check_index, {position, query(OpCode::tile_count, axis, tile[axis])});
      const std::string subject = text("axis {} of {}{}", axis, is_output() ? "this program's piece of " : "",
                                       ir::describe_parameter(tensor_, index_));
      check.check = tracer().add_check(where(), subject, true);
      indices.push_back(tracer().append(std::move(check), {DType::i64, {}}));
    }
    return indices;
  }

  Value load(const Shape& tile, std::vector<Value> indices, int piece_of, const Literal& padding) const {
    ir::Op load = op(OpCode::load, std::move(indices));
    load.parameter = index_;
    load.piece_of = piece_of;
    load.bits = fit(padding, tensor_.dtype);
    return tracer().append(std::move(load), {tensor_.dtype, tile});
  }

  void store(const Shape& tile, const Operand& value, const std::vector<Value>& indices) const {
    ir::Op store = op(OpCode::store, {broadcast(read(value, tensor_.dtype), tile)});
    store.operands.insert(store.operands.end(), indices.begin(), indices.end());
    store.parameter = store.piece_of = index_;
    tracer().append(std::move(store));
  }

  /// Which lanes of a tile exist. `indices` are checked ones, or none for the whole piece.
  Value valid(const Shape& tile, const std::vector<Value>& indices) const {
    Value mask = broadcast(constant(DType::boolean, 1), tile);
    for (int axis = 0; axis < tensor_.rank; ++axis) {
      Value room = query(OpCode::extent, axis);
      if (is_output() && tensor_.piece[axis] != whole) {
        const Value piece = index(tensor_.piece[axis]);
        const Value start = apply(OpCode::multiply, {query(OpCode::program_id, axis), piece});
        room = apply(OpCode::minimum, {apply(OpCode::subtract, {room, start}), piece});
      }
      if (!indices.empty()) {
        room = apply(OpCode::subtract, {room, apply(OpCode::multiply, {indices[axis], index(tile[axis])})});
      }
      // Clamped to the tile, the limit fits in 32 bits, which makes the comparison in each lane cheap.
      const Value capped = apply(OpCode::minimum, {room, index(tile[axis])});
      const Value limit = cast(apply(OpCode::maximum, {capped, index(0)}), DType::i32);
      const Value inside = apply(OpCode::less, {iota(DType::i32, tile, axis), limit});
      mask = axis == 0 ? inside : apply(OpCode::bit_and, {mask, inside});
    }
    return mask;
  }

 private:
  int index_;
  const ir::Parameter& tensor_;
};

}  // namespace

Variable extent(Parameter tensor, int axis, SourceLocation where) {
  const Accessor access("extent", tensor, where);
  return access.declare(access.query(OpCode::extent, access.axis(axis)));
}

Variable piece_index(Parameter output, int axis, SourceLocation where) {
  const Accessor access("index", output, where);
  return access.declare(access.query(OpCode::program_id, access.axis(axis)));
}

std::int64_t piece_extent(Parameter output, int axis, SourceLocation where) {
  const Accessor access("tile_extent", output, where);
  return access.piece_extent(access.axis(axis));
}

Shape piece_shape(Parameter output, SourceLocation where) {
  return Accessor("tile_shape", output, where).piece_shape();
}

Tiling tiled(Parameter tensor, const Shape& tile, Literal padding, SourceLocation where) {
  const Accessor access("tiled", tensor, where);
  ir::check_tile_shape(tile, "tiled", where);
  access.fit(padding, access.tensor().dtype);
  return {tensor, tile, padding};
}

Variable tile_count(const Tiling& tiling, int axis, SourceLocation where) {
  const Accessor access("tiles", tiling.parameter, where);
  axis = access.axis(axis);
  return access.declare(access.query(OpCode::tile_count, axis, tiling.tile[axis]));
}

Variable load_tile(const Tiling& tiling, std::initializer_list<Operand> index, SourceLocation where) {
  const Accessor access("load", tiling.parameter, where);
  const int piece_of = access.is_output() ? tiling.parameter.index : -1;
  return access.declare(access.load(tiling.tile, access.checked(tiling.tile, index), piece_of, tiling.padding));
}

void store_tile(const Tiling& tiling, const Operand& value, std::initializer_list<Operand> index,
                SourceLocation where) {
  const Accessor access("store", tiling.parameter, where);
  access.store(tiling.tile, value, access.checked(tiling.tile, index));
}

Variable load_piece(Parameter tensor, Parameter output, Literal padding, SourceLocation where) {
  const bool own = tensor.index == output.index;
  const Accessor access(own ? "load" : "load_like", tensor, where);
  const Shape tile = Accessor(access.operation(), output, where).piece_shape();
  auto& pairs = access.tracer().function().same_extents;
  const auto known = [&](const ir::SameExtents& p) { return p.input == tensor.index && p.output == output.index; };
  if (!own && std::none_of(pairs.begin(), pairs.end(), known)) pairs.push_back({tensor.index, output.index, where});
  return access.declare(access.load(tile, {}, output.index, padding));
}

void store_piece(Parameter output, const Operand& value, SourceLocation where) {
  const Accessor access("store", output, where);
  access.store(access.piece_shape(), value, {});
}

Variable valid_in_tile(const Tiling& tiling, std::initializer_list<Operand> index, SourceLocation where) {
  const Accessor access("valid", tiling.parameter, where);
  return access.declare(access.valid(tiling.tile, access.checked(tiling.tile, index)));
}

Variable valid_in_piece(Parameter output, SourceLocation where) {
  const Accessor access("valid", output, where);
  return access.declare(access.valid(access.piece_shape(), {}));
}

}  // namespace tegula::detail::trace
