// Operations that rearrange a tile. With extents that are not powers of two, the elements that overhang get in the way.
#include "backends/tileir/lowering/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::tileir {
namespace {

/// Where the elements of a tile of `shape` lie in the one that holds it, in row-major order.
std::vector<i64> places_of(const Shape& shape) {
  const Shape strides = row_major_strides(padded(shape));
  std::vector<i64> places;
  Shape position = filled_shape(shape.rank(), 0);
  do {
    places.push_back(dot(position, strides));
  } while (advance(position, shape));
  return places;
}

/// Lengthens or shortens the middle axis of three, keeping its start.
Value with_length(Value tile, i64 length) {
  while (tile.shape()[1] < length) tile = concatenate(tile, tile, 1);
  return extract(tile, {tile.shape()[0], length, tile.shape()[2]}, {0, 0, 0});
}

std::array<Value, 2> halves(Value tile) {
  const Shape half{tile.shape()[0], tile.shape()[1] / 2, tile.shape()[2]};
  return {extract(tile, half, {0, 0, 0}), extract(tile, half, {0, 1, 0})};
}

enum class Direction : std::uint8_t { together, apart };

/// For each pair of neighbours, a bit for each stage at which the two change places. A stage settles the lowest bit of
/// every element's position and makes it the highest. Elements that only close up never want the same element.
std::vector<std::int32_t> switches_to_close_up(const std::vector<i64>& places, int stages) {
  std::vector<std::int32_t> switches(std::size_t{1} << (stages - 1));
  for (i64 count = 0; count < std::ssize(places); ++count) {
    i64 at = places[count];
    for (int stage = 0; stage < stages; ++stage) {
      const i64 wanted = count >> stage & 1;
      if ((at & 1) != wanted) switches[at >> 1] |= 1 << stage;
      at = at >> 1 | wanted << (stages - 1);
    }
  }
  return switches;
}

/// Along the middle axis of three, closes the gaps between `places`, which rise; or opens them again. Tile IR cannot
/// gather from a tile, and its scratch memory may run out, so this is a shuffle-exchange network. It is a loop, since
/// the assembler takes exponential time over a chain of such stages.
Value route(Value tile, const std::vector<i64>& places, Direction direction) {
  if (places.back() == std::ssize(places) - 1) return tile;
  Builder& build = *tile.builder;
  const int stages = std::countr_zero(static_cast<u64>(tile.shape()[1]));
  const Value switches = build.constant({1, tile.shape()[1] / 2, 1}, switches_to_close_up(places, stages));
  const bool closes = direction == Direction::together;
  return build.count(build.index(0), build.index(stages), 1, {tile}, [&](const Values& state) {
    const Value stage = resize(closes ? state[0] : stages - 1 - state[0], Element::i32);
    const Value swaps = is_unequal((switches >> stage) & 1, 0);
    const auto [first, second] = closes ? evens_and_odds(state[1]) : halves(state[1]);
    const Value lower = select(swaps, second, first), upper = select(swaps, first, second);
    return Values{closes ? concatenate(lower, upper, 1) : reshape(concatenate(lower, upper, 2), tile.shape())};
  })[0];
}

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const i64 extent : shape) {
    if (extent > 1) rest.push_back(extent);
  }
  return rest;
}

Shape axes_between(const Shape& shape, int first, int end) {
  return Shape(std::span(shape.begin() + first, shape.begin() + end));
}

/// `tile` holds one of `from`; the result holds the same elements as one of `to`, and has some shape of that size.
Value regroup(Value tile, Shape from, Shape to) {
  from = without_ones(from), to = without_ones(to);
  if (from == to) return tile;
  i64 outer = 1, inner = 1;
  for (; from[0] == to[0]; from = without_axis(from, 0), to = without_axis(to, 0)) outer *= padded(to)[0];
  while (from[-1] == to[-1]) {
    inner *= padded(to)[-1];
    from = without_axis(from, from.rank() - 1), to = without_axis(to, to.rank() - 1);
  }
  const std::vector<i64> old_places = places_of(from), new_places = places_of(to);
  const i64 old_length = element_count(padded(from)), new_length = element_count(padded(to));
  if (old_places == new_places && old_length == new_length) return tile;
  tile = route(reshape(tile, {outer, old_length, inner}), old_places, Direction::together);
  return route(with_length(tile, new_length), new_places, Direction::apart);
}

Value lower_extract(Lowering& lowering, const ir::Op& op) {
  Value tile = lowering.get(op.operands[0]);
  const Shape& from = lowering.function.type(op.operands[0]).shape;
  const Shape& part = lowering.function.type(op.result()).shape;
  std::vector<Operand> index;
  for (int axis = 0; axis < from.rank(); ++axis) {
    const i64 parts = from[axis] / part[axis];
    index.emplace_back(minimum(lowering.get(op.operands[1 + axis]), parts - 1));
    if (parts == 1 || padded(part)[axis] == part[axis]) continue;
    // Each part moves to a multiple of its own padded extent.
    Shape spread = tile.shape();
    const Value line = reshape(tile, around(spread, axis));
    spread[axis] = element_count(padded({parts, part[axis]}));
    tile = reshape(route(with_length(line, spread[axis]), places_of({parts, part[axis]}), Direction::apart), spread);
  }
  return extract(tile, padded(part), index);
}

Value lower_concatenate(Lowering& lowering, const ir::Op& op) {
  const Values tiles = lowering.get(op.operands);
  const i64 length = std::max(tiles[0].shape()[op.axis], tiles[1].shape()[op.axis]);
  Values lines;
  std::vector<i64> places;
  for (const int side : {0, 1}) {
    lines.push_back(with_length(reshape(tiles[side], around(tiles[side].shape(), op.axis)), length));
    for (i64 at = 0; at < lowering.function.type(op.operands[side]).shape[op.axis]; ++at)
      places.push_back(side * length + at);
  }
  const Shape shape = lowering.type(op.result()).shape;
  return reshape(with_length(route(concatenate(lines[0], lines[1], 1), places, Direction::together), shape[op.axis]),
                 shape);
}

}  // namespace

std::array<Value, 2> evens_and_odds(Value tile) {
  const Shape half{tile.shape()[0], tile.shape()[1] / 2, tile.shape()[2]};
  const Value pairs = reshape(tile, {half[0], half[1], 2 * half[2]});
  return {extract(pairs, half, {0, 0, 0}), extract(pairs, half, {0, 0, 1})};
}

Shape around(const Shape& shape, int axis) {
  return {element_count(axes_between(shape, 0, axis)), shape[axis],
          element_count(axes_between(shape, axis + 1, shape.rank()))};
}

Value lower_rearrangement(Lowering& lowering, const ir::Op& op) {
  const Value tile = lowering.get(op.operands[0]);
  const Type type = lowering.type(op.result());
  switch (op.code) {
    case OpCode::broadcast: return broadcast(tile, type.shape);
    case OpCode::extract: return lower_extract(lowering, op);
    case OpCode::concatenate: return lower_concatenate(lowering, op);
    case OpCode::permute:
      return type.shape.rank() < 2
                 ? tile
                 : lowering.build.apply(Code::permute, type, {tile}, {op.order.begin(), op.order.end()});
    default:
      return reshape(
          regroup(tile, lowering.function.type(op.operands[0]).shape, lowering.function.type(op.result()).shape),
          type.shape);
  }
}

}  // namespace tegula::detail::tileir
