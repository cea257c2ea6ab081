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

  std::string subject(int axis) const {
    return text("axis {} of {}{}", axis, is_output() ? "this program's piece of " : "",
                ir::describe_parameter(tensor_, index_));
  }

  /// The indices of a tile, each under its bounds obligation if it has one.
  std::vector<Value> position(const Tiling& tiling, std::span<const Operand> index) const {
    std::vector<Value> indices;
    for (const Operand& operand : index) {
      const int axis = count_of(indices);
      indices.push_back(read(operand, DType::i64));
      if (tiling.addressing != Addressing::tile) continue;
      indices.back() = check_index(indices.back(), query(OpCode::tile_count, axis, tiling.tile[axis]), subject(axis));
    }
    return indices;
  }

  /// Puts a gather, scatter or atomic on this tensor, and passes its mask through a check of each index.
  void confine(ir::Op& access) const {
    access.parameter = index_;
    access.piece_of = is_output() ? index_ : -1;
    Value& mask = access.operands[0];
    for (int axis = 0; axis < tensor_.rank; ++axis)
      mask = check_elements(access.operands.at(1 + axis), query(OpCode::tile_count, axis, 1), mask, subject(axis));
  }

  Value load(const Shape& tile, std::vector<Value> indices, int piece_of, const Padding& padding,
             Addressing addressing) const {
    ir::Op load = op(OpCode::load, std::move(indices));
    load.addressing = addressing;
    load.parameter = index_;
    load.piece_of = piece_of;
    load.bits = fit(padding.value, tensor_.dtype);
    load.is_padding_stated = padding.is_stated;
    return tracer().append(std::move(load), {tensor_.dtype, tile});
  }

  void store(const Shape& tile, const Operand& value, const std::vector<Value>& indices, Addressing addressing) const {
    ir::Op store = op(OpCode::store, {broadcast(read(value, tensor_.dtype), tile)});
    store.operands.insert(store.operands.end(), indices.begin(), indices.end());
    store.addressing = addressing;
    store.parameter = store.piece_of = index_;
    tracer().append(std::move(store));
  }

  /// Which elements of a tile exist. With no indices, the tile is the whole piece.
  Value valid(const Shape& tile, const std::vector<Value>& indices, Addressing addressing) const {
    Value mask = broadcast(constant(DType::boolean, 1), tile);
    for (int axis = 0; axis < tensor_.rank; ++axis) {
      const bool is_ragged = axis == tensor_.ragged_axis;
      Value room = is_ragged ? query(OpCode::tile_count, axis, 1) : query(OpCode::extent, axis);
      if (tensor_.is_split_along(axis) && !is_ragged) {
        const Value piece = index(tensor_.piece[axis]);
        const Value start = apply(OpCode::multiply, {query(OpCode::program_id, axis), piece});
        room = apply(OpCode::minimum, {apply(OpCode::subtract, {room, start}), piece});
      }
      Value offset = indices.empty() ? index(0) : indices[axis];
      if (addressing == Addressing::element) {
        offset = apply(OpCode::maximum, apply(OpCode::minimum, {offset, room}), -tile[axis]);  // so that nothing wraps
      } else {
        offset = apply(OpCode::multiply, offset, tile[axis]);
      }
      // Clamped to the tile, a limit fits in 32 bits, which makes the comparison in each element cheap.
      const auto elements_before = [&](Value end) {
        const Value elements = apply(OpCode::subtract, {end, offset});
        return cast(apply(OpCode::maximum, apply(OpCode::minimum, elements, tile[axis]), 0), DType::i32);
      };
      const Value position = iota(DType::i32, tile, axis);
      Value inside = apply(OpCode::less, {position, elements_before(room)});
      if (addressing == Addressing::element) {
        inside = apply(OpCode::bit_and, {inside, apply(OpCode::less_equal, {elements_before(index(0)), position})});
      }
      mask = axis == 0 ? inside : apply(OpCode::bit_and, {mask, inside});
    }
    return mask;
  }

 private:
  int index_;
  const ir::Parameter& tensor_;
};

