// Random takes, slices, sorts and counts.
#include "fuzz/generator.hpp"
#include "support/shapes.hpp"

namespace tests::fuzz {

using tegula::here;

Variable Generator::indexed(DType dtype, const Shape& shape, int depth) {
  const int axis = dice_.below(shape.rank());
  const i64 extent = shape[axis];
  const i64 length = element_count(shape) > 1024 ? extent : extent * dice_.pick({1, 1, 2}) + dice_.pick({0, 0, 1, 5});
  const auto longer = [&](DType own) { return tile(own, with_extent(shape, axis, length), depth - 1); };
  const auto below = [&](i64 count, const Variable* raw = nullptr) {
    return index(trace::declare(DType::i64, Literal(count), here()), raw);
  };
  const auto offsets = [&](i64 room) {
    std::vector<Operand> all(shape.rank(), Literal(0));
    all[axis] = dice_.chance(50) ? Operand(Literal(dice_.below(static_cast<int>(room) + 1))) : below(room + 1);
    return all;
  };
  switch (dice_.below(shape.rank() == 1 ? 9 : 8)) {
    case 0: {
      const Variable raw =
          tile(DType::i64, dice_.chance(70) ? shape : with_extent(filled_shape(shape.rank(), 1), axis, extent), 1);
      const Variable positions = below(length, &raw), source = longer(dtype);
      return trace::take_along_axis(source, positions, axis,
                                    dice_.chance(70) ? Operand(Literal(true)) : tile(DType::boolean, shape, 0), here());
    }
    case 1: {
      const Variable source = longer(dtype);
      return trace::extract_at(source, shape, offsets(length - extent), here());
    }
    case 2: {
      const i64 count = 1 + dice_.below(static_cast<int>(extent));
      const Variable source = tile(dtype, shape, depth - 1),
                     part = tile(dtype, with_extent(shape, axis, count), depth - 1);
      return trace::update_at(source, part, offsets(extent - count), here());
    }
    case 3: return trace::flip(tile(dtype, shape, depth - 1), axis, here());
    case 4: {
      const Operand shift = dice_.chance(50) ? Operand(Literal(dice_.pick({1, -1, 4, 16}))) : integer(1);
      return trace::roll(tile(dtype, shape, depth - 1), shift, axis, here());
    }
    case 5: {
      const bool descends = dice_.chance(50);
      return trace::sort(tile(dtype, shape, depth - 1), axis, descends, here());
    }
    case 6:
    case 7: {
      const Variable source = longer(dice_.dtype());
      const auto results = trace::topk(source, extent, axis, dice_.chance(50), here());
      return cast(results.at(dice_.below(2)), dtype);
    }
    default: {
      const Shape counted = dice_.shape(1 + dice_.below(2), 1024);
      const Variable raw = tile(DType::i64, counted, 1), bins = below(extent, &raw);
      return cast(trace::bincount(bins, extent, tile(DType::boolean, counted, 0), here()), dtype);
    }
  }
}

Variable Generator::derived(const Shape& shape, int depth) {
  using enum trace::Derived;
  const trace::Derived function = dice_.pick({popcount, countl_zero, multiply_high, sign, trunc, isfinite, clip});
  const DType dtype = function >= multiply_high
                          ? dice_.pick({DType::i8, DType::u16, DType::i32, DType::u32, DType::i64, DType::u64})
                          : dice_.pick({DType::f32, DType::bf16, DType::f64});
  const Variable x = tile(dtype, shape, depth - 1);
  if (function == clip) return trace::elementwise(function, dtype, {x, Literal(-1), tile(dtype, shape, 0)}, here());
  if (function == multiply_high) return trace::elementwise(function, dtype, {x, tile(dtype, shape, 0)}, here());
  return trace::elementwise(function, dtype, {x}, here());
}

}  // namespace tests::fuzz
