// Random loops around matmuls, whose operands are loaded in every way that a pipeline can serve.
#include "fuzz/generator.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"

namespace tests::fuzz {

using tegula::here;
using enum OpCode;

Variable Generator::factor(const Shape& shape, int inner, Variable step) {
  const trace::Parameter tensor = trace::parameter(matrix);
  const bool flips = dice_.chance(40);
  const Shape stored = flips ? permuted(shape, {1, 0}) : shape;
  trace::Tiling tiles = trace::tiled(tensor, stored, 0, here());
  std::array<Variable, 2> numbers{step, step};
  numbers[flips ? inner : 1 - inner] = trace::grid_query(program_id, 1 - inner, here());
  const auto number = [&](int axis) {
    return on_indices(remainder, numbers[axis], trace::tile_count(tiles, axis, here()));
  };
  const auto start = [&](int axis) {
    return on_indices(add, on_indices(multiply, numbers[axis], Literal(stored[axis])),
                      Literal(dice_.pick({0, 0, 0, 16, -16, 2, -1})));
  };
  const auto positions = [&](int axis) {
    return on_indices(add, start(axis), trace::iota(DType::i64, stored, axis, here()));
  };
  const auto is_inside = [&](Variable at, int axis) {
    return apply(bit_and, DType::boolean,
                 {on_indices(less_equal, Literal(0), at), on_indices(less, at, trace::extent(tensor, axis, here()))});
  };

  const int form = dice_.below(10);
  Variable loaded = step;
  if (form < 7) {
    if (form >= 5) tiles.addressing = Addressing::element;
    const std::array<Operand, 2> indices{form < 5 ? number(0) : start(0), form < 5 ? number(1) : start(1)};
    loaded = trace::load_tile(tiles, indices, here());
  } else {
    Variable rows = positions(0);
    if (form >= 8) rows = on_indices(multiply, cast(load(vector, {stored[0]}), DType::i64), Literal(7));
    if (form >= 8) rows = trace::reshape(rows, {stored[0], 1}, here());
    const Variable columns = positions(1);
    const std::array<Operand, 2> indices{rows, columns};
    loaded = trace::gather({&tensor, dtype_of(matrix), indices,
                            apply(bit_and, DType::boolean, {is_inside(rows, 0), is_inside(columns, 1)})},
                           0, here());
  }
  return flips ? trace::permute(loaded, {1, 0}, here()) : loaded;
}

void Generator::matmul_loop() {
  const Shape shape = recipe_.is_matmul && tiles_.size() == 1
                          ? recipe_.pieces[0]
                          : Shape{dice_.pick({5, 32, 64, 128}), dice_.pick({8, 16, 24, 32})};
  const DType stored = dtype_of(matrix);
  const DType dtype = stored == DType::boolean || dice_.chance(12) ? DType::f16
                      : stored == DType::f32 && dice_.chance(70)   ? DType::tf32
                                                                   : stored;
  const DType wide = ir::accumulator_of(dtype);
  const i64 depth = dice_.pick({7, 16, 32, 32, 40, 64, 64}), middle = dice_.pick({16, 32, 64});
  const int form = shape[0] >= 128 && dice_.chance(25) ? 0 : dice_.below(8);
  const auto multiply_into = [&](Variable a, Variable b, Variable sums) {
    return trace::mma(a, b, sums, wide, false, here());
  };
  const auto zeros = [&](const Shape& extents) { return trace::full(wide, extents, Literal(0), here()); };
  const auto operand = [&](const Shape& extents, int inner, Variable step) {
    const Variable loaded = factor(extents, inner, step);
    if (dtype != DType::f16 || dice_.chance(75)) return cast(loaded, dtype);
    // As weights of a few bits are widened.
    const Variable bits = cast(apply(bit_and, DType::i32, {loaded, Literal(3)}), dtype);
    return apply(multiply, dtype, {apply(subtract, dtype, {bits, Literal(2)}), Literal(-1)});
  };

  Variable sums = zeros(shape);
  const Variable query = operand({shape[0], depth}, 1, integers_[2]);
  const Variable count =
      dice_.chance(25) ? on_indices(add, integers_[2], Literal(2)) : on_indices(remainder, integer(1), Literal(7));
  const u64 loop = trace::open_loop(Literal(0), dice_.chance(50) ? Operand(count) : Literal(5),
                                    Literal(dice_.pick({1, 1, 1, 2})), here());
  repeat(loop, [&] {
    const Variable step = trace::loop_index(loop);
    integers_.push_back(step);
    if (form < 2) {  // as attention does, with a choice for each row between the two matmuls
      const Variable scores =
          tamed(multiply_into(query, operand({depth, middle}, 0, step), zeros({shape[0], middle})), wide);
      const int axis = 1;
      const Variable is_chosen =
          apply(less, wide, {trace::reduce(maximum, scores, {&axis, 1}, true, here()), Literal(2)});
      const Variable weights =
          cast(apply(select, wide, {is_chosen, apply(multiply, wide, {scores, Literal(0)}), scores}), dtype);
      return trace::assign(sums, multiply_into(weights, operand({middle, shape[1]}, 0, step), sums));
    }
    const auto accumulate = [&] {
      if (form == 2 && dtype == stored && element_count(shape) <= 4096)
        return trace::assign(sums, product(sums, shape, 1));
      const Variable a = operand({shape[0], depth}, 1, step), b = operand({depth, shape[1]}, 0, step);
      trace::assign(
          sums, form == 3 ? apply(add, wide, {sums, multiply_into(a, b, zeros(shape))}) : multiply_into(a, b, sums));
    };
    if (form != 4) return accumulate();
    const u64 arms = trace::open_branch(condition(1), here()), seed = dice_.below(INT32_MAX);
    if (trace::next_arm(arms)) isolated(seed, accumulate);
    trace::next_arm(arms);
    trace::close_branch(arms);
  });
  // Through an integer, since tensor cores may give either zero.
  tiles_.push_back({cast(sums, DType::i32), DType::i32, shape});
}

}  // namespace tests::fuzz