/// A gather, scatter or atomic, with its operands broadcast against each other.
ir::Op indexed_access(const Builder& build, OpCode code, const Indexed& indexed,
                      std::initializer_list<Operand> values) {
  ir::Op access = build.op(code, {build.read(indexed.mask, DType::boolean)});
  for (const Operand& index : indexed.index) {
    access.operands.push_back(build.read(index, indexed.tensor != nullptr ? DType::i64 : DType::u64));
  }
  for (const Operand& value : values) access.operands.push_back(build.read(value, indexed.dtype));
  build.align(access.operands);
  access.memory_order = indexed.order;
  access.scope = indexed.scope;
  if (indexed.tensor != nullptr) Accessor(build.operation(), *indexed.tensor, build.where()).confine(access);
  return access;
}

Variable element_result(const Builder& build, ir::Op access, DType dtype) {
  const Shape shape = build.type(access.operands[0]).shape;
  return build.declare(build.tracer().append(std::move(access), {dtype, shape}));
}

/// A write to a tile of an Atomic, with an index for each element.
struct TileByElements {
  TileByElements(std::string_view operation, const Tiling& tiling, const Operand& value, std::span<const Operand> index,
                 SourceLocation where)
      : tensor(tiling.parameter) {
    const Accessor access(operation, tiling.parameter, where);
    const Shape& tile = tiling.tile;
    const std::vector<Value> indices = access.position(tiling, index);
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const Value origin = access.apply(OpCode::multiply, indices[axis], tile[axis]);
      const Value element = access.apply(OpCode::add, {origin, access.iota(DType::i64, tile, axis)});
      // Elements past the edge are masked anyway. Pulling them inside lets the launch settle the check of each element.
      const Value last = access.apply(OpCode::subtract, access.query(OpCode::extent, axis), 1);
      elements.emplace_back(access.declare(access.apply(OpCode::minimum, {element, last})));
    }
    dtype = access.tensor().dtype;
    mask = access.declare(access.valid(tile, indices, Addressing::tile));
    values = access.declare(access.broadcast(access.read(value, dtype), tile));
  }
  Indexed indexed() const { return {&tensor, dtype, elements, mask, unsafe::Order::relaxed}; }

  Parameter tensor;
  DType dtype;
  std::vector<Operand> elements;
  Variable mask, values;
};

}  // namespace

Variable address(Parameter tensor, SourceLocation where) {
  const Accessor access("pointer", tensor, where);
  ir::Op op = access.op(OpCode::address);
  op.parameter = tensor.index;
  return access.declare(access.tracer().append(std::move(op), {DType::u64, {}}));
}

Variable stride(Parameter tensor, int axis, SourceLocation where) {
  const Accessor access("stride", tensor, where);
  return access.declare(access.query(OpCode::stride, access.axis(axis)));
}

Variable extent(Parameter tensor, int axis, SourceLocation where) {
  const Accessor access("extent", tensor, where);
  return access.declare(access.query(OpCode::extent, access.axis(axis)));
}

Variable piece_index(Parameter output, int axis, SourceLocation where) {
  const Accessor access("index", output, where);
  axis = access.axis(axis);
  if (axis == access.tensor().ragged_axis && access.tensor().piece[axis] != whole) {
    access.refuse(
        text("the partition is ragged along axis {0}, so its pieces lie on no grid there; load at offset({0}) "
             "with load_at, or ask for segment()",
             axis));
  }
  return access.declare(access.query(OpCode::program_id, axis));
}

Variable segment(Parameter output, SegmentField field, SourceLocation where) {
  const Accessor access("segment", output, where);
  return access.declare(access.query(OpCode::segment, static_cast<int>(field)));
}

Variable piece_offset(Parameter output, int axis, SourceLocation where) {
  const Accessor access("offset", output, where);
  axis = access.axis(axis);
  if (axis == access.tensor().ragged_axis) return segment(output, SegmentField::start, where);
  if (!access.tensor().is_split_along(axis)) return access.declare(access.index(0));
  return access.declare(
      access.apply(OpCode::multiply, access.query(OpCode::program_id, axis), access.piece_extent(axis)));
}

std::int64_t piece_extent(Parameter output, int axis, SourceLocation where) {
  const Accessor access("tile_extent", output, where);
  return access.piece_extent(access.axis(axis));
}

