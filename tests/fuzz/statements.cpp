// Random stores, assignments, loops and branches.
#include "fuzz/generator.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"

namespace tests::fuzz {

using tegula::here;

void trace_random_kernel(void (*)(), std::span<const u64> numbers) { Generator(numbers).kernel(); }

Generator::Generator(std::span<const u64> numbers)
    : recipe_(numbers[seed_constant]),
      dice_(recipe_.dice),
      atomic_(dice_.pick({AtomicKind::add, AtomicKind::add, AtomicKind::min, AtomicKind::max})),
      stores_(!recipe_.is_matmul && dice_.chance(25)) {
  for (const Slot scalar : {any_scalar, small_scalar})
    integers_.push_back(cast(trace::scalar_argument(numbers[scalar]), DType::i64));
  integers_.push_back(trace::grid_query(OpCode::program_id, 0, here()));
}

void Generator::kernel() {
  const Shape& piece = recipe_.pieces[0];
  if (recipe_.is_matmul) {
    tiles_.push_back({trace::full(DType::i32, piece, Literal(0), here()), DType::i32, piece});
    matmul_loop();
    Variable result = tiles_.back().variable;
    if (dice_.chance(15)) {
      const trace::Tiling tiles = trace::tiled(trace::parameter(shared_sums), piece, 0, here());
      trace::atomic_tile(atomic_, tiles, tamed(result, DType::f32), position(tiles), here());
    }
    if (dice_.chance(30) && element_count(piece) <= 4096)
      result = apply(OpCode::add, DType::i32, {result, tile(DType::i32, piece, 1)});
    if (dice_.chance(20)) block(1, 1);
    return trace::store_piece(trace::parameter(first_output), cast(result, dtype_of(first_output)), here());
  }
  const DType dtype = dice_.dtype();
  tiles_.push_back({tile(dtype, piece, 1), dtype, piece});
  block(2, 1 + dice_.below(2));
  const Variable result = dice_.chance(50) ? tiles_[0].variable
                                           : apply(OpCode::maximum, dtype, {tiles_[0].variable, tile(dtype, piece, 2)});
  trace::store_piece(trace::parameter(first_output), result, here());
}

/// Adds a value to the kernel's first tile, so that it is not dead code.
void Generator::keep(const Named& value) {
  const Variable whole_numbers = cast(value.variable, DType::i32);
  const Variable digest =
      value.shape == tiles_[0].shape ? whole_numbers : trace::reduce_all(OpCode::add, whole_numbers, here());
  trace::assign(tiles_[0].variable,
                cast(apply(OpCode::bit_xor, DType::i32, {tiles_[0].variable, digest}), tiles_[0].dtype));
}

void Generator::scope(const std::function<void()>& body) {
  const std::size_t integers = integers_.size();
  const std::size_t tiles = tiles_.size();
  body();
  for (; tiles_.size() > tiles; tiles_.pop_back()) keep(tiles_.back());
  integers_.resize(integers);
}

void Generator::block(int depth, int statements) {
  scope([&] {
    for (int count = 0; count < statements; ++count) statement(depth);
  });
}

/// The tracer runs a region any number of times, which must change nothing after it, and it must be the same each time.
void Generator::isolated(u64 seed, const std::function<void()>& body) {
  const std::pair before(std::exchange(dice_, dice_.reseeded(seed)), std::exchange(gathers_left_, 2));
  scope(body);
  std::tie(dice_, gathers_left_) = before;
}

void Generator::repeat(u64 loop, const std::function<void()>& body) {
  const u64 seed = dice_.below(INT32_MAX);
  ++loops_;
  while (trace::next_pass(loop)) isolated(seed, body);
  --loops_;
}

void Generator::write() {
  const Slot target = dice_.pick({first_output, second_output, second_output});
  const trace::Parameter parameter = trace::parameter(target);
  if (dice_.chance(70)) {
    const trace::Tiling tiles = tiling(target, dice_.shape(rank_of(target), 512));
    const std::vector<Operand> indices = position(tiles);
    return trace::store_tile(tiles, tile(dtype_of(target), tiles.tile, 2), indices, here());
  }
  // The value follows from the index, so it does not matter which of several elements wins.
  const Shape shape = dice_.shape(dice_.below(3), 256);
  const std::vector<Operand> indices = element_indices(target, shape);
  const Variable value = tamed(on_indices(OpCode::add, indices.back(), integer(0)), dtype_of(target));
  trace::scatter({&parameter, dtype_of(target), indices, tile(DType::boolean, shape, 1)}, value, here());
}

void Generator::update() {
  const trace::Parameter parameter = trace::parameter(shared_sums);
  const DType dtype = dtype_of(shared_sums);
  const Shape shape = dice_.shape(rank_of(shared_sums), 1024);
  if (stores_) {
    // As in a scatter, the value follows from the index.
    std::vector<Operand> indices = element_indices(shared_sums, shape);
    if (dice_.chance(50)) indices.back() = trace::iota(DType::i64, shape, -1, here());
    const Variable count = trace::extent(parameter, -1, here()),
                   value = tamed(on_indices(OpCode::add, indices.back(), count), dtype);
    return trace::scatter(
        {&parameter, dtype, indices, on_indices(OpCode::less, indices.back(), count), tegula::unsafe::Order::relaxed},
        value, here());
  }
  const Variable value = tamed(tile(DType::i32, shape, 1), dtype);
  if (dice_.chance(50)) {
    const trace::Tiling tiles = tiling(shared_sums, shape);
    trace::atomic_tile(atomic_, tiles, value, position(tiles), here());
    return;
  }
  const std::vector<Operand> indices = element_indices(shared_sums, shape);
  trace::atomic(atomic_, {&parameter, dtype, indices, tile(DType::boolean, shape, 1), tegula::unsafe::Order::relaxed},
                {value}, here());
}

void Generator::loop(int depth) {
  const int form = dice_.below(5);
  if (form == 0) {
    Variable iterations = trace::declare(DType::i64, Literal(0), here());
    Variable running = condition(1);
    const u64 scope = trace::open_while(running, here());
    return repeat(scope, [&] {
      block(depth - 1, 1);
      trace::end_body(scope);
      trace::assign(iterations, on_indices(OpCode::add, iterations, Literal(1)));
      trace::assign(running, apply(OpCode::bit_and, DType::boolean,
                                   {on_indices(OpCode::less, iterations, Literal(3)), condition(1)}));
    });
  }
  if (form == 1) return matmul_loop();
  // The loop's own index picks tiles, between bounds that are often just inside or outside the tensor.
  const trace::Tiling tiles = trace::tiled(trace::parameter(vector), dice_.shape(1, 64), 0, here());
  const Variable count = trace::tile_count(tiles, 0, here());
  const Variable begin = dice_.chance(40) ? trace::declare(DType::i64, Literal(0), here()) : index(count);
  Variable end = on_indices(OpCode::add, begin, on_indices(OpCode::remainder, integer(1), Literal(4)));
  Operand step = Literal(dice_.pick({1, 1, 2}));
  if (!dice_.chance(3 * recipe_.hostility)) {
    end = on_indices(OpCode::minimum, end, count);
  } else if (dice_.chance(30)) {
    step = on_indices(OpCode::remainder, integer(1), Literal(3));
  }
  // Wrapping could have made the distance huge.
  end = on_indices(OpCode::maximum, end,
                   on_indices(OpCode::minimum, begin, on_indices(OpCode::subtract, begin, Literal(4))));
  end =
      on_indices(OpCode::minimum, end, on_indices(OpCode::maximum, begin, on_indices(OpCode::add, begin, Literal(4))));
  const OpCode combiner = dice_.pick({OpCode::add, OpCode::maximum});
  Variable total = trace::declare(DType::i32, Literal(1), here());
  const u64 scope = trace::open_loop(begin, end, step, here());
  repeat(scope, [&] {
    integers_.push_back(trace::loop_index(scope));
    const Variable loaded = trace::load_tile(tiles, std::array{Operand(integers_.back())}, here());
    if (dice_.chance(70)) tiles_.push_back({loaded, dtype_of(vector), tiles.tile});
    const int axis = 0;
    trace::assign(total, apply(combiner, DType::i32,
                               {total, trace::reduce(combiner, cast(loaded, DType::i32), {&axis, 1}, false, here())}));
    statement(depth - 1);
  });
  if (dice_.chance(50)) tiles_.push_back({total, DType::i32, {}});
}

void Generator::branch(int depth) {
  // Half of all branches guard an index, perhaps one short of doing so.
  const trace::Tiling tiles = trace::tiled(trace::parameter(vector), dice_.shape(1, 64), 0, here());
  const Variable guarded = integer(2);
  const bool guards = dice_.chance(50);
  const Variable inside = apply(OpCode::bit_and, DType::boolean,
                                {on_indices(OpCode::less, Literal(dice_.chance(recipe_.hostility) ? -2 : -1), guarded),
                                 on_indices(dice_.chance(recipe_.hostility) ? OpCode::less_equal : OpCode::less,
                                            guarded, trace::tile_count(tiles, 0, here()))});
  const u64 arms = trace::open_branch(guards ? inside : condition(2), here());
  const auto use_guarded = [&] {
    keep({trace::load_tile(tiles, std::array{Operand(guarded)}, here()), dtype_of(vector), tiles.tile});
  };
  const u64 seed = dice_.below(INT32_MAX);
  if (trace::next_arm(arms)) {
    isolated(seed, [&] {
      if (guards) use_guarded();
      block(depth - 1, 1);
    });
  }
  if (trace::next_arm(arms)) {
    isolated(~seed, [&] {
      if (dice_.chance(recipe_.hostility)) use_guarded();
      block(depth - 1, dice_.below(2));
    });
  }
  trace::close_branch(arms);
}

void Generator::jump() {
  using enum trace::Jump;
  const trace::Jump where_to =
      loops_ > 0 ? dice_.pick({next_iteration, next_iteration, out_of_loop, out_of_loop, out_of_program})
                 : out_of_program;
  trace::jump_if(where_to, apply(OpCode::bit_and, DType::boolean, {condition(1), condition(0)}), here());
}

void Generator::statement(int depth) {
  if (dice_.chance(loops_ > 0 ? 30 : 4)) jump();
  switch (dice_.below(depth > 0 ? 11 : 7)) {
    case 0:
    case 1: return write();
    case 2: return update();
    case 3: {
      const DType dtype = dice_.dtype();
      const Shape shape = dice_.shape(dice_.below(4), 512);
      return tiles_.push_back({tile(dtype, shape, 2), dtype, shape});
    }
    case 4: {
      Named target = tiles_[dice_.below(count_of(tiles_))];
      return trace::assign(target.variable, tile(target.dtype, target.shape, 2));
    }
    case 5:
      return integers_.push_back(
          trace::declare(DType::i64, dice_.chance(30) ? tile(DType::i64, {}, 2) : integer(2), here()));
    case 6: {
      if (dice_.chance(recipe_.hostility)) return trace::assert_that(condition(2), "a random condition", here());
      Variable target = integers_[dice_.below(count_of(integers_))];
      return trace::assign(target, integer(2));
    }
    case 7: return branch(depth);
    default: return loop(depth);
  }
}

}  // namespace tests::fuzz
