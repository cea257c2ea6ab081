// Traces indexing inside a tile, and the joining of several. Whole, aligned parts become `extract`, which back ends do
// best, and the rest `take`.
#include "ir/evaluate.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

/// One axis of a tile.
class Line {
 public:
  Line(const Builder& build, Value tile, int axis)
      : build_(build), tile_(tile), shape_(build.type(tile).shape), axis_(build.resolve_axis(axis, shape_.rank())) {}

  int axis() const { return axis_; }
  i64 length() const { return shape_[axis_]; }
  std::string subject() const { return text("axis {} of a tile of {}", axis_, shape_); }

  /// 0, 1, ..., `count - 1` along the axis.
  Value positions(i64 count) const {
    return build_.iota(DType::i32, with_extent(filled_shape(shape_.rank(), 1), axis_, count), axis_);
  }
  Value take(Value positions) const { return build_.take(tile_, positions, axis_); }

  /// `position` and `mask` broadcast together.
  Value take_checked(Value position, const Operand& mask) const {
    std::vector operands{position, build_.read(mask, DType::boolean)};
    build_.align(operands);
    build_.check_elements(build_.cast(operands[0], DType::i64), build_.index(length()), operands[1], subject());
    const Value taken = take(build_.cast(operands[0], DType::i32));
    if (mask.is_literal && mask.literal.bits != 0) return taken;
    return build_.select(operands[1], taken, build_.constant(build_.type(taken).dtype, 0));
  }

  /// Part `which` of those of `count` elements.
  Value part(i64 count, Value which) const {
    ir::Op op = build_.op(OpCode::extract, {tile_});
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const bool is_cut = axis == axis_;
      op.operands.push_back(build_.check_index(is_cut ? which : build_.index(0),
                                               build_.index(is_cut ? length() / count : 1), subject(),
                                               ir::CheckKind::element_index));
    }
    return build_.tracer().append(std::move(op), {build_.type(tile_).dtype, with_extent(shape_, axis_, count)});
  }

  bool is_aligned(i64 first, i64 count) const { return length() % count == 0 && first % count == 0; }

  /// They must lie inside.
  Value slice(i64 first, i64 count, i64 step) const {
    if (count == 1) step = 1;
    if (step == 1 && is_aligned(first, count))
      return count == length() ? tile_ : part(count, build_.index(first / count));
    return take(build_.apply(OpCode::add, build_.apply(OpCode::multiply, positions(count), step), first));
  }

  /// An i32, under the obligation that `count` elements from there on lie inside.
  Value checked_start(const Operand& offset, i64 count) const {
    if (count > length()) build_.refuse(text("{} elements do not fit in {}", count, subject()));
    if (offset.is_literal && build_.fit(offset.literal, DType::i64) > static_cast<u64>(length() - count)) {
      build_.refuse(text("{} elements from offset {} do not lie inside {}", count,
                         static_cast<i64>(offset.literal.bits), subject()));
    }
    const Value start =
        build_.check_index(build_.read(offset, DType::i64), build_.index(length() - count + 1),
                           text("the start of {} elements on {}", count, subject()), ir::CheckKind::element_index);
    return build_.cast(start, DType::i32);
  }

 private:
  const Builder& build_;
  Value tile_;
  Shape shape_;
  int axis_;
};

/// Each run of `run` elements along `axis`, `count` times over.
Value repeat_runs(const Builder& build, Value tile, int axis, i64 run, i64 count) {
  const Shape shape = build.type(tile).shape, result = with_extent(shape, axis, shape[axis] * count);
  ir::check_tile_shape(result, build.operation(), build.where());
  if (shape[axis] == 1 || count == 1) return build.broadcast(tile, result);
  if (shape.rank() == max_rank) {
    const Line line(build, tile, axis);
    const Value positions = line.positions(result[axis]);
    return line.take(run == 1 ? build.apply(OpCode::divide, positions, count)
                              : build.apply(OpCode::remainder, positions, run));
  }
  const int copies = run == 1 ? axis + 1 : axis;
  return build.reshape(
      build.broadcast(build.reshape(tile, with_axis(shape, copies, 1)), with_axis(shape, copies, count)), result);
}