Shape piece_shape(Parameter output, SourceLocation where) {
  return Accessor("tile_shape", output, where).piece_shape();
}

Tiling tiled(Parameter tensor, const Shape& tile, Padding padding, SourceLocation where) {
  const Accessor access("tiled", tensor, where);
  ir::check_tile_shape(tile, "tiled", where);
  access.fit(padding.value, access.tensor().dtype);
  return {tensor, tile, padding};
}

Variable tile_count(const Tiling& tiling, int axis, SourceLocation where) {
  const Accessor access("tiles", tiling.parameter, where);
  axis = access.axis(axis);
  return access.declare(access.query(OpCode::tile_count, axis, tiling.tile[axis]));
}

Variable load_tile(const Tiling& tiling, std::span<const Operand> index, SourceLocation where) {
  const Accessor access("load", tiling.parameter, where);
  const int piece_of = access.is_output() ? tiling.parameter.index : -1;
  return access.declare(
      access.load(tiling.tile, access.position(tiling, index), piece_of, tiling.padding, tiling.addressing));
}

void store_tile(const Tiling& tiling, const Operand& value, std::span<const Operand> index, SourceLocation where) {
  const Accessor access("store", tiling.parameter, where);
  access.store(tiling.tile, value, access.position(tiling, index), tiling.addressing);
}

Variable load_piece(Parameter tensor, Parameter output, Padding padding, SourceLocation where) {
  const bool own = tensor.index == output.index;
  const Accessor access(own ? "load" : "load_like", tensor, where);
  const Shape tile = Accessor(access.operation(), output, where).piece_shape();
  auto& pairs = access.tracer().function().same_extents;
  const auto known = [&](const ir::SameExtents& p) { return p.input == tensor.index && p.output == output.index; };
  if (!own && std::none_of(pairs.begin(), pairs.end(), known)) pairs.push_back({tensor.index, output.index, where});
  return access.declare(access.load(tile, {}, output.index, padding, Addressing::tile));
}

void store_piece(Parameter output, const Operand& value, SourceLocation where) {
  const Accessor access("store", output, where);
  access.store(access.piece_shape(), value, {}, Addressing::tile);
}

Variable valid_in_tile(const Tiling& tiling, std::span<const Operand> index, SourceLocation where) {
  const Accessor access("valid", tiling.parameter, where);
  return access.declare(access.valid(tiling.tile, access.position(tiling, index), tiling.addressing));
}

Variable valid_in_piece(Parameter output, SourceLocation where) {
  const Accessor access("valid", output, where);
  return access.declare(access.valid(access.piece_shape(), {}, Addressing::tile));
}

Variable gather(const Indexed& indexed, Padding padding, SourceLocation where) {
  const Builder build("gather", where);
  ir::Op access = indexed_access(build, OpCode::gather, indexed, {});
  access.bits = build.fit(padding.value, indexed.dtype);
  access.is_padding_stated = padding.is_stated;
  return element_result(build, std::move(access), indexed.dtype);
}

void scatter(const Indexed& indexed, const Operand& value, SourceLocation where) {
  const Builder build("scatter", where);
  build.tracer().append(indexed_access(build, OpCode::scatter, indexed, {value}));
}

Variable atomic(AtomicKind kind, const Indexed& indexed, std::initializer_list<Operand> values, SourceLocation where) {
  const Builder build("atomic", where);
  ir::Op access = indexed_access(build, OpCode::atomic, indexed, values);
  access.atomic = kind;
  return element_result(build, std::move(access), indexed.dtype);
}

Variable atomic_tile(AtomicKind kind, const Tiling& tiling, const Operand& value, std::span<const Operand> index,
                     SourceLocation where) {
  const TileByElements tile("atomic", tiling, value, index, where);
  return atomic(kind, tile.indexed(), {tile.values}, where);
}

void store_atomic_tile(const Tiling& tiling, const Operand& value, std::span<const Operand> index,
                       SourceLocation where) {
  const TileByElements tile("store", tiling, value, index, where);
  scatter(tile.indexed(), tile.values, where);
}

}  // namespace tegula::detail::trace
