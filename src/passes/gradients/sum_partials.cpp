#include "passes/gradients/sum_partials.hpp"

#include <bit>

#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

constexpr int output = 0, input = 1;

/// A tile of `elements` at most, which is as long as it can be along the last axes.
Shape covering_tile(const Shape& shape, i64 elements) {
  Shape tile = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    tile[axis] = std::min<i64>(std::bit_ceil<u64>(shape[axis]), elements);
    elements /= tile[axis];
  }
  return tile;
}

class PartialsReader {
 public:
  PartialsReader(const std::vector<Window>& windows, const ir::Type& tile)
      : windows_(windows), tile_(tile), lead_(tile.shape.rank() - count_of(windows)) {}

  /// The sum of what the windows hold for the tile at `start`, which counts from their first elements.
  Value read(Writer& write, const std::vector<Value>& start) const {
    if (std::ranges::all_of(windows_, &Window::is_piece)) return write.load(input, tile_, start);
    return gather(write, start, {}, write.constant(DType::boolean, 1, tile_.shape));
  }

 private:
  /// Along the next axis, it goes through the windows that overlap each element.
  Value gather(Writer& write, const std::vector<Value>& start, const std::vector<Value>& indices, Value mask) const {
    const int axis = count_of(indices);
    if (axis == tile_.shape.rank()) return write.append(write.indexed(OpCode::gather, input, mask, indices), tile_);
    const Value position = write.apply(
        OpCode::add, {write.broadcast(start[axis], tile_.shape), write.iota(DType::i64, tile_.shape, axis)});
    const auto next = [&](Writer& inside, Value index, Value is_on) {
      std::vector<Value> more = indices;
      more.push_back(index);
      return gather(inside, start, more,
                    inside.both(is_on, inside.is_below(index, inside.query(OpCode::extent, input, axis))));
    };
    if (axis < lead_ || windows_[axis - lead_].is_piece()) return next(write, position, mask);
    const Window& window = windows_[axis - lead_];
    const i64 stride = std::abs(window.stride);
    const Value last = write.apply(OpCode::floor_divide, position, stride),
                count = write.index(divide_up(window.extent, stride));
    return write.repeat(count, write.zeros(tile_), [&](Writer& inside, Value back, Value sum) {
      const Value which = inside.apply(OpCode::subtract, {last, inside.broadcast(back, tile_.shape)});
      const Value offset = inside.apply(OpCode::subtract, {position, inside.apply(OpCode::multiply, which, stride)});
      const Value first = inside.apply(OpCode::multiply, which, window.stride > 0 ? window.extent : -window.extent);
      const Value is_held = inside.both(mask, inside.apply(OpCode::less, offset, window.extent));
      return inside.apply(OpCode::add, {sum, next(inside, inside.apply(OpCode::add, {first, offset}), is_held)});
    });
  }

  const std::vector<Window>& windows_;
  ir::Type tile_;
  int lead_;  // 1 if the first axis is that of the programs that share
};

}  // namespace

Sweep sum_partials(const ir::Function& origin, const Target& target, const std::vector<Window>& windows,
                   const Source& source, const ir::Type& partials) {
  const auto& [dtype, shape] = target.type;
  const bool is_shared = partials.shape.rank() > shape.rank();
  // There are few elements and many copies of a weight, so each program takes only a cache line's worth of it.
  const i64 budget = std::ranges::all_of(windows, &Window::is_piece) ? 4096 : 1024;
  const i64 copies = is_shared ? std::bit_ceil<u64>(partials.shape[0]) : 1;
  const Shape piece = covering_tile(shape, std::max<i64>(budget / copies, 32));
  const i64 depth = std::min(copies, budget / element_count(piece));
  const ir::Type tile{partials.dtype, is_shared ? with_axis(piece, 0, depth) : piece};

  Sweep sweep{{}, filled_shape(max_rank, 1), {}, {}};
  sweep.function.name = origin.name;
  sweep.function.where = origin.where;
  sweep.add_parameter({ParameterKind::out, dtype, shape.rank(), piece}, {}, target.source);
  sweep.add_parameter({ParameterKind::in, tile.dtype, tile.shape.rank(), {}}, {}, source);
  Writer write(sweep.function, origin.where);
  std::vector<Value> start;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    sweep.grid[axis] = divide_up(shape[axis], piece[axis]);
    start.push_back(write.apply(OpCode::multiply, write.query(OpCode::program_id, -1, axis), piece[axis]));
    if (windows[axis].first != 0)
      start.back() = write.apply(OpCode::subtract, {start.back(), sweep.size(write, windows[axis].first)});
  }
  const PartialsReader reader(windows, tile);
  Value total = -1;
  if (is_shared) {
    const Value count = write.query(OpCode::tile_count, input, 0, depth);
    total = write.repeat(count, write.zeros(tile), [&](Writer& inside, Value index, Value sum) {
      start.insert(start.begin(), inside.apply(OpCode::multiply, index, depth));
      return inside.apply(OpCode::add, {sum, reader.read(inside, start)});
    });
    total = write.reshape(write.reduce(OpCode::add, total, 0), piece);
  } else {
    total = reader.read(write, start);
  }
  Op store = write.op(OpCode::store, {write.cast(total, dtype)});
  store.parameter = store.piece_of = output;
  write.ops.push_back(std::move(store));
  sweep.function.body.ops = std::move(write.ops);
  return sweep;
}

}  // namespace tegula::detail::passes::gradients