/// By halves, so that no element moves more than a few times.
Value concatenate_all(const Builder& build, std::span<const Value> tiles, int axis) {
  if (tiles.size() == 1) return tiles[0];
  const Value first = concatenate_all(build, tiles.first(tiles.size() / 2), axis);
  ir::Op op = build.op(OpCode::concatenate, {first, concatenate_all(build, tiles.subspan(tiles.size() / 2), axis)});
  op.axis = axis;
  ir::Type result = build.type(first);
  result.shape[axis] += build.type(op.operands[1]).shape[axis];
  return build.tracer().append(std::move(op), result);
}

}  // namespace

Variable take_along_axis(Variable value, Variable index, int axis, const Operand& mask, SourceLocation where) {
  const Builder build("take_along_axis", where);
  const Line line(build, build.read(value), axis);
  return build.declare(line.take_checked(build.read(index), mask));
}

Variable take(Variable value, const Operand& index, int axis, const Operand& mask, SourceLocation where) {
  const Builder build("take", where);
  const Value source = build.read(value), position = build.read(index, DType::i64);
  const Shape from = build.type(source).shape, given = build.type(position).shape;
  axis = build.resolve_axis(axis, from.rank());
  if (given.rank() == 0 && mask.is_literal && mask.literal.bits != 0)
    return build.declare(build.reshape(Line(build, source, axis).part(1, position), without_axis(from, axis)));
  // Both get the result's rank, and the tile's axis stands where the positions' last does.
  Shape spread = from, placed = filled_shape(from.rank(), 1);
  for (int own = given.rank() - 1; own >= 0; --own) {
    if (own < given.rank() - 1) spread = with_axis(spread, axis, 1), placed = with_axis(placed, axis, 1);
    placed[axis] = given[own];
  }
  const Operand placed_mask =
      mask.is_literal ? mask : build.declare(build.reshape(build.broadcast(build.read(mask.variable), given), placed));
  const Line line(build, build.reshape(source, spread), axis + std::max(given.rank() - 1, 0));
  const Value taken = line.take_checked(build.reshape(position, placed), placed_mask);
  return build.declare(given.rank() == 0 ? build.reshape(taken, without_axis(from, axis)) : taken);
}

Variable slice(Variable value, int axis, std::int64_t begin, std::int64_t end, std::int64_t step,
               SourceLocation where) {
  const Builder build("slice", where);
  const Line line(build, build.read(value), axis);
  const auto place = [&](i64 at) {
    const i64 lowest = step < 0 ? -1 : 0;
    return std::clamp(at < 0 ? at + line.length() : at, lowest, line.length() + lowest);
  };
  const auto count = static_cast<i64>(ir::trip_count(place(begin), place(end), step));
  if (count == 0)
    build.refuse(text("{}:{}:{} takes nothing from {}, and a tile cannot be empty", begin, end, step, line.subject()));
  return build.declare(line.slice(place(begin), count, step));
}

Variable split(Variable value, int axis, int count, int which, SourceLocation where) {
  const Builder build("split", where);
  const Line line(build, build.read(value), axis);
  if (line.length() % count != 0)
    build.refuse(text("cannot cut {} into {} equal parts; use tg::slice", line.subject(), count));
  return build.declare(line.slice(which * (line.length() / count), line.length() / count, 1));
}

Variable unstack(Variable value, int axis, int count, int which, SourceLocation where) {
  const Builder build("unstack", where);
  const Line line(build, build.read(value), axis);
  if (line.length() != count) build.refuse(text("{} does not have {} elements; use tg::split", line.subject(), count));
  return squeeze(build.declare(line.slice(which, 1, 1)), axis, where);
}

Variable extract_at(Variable value, const Shape& shape, std::span<const Operand> offset, SourceLocation where) {
  const Builder build("extract_at", where);
  ir::check_tile_shape(shape, build.operation(), where);
  Value tile = build.read(value);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Line line(build, tile, axis);
    const Value start = line.checked_start(offset[axis], shape[axis]);
    if (offset[axis].is_literal) {
      tile = line.slice(static_cast<i64>(offset[axis].literal.bits), shape[axis], 1);
    } else if (shape[axis] < line.length()) {
      tile = line.take(build.apply(OpCode::add, {line.positions(shape[axis]), start}));
    }
  }
  return build.declare(tile);
}

