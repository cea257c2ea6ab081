// Random scalars, indices and tiles.
#include "fuzz/generator.hpp"
#include "ir/op_table.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"

namespace tests::fuzz {
namespace {

using tegula::here;
using enum OpCode;

constexpr i64 max_elements = 2048;

/// Composes the maps x -> a x + b in wrapping i32, which is associative and not commutative.
void compose(const void*, const Variable* x, Variable* result) {
  result[0] = trace::elementwise(multiply, DType::i32, {x[0], x[2]}, here());
  result[1] = trace::elementwise(add, DType::i32,
                                 {trace::elementwise(multiply, DType::i32, {x[1], x[2]}, here()), x[3]}, here());
}

void exclusive_or(const void*, const Variable* x, Variable* result) {
  result[0] = trace::elementwise(bit_xor, DType::i32, {x[0], x[1]}, here());
}

}  // namespace

Variable Generator::apply(OpCode code, DType dtype, std::initializer_list<Operand> operands) {
  return trace::elementwise(code, dtype, operands, here());
}

Variable Generator::cast(Variable value, DType dtype) { return trace::convert(OpCode::cast, dtype, value, here()); }

Variable Generator::tamed(Variable value, DType dtype) {
  return cast(apply(remainder, DType::i32, {value, Literal(4)}), dtype);
}

Variable Generator::integer(int depth) {
  if (depth > 0 && dice_.chance(60)) {
    const DType dtype = dice_.pick({DType::i64, DType::i64, DType::i64, DType::i32, DType::u8, DType::u64, DType::i8});
    if (dice_.chance(15))
      return cast(apply(select, dtype, {condition(depth - 1), integer(depth - 1), integer(depth - 1)}), DType::i64);
    const OpCode code = dice_.pick({add, add, subtract, multiply, divide, remainder, floor_divide, ceil_divide, minimum,
                                    maximum, negate, OpCode::abs, bit_and, bit_xor, shift_left, shift_right});
    const Variable first = integer(depth - 1);
    return cast(
        ir::info(code).arity == 1 ? apply(code, dtype, {first}) : apply(code, dtype, {first, integer(depth - 1)}),
        DType::i64);
  }
  switch (dice_.below(8)) {
    case 0:
      return trace::declare(DType::i64, Literal(dice_.chance(25) ? dice_.hostile_number() : dice_.below(5)), here());
    case 1: return trace::grid_query(dice_.pick({program_id, program_id, grid_extent}), dice_.below(3), here());
    case 2:
      if (recipe_.is_ragged && dice_.chance(70))
        return trace::segment(trace::parameter(first_output), static_cast<SegmentField>(dice_.below(4)), here());
      return trace::extent(trace::parameter(matrix), dice_.below(2), here());
    case 3:
      return cast(trace::reshape(trace::load_tile({trace::parameter(vector), {1}, 1, Addressing::element},
                                                  std::array{Operand(integer(0))}, here()),
                                 {}, here()),
                  DType::i64);
    default: return integers_[count_of(integers_) - 1 - dice_.below(std::min(count_of(integers_), 4))];
  }
}

Variable Generator::condition(int depth) {
  if (depth > 0 && dice_.chance(30)) {
    if (dice_.chance(30)) return apply(bit_not, DType::boolean, {condition(depth - 1)});
    return apply(dice_.pick({bit_and, bit_or}), DType::boolean, {condition(depth - 1), condition(depth - 1)});
  }
  return apply(dice_.pick({less, less_equal, equal, not_equal}), DType::i64, {integer(depth), integer(depth)});
}

Variable Generator::index(Variable count, const Variable* tile) {
  const Variable raw = tile != nullptr ? *tile : integer(2);
  if (dice_.chance(recipe_.hostility)) return raw;
  const Variable natural = on_indices(maximum, raw, Literal(0));
  switch (tile != nullptr && dice_.chance(70) ? 1 : dice_.below(3)) {  // dividing each element is slow to compile
    case 0: return on_indices(remainder, natural, count);
    case 1:
      return on_indices(minimum, natural,
                        on_indices(subtract, count, Literal(dice_.chance(recipe_.hostility) ? 0 : 1)));
    default: return on_indices(subtract, raw, on_indices(multiply, on_indices(floor_divide, raw, count), count));
  }
}

trace::Tiling Generator::tiling(Slot tensor, const Shape& tile) {
  trace::Tiling tiles = trace::tiled(trace::parameter(tensor), tile, dice_.chance(25) ? 1 : 0, here());
  if (tensor != shared_sums && dice_.chance(20)) tiles.addressing = Addressing::element;
  return tiles;
}

std::vector<Operand> Generator::position(const trace::Tiling& tiles) {
  std::vector<Operand> indices;
  for (int axis = 0; axis < tiles.tile.rank(); ++axis) {
    if (tiles.addressing == Addressing::tile) {
      indices.emplace_back(index(trace::tile_count(tiles, axis, here())));
    } else {
      indices.emplace_back(on_indices(subtract, on_indices(multiply, integer(1), Literal(dice_.pick({1, 1, 4, 8}))),
                                      Literal(dice_.pick({0, 1, 8}))));
    }
  }
  return indices;
}

std::vector<Operand> Generator::element_indices(Slot tensor, const Shape& shape) {
  const trace::Tiling elements = trace::tiled(trace::parameter(tensor), filled_shape(rank_of(tensor), 1), 0, here());
  std::vector<Operand> indices;
  for (int axis = 0; axis < rank_of(tensor); ++axis) {
    const Variable raw = tile(DType::i64, shape, 1);
    indices.emplace_back(index(trace::tile_count(elements, axis, here()), &raw));
  }
  return indices;
}

Variable Generator::load(Slot tensor, const Shape& shape) {
  const int rank = rank_of(tensor);
  if (shape.rank() > rank || (gathers_left_ > 0 && dice_.chance(12))) {
    --gathers_left_;
    const trace::Parameter parameter = trace::parameter(tensor);
    const std::vector<Operand> indices = element_indices(tensor, shape);
    return trace::gather({&parameter, dtype_of(tensor), indices, tile(DType::boolean, shape, 0)}, 1, here());
  }
  std::vector<i64> extents(shape.begin(), shape.end());
  while (count_of(extents) < rank) extents.insert(extents.begin() + dice_.below(count_of(extents) + 1), 1);
  const bool flips = rank == 2 && dice_.chance(30);
  const trace::Tiling tiles = tiling(tensor, flips ? permuted(extents, {1, 0}) : Shape(extents));
  const std::vector<Operand> indices = position(tiles);
  Variable loaded = dice_.chance(8) ? cast(trace::valid_in_tile(tiles, indices, here()), dtype_of(tensor))
                                    : trace::load_tile(tiles, indices, here());
  if (flips) loaded = trace::permute(loaded, {1, 0}, here());
  return trace::reshape(loaded, shape, here());
}

Variable Generator::leaf(const Shape& shape) {
  for (auto named = tiles_.rbegin(); named != tiles_.rend(); ++named) {
    if (named->shape == shape && dice_.chance(50)) return named->variable;
  }
  if (shape == recipe_.pieces[0] && dice_.chance(50)) {
    return trace::load_piece(trace::parameter(dice_.pick({first_output, twin})), trace::parameter(first_output), 1,
                             here());
  }
  const Slot tensor = dice_.pick({vector, matrix, matrix, cube, cube, second_output});
  if ((shape.rank() <= rank_of(tensor) || gathers_left_ > 0) && dice_.chance(70)) return load(tensor, shape);
  if (shape.rank() == 0 || dice_.chance(25)) return trace::full(DType::i64, shape, integer(1), here());
  const Variable positions = trace::iota(DType::i32, shape, dice_.below(shape.rank()), here());
  return dice_.chance(85) ? positions : trace::random(trace::Distribution::bits, integer(0), positions, here());
}

Variable Generator::elementwise(const Shape& shape, int depth) {
  const DType dtype = dice_.dtype();
  OpCode code = select;
  do {
    code = dice_.pick({add,     subtract, multiply,    divide,       remainder,     floor_divide, minimum,
                       maximum, negate,   OpCode::abs, bit_and,      bit_xor,       bit_not,      shift_right,
                       equal,   less,     select,      OpCode::sqrt, OpCode::floor, OpCode::rint, OpCode::cast});
  } while (!ir::accepts(ir::info(code).domain, dtype));
  const auto operand = [&] {
    const Variable value = tile(dtype, shape, depth - 1);
    return code == multiply && ir::is_float(dtype) ? tamed(value, dtype) : value;  // or it might be contracted
  };
  if (code == OpCode::cast) {
    const auto rounding = static_cast<tegula::Rounding>(dice_.below(4));
    const DType to = dice_.dtype();
    return trace::cast_rounded(to, operand(), rounding, here());
  }
  if (code == select) return apply(code, dtype, {tile(DType::boolean, shape, depth - 1), operand(), operand()});
  return ir::info(code).arity == 1 ? apply(code, dtype, {operand()}) : apply(code, dtype, {operand(), operand()});
}

Variable Generator::rearranged(DType dtype, const Shape& shape, int depth) {
  const int axis = dice_.below(shape.rank());
  const i64 extent = shape[axis];
  const int choice = dice_.below(6);
  if (choice == 5 && 4 * element_count(shape) <= max_elements) {
    // Not other floats, since the bits of a NaN differ between devices.
    const DType element = dice_.pick({DType::e2m1, DType::e2m1, DType::i16, DType::u32});
    const i64 bits = ir::packed_bits(element), last = shape[-1];
    if (last * 8 % bits == 0 && (last * bits % 8 != 0 || dice_.chance(50)))
      return cast(trace::pack(tile(element, with_extent(shape, -1, last * 8 / bits), depth - 1), here()), dtype);
    return cast(trace::unpack(element, tile(DType::u8, with_extent(shape, -1, last * bits / 8), depth - 1), here()),
                dtype);
  }
  if (choice == 0) return trace::full(dtype, shape, tile(dtype, with_extent(shape, axis, 1), depth - 1), here());
  if (choice == 1 && extent > 1) {
    const i64 seam = 1 + dice_.below(static_cast<int>(extent - 1));
    const Variable first = tile(dtype, with_extent(shape, axis, seam), depth - 1);
    return trace::concatenate(first, tile(dtype, with_extent(shape, axis, extent - seam), depth - 1), axis, here());
  }
  if (choice == 2 && 3 * element_count(shape) <= max_elements) {
    std::vector<Operand> part(shape.rank(), Literal(0));
    part[axis] = index(trace::declare(DType::i64, Literal(3), here()));
    return trace::extract(tile(dtype, with_extent(shape, axis, 3 * extent), depth - 1), shape, part, here());
  }
  Shape order;
  for (int i = 0; i < shape.rank(); ++i) order.push_back((axis + i) % shape.rank());
  const Variable source = tile(dtype, permuted(shape, order), depth - 1);
  return choice == 3 ? trace::reshape(source, shape, here())
                     : trace::permute(source, inverse_permutation(order), here());
}

Variable Generator::combined(const Shape& shape, int depth) {
  const DType dtype = dice_.pick({DType::f32, DType::i32, DType::i64, DType::bf16, DType::u8, DType::f64});
  if (shape.rank() > 0 && dice_.chance(30)) {
    const int axis = dice_.below(shape.rank());
    if (dice_.chance(60)) return trace::accumulate(add, tamed(tile(dtype, shape, depth - 1), dtype), axis, here());
    std::array tiles{tile(DType::i32, shape, depth - 1), tile(DType::i32, shape, depth - 1)};
    trace::combine(dice_.pick({trace::Combination::scan, trace::Combination::reverse_scan}), tiles, {}, axis,
                   {nullptr, compose}, here());
    return tiles[1];
  }
  const int axis = dice_.below(shape.rank() + 1);
  std::vector<i64> extents(shape.begin(), shape.end());
  extents.insert(extents.begin() + axis, dice_.shape(1, std::max<i64>(max_elements / element_count(shape), 1))[0]);
  std::array source{tile(dtype, extents, depth - 1)};
  switch (dice_.below(4)) {
    case 0: return trace::reduce(add, tamed(source[0], dtype), {&axis, 1}, false, here());
    case 1:
      if (dice_.chance(20)) return trace::reduce(trace::Statistic::nanmax, source[0], {&axis, 1}, false, here());
      return trace::reduce(dice_.pick({minimum, maximum}), source[0], {&axis, 1}, false, here());
    case 2: return trace::find_extreme(dice_.pick({minimum, maximum}), source[0], &axis, false, here());
    default:
      const std::array identity{Literal(0)};
      source[0] = cast(source[0], DType::i32);
      trace::combine(trace::Combination::reduce, source, std::span(identity).first(dice_.below(2)), axis,
                     {nullptr, exclusive_or}, here());
      return source[0];
  }
}

Variable Generator::product(Variable sums, const Shape& shape, int depth) {
  const DType dtype = dtype_of(matrix) == DType::boolean ? DType::f16 : dtype_of(matrix);
  const i64 inner = std::min(dice_.pick<i64>({1, 7, 16, 16, 32, 40, 64}),
                             std::max<i64>(max_elements / std::max(shape[0], shape[1]), 1));
  const auto factor = [&](const Shape& extents) {
    return dice_.chance(70) ? cast(load(matrix, extents), dtype) : tamed(tile(dtype, extents, depth - 1), dtype);
  };
  const Variable a = factor({shape[0], inner});
  return trace::mma(a, factor({inner, shape[1]}), sums, ir::accumulator_of(dtype), false, here());
}

Variable Generator::tile(DType dtype, const Shape& shape, int depth) {
  if (depth > 0 && shape.rank() > 0 && dice_.chance(12)) return indexed(dtype, shape, depth);
  if (depth > 0 && dice_.chance(4)) return cast(derived(shape, depth), dtype);
  const int choice = depth > 0 ? dice_.below(10) : 0;
  if (choice >= 8 && shape.rank() == 2) {
    const Variable sums = product(tamed(tile(DType::i32, shape, depth - 1), DType::i32), shape, depth);
    return cast(cast(sums, DType::i32), dtype);  // through an integer, since tensor cores may give either zero
  }
  if (choice >= 6 && shape.rank() < 4) return cast(combined(shape, depth), dtype);
  if (choice >= 4 && shape.rank() > 0) return rearranged(dtype, shape, depth);
  return cast(choice >= 1 ? elementwise(shape, depth) : leaf(shape), dtype);
}

}  // namespace tests::fuzz