Variable update_at(Variable value, Variable part, std::span<const Operand> offset, SourceLocation where) {
  const Builder build("update_at", where);
  const Value tile = build.read(value);
  Value spread = build.read(part);
  Shape shape = build.type(spread).shape;
  while (shape.rank() < count_of(offset)) shape = with_axis(shape, 0, 1);
  spread = build.reshape(spread, shape);
  Value is_inside = build.constant(DType::boolean, 1);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Line line(build, tile, axis);
    const i64 count = shape[axis];
    const Value start = line.checked_start(offset[axis], count);
    if (count == line.length()) continue;
    const Value position = build.apply(OpCode::subtract, {line.positions(line.length()), start});
    const Value is_within =
        build.apply(OpCode::bit_and, {build.apply(OpCode::less_equal, {build.like(position, 0), position}),
                                      build.apply(OpCode::less, position, count)});
    is_inside = build.apply(OpCode::bit_and, {is_inside, is_within});
    const bool is_aligned =
        offset[axis].is_literal && line.is_aligned(static_cast<i64>(offset[axis].literal.bits), count);
    spread = is_aligned ? repeat_runs(build, spread, axis, count, line.length() / count)
                        : build.take(spread, position, axis);
  }
  std::vector operands{is_inside, spread, tile};
  build.align(operands);
  ir::Op update = build.op(OpCode::select, std::move(operands));
  update.is_update = true;
  return build.declare(build.tracer().append(std::move(update), ir::Type(build.type(tile))));
}

Variable flip(Variable value, int axis, SourceLocation where) {
  const Builder build("flip", where);
  const Value tile = build.read(value);
  return build.declare(build.flip(tile, Line(build, tile, axis).axis()));
}

Variable roll(Variable value, const Operand& shift, int axis, SourceLocation where) {
  const Builder build("roll", where);
  const Line line(build, build.read(value), axis);
  const i64 length = line.length();
  // The remainder has the shift's sign, so the length is added before the last one is taken.
  const Value back = build.cast(build.apply(OpCode::remainder, build.read(shift, DType::i64), length), DType::i32);
  const Value ahead =
      build.apply(OpCode::remainder, build.apply(OpCode::subtract, {build.like(back, length), back}), length);
  const Value position = build.apply(OpCode::add, {line.positions(length), ahead});
  return build.declare(line.take(build.select(build.apply(OpCode::less, position, length), position,
                                              build.apply(OpCode::subtract, position, length))));
}

Variable repeat(Variable value, std::int64_t count, int axis, SourceLocation where) {
  const Builder build("repeat", where);
  const Value tile = build.read(value);
  if (count < 1 || count > ir::max_tile_elements)
    build.refuse(text("the count is {}, but must be from 1 to {}", count, ir::max_tile_elements));
  return build.declare(repeat_runs(build, tile, Line(build, tile, axis).axis(), 1, count));
}

Variable swapaxes(Variable value, int first, int second, SourceLocation where) {
  const Builder build("swapaxes", where);
  Shape order;
  for (const int rank = shape_of(value, where).rank(); order.rank() < rank;) order.push_back(order.rank());
  std::swap(order[build.resolve_axis(first, order.rank())], order[build.resolve_axis(second, order.rank())]);
  return permute(value, order, where);
}

Variable join_tiles(std::span<const Variable> tiles, int axis, bool stacks, SourceLocation where) {
  const Builder build(stacks ? "stack" : "concatenate", where);
  const Shape first = shape_of(tiles[0], where);
  axis = build.resolve_axis(axis, first.rank() + (stacks ? 1 : 0));
  std::vector<Value> values;
  for (const Variable tile : tiles) {
    values.push_back(build.read(tile));
    if (!stacks) continue;
    if (const Shape own = build.type(values.back()).shape; own != first)
      build.refuse(text("the tiles must have one shape, but are {} and {}", first, own));
    values.back() = build.reshape(values.back(), with_axis(first, axis, 1));
  }
  return build.declare(concatenate_all(build, values, axis));
}

}  // namespace tegula::detail::trace
