// Matmuls: on the ordinary cores, by warps, or by warpgroups.
#include "gpu/lower/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Past so many multiply-adds in a kernel, its loops along K are not unrolled whole. NVRTC takes minutes over 20,000 in
/// a row.
constexpr int max_unrolled_multiplications = 4096;

/// The accumulator's registers in blocks of `count`, each of which one instruction updates, with where each starts.
std::vector<Shape> block_starts(const Layout& layout, int rank, int count) {
  std::vector<Shape> starts;
  for (int index = 0; index < layout.register_count(); index += count)
    starts.push_back(position_of(layout.registers(), index, rank));
  return starts;
}

/// An instruction's operand for the block that starts there in the result, and at `depth` along K.
Exprs fragment_at(thread::Builder& build, const Matmul& matmul, int side, const Layout& layout, const Exprs& elements,
                  Shape start, int depth) {
  start[Matmul::inner_axis(matmul.operand_on(side), start.rank())] = depth;
  const auto first = elements.begin() + layout.find(start).index;
  const Exprs own(first, first + (side == 0 ? matmul.instruction->a : matmul.instruction->b).register_count());
  return first->dtype() == DType::f64 ? own : build.to_words(own);
}

}  // namespace

void Lowering::lower_matmul(const ir::Op& op) {
  const Matmul& matmul = note_of(op)->matmul;
  if (matmul.instruction == nullptr) return lower_by_threads(op, matmul);
  matmul.is_asynchronous() ? lower_by_warpgroups(op, matmul) : lower_by_warps(op, matmul);
}

void Lowering::lower_by_threads(const ir::Op& op, const Matmul& matmul) {
  const ir::Type& result = type(op.result());
  const int rank = result.shape.rank(), depth = static_cast<int>(type(op.operands[0]).shape[-1]);
  const int step = power_of_two_factor(depth, std::min(widest_access_bytes / size_of(type(op.operands[0]).dtype), 4));
  const std::array layouts{fragment_layout(matmul, 0, rank, step), fragment_layout(matmul, 1, rank, step)};
  Exprs sums = get(op.operands[2]);
  const auto multiply = [&](int first, Expr shift, int span) {
    std::array<Exprs, 2> factors;
    for (const int operand : {0, 1}) {
      SharedTile tile = shared_tile(op.operands[operand]);
      const int inner = Matmul::inner_axis(operand, rank);
      ir::Type part = type(op.operands[operand]);
      part.shape[inner] = step;
      Shape origin = filled_shape(rank, 0);
      origin[inner] = first;
      if (shift.exists()) tile.shift.resize(rank), tile.shift[inner] = shift, tile.shift_alignment = span;
      for (const Expr factor : read(tile, part, layouts[operand], origin))
        factors[operand].push_back(factor.to(result.dtype));
    }
    for (int k = 0; k < step; ++k) {
      for (int index = 0; index < count_of(sums); ++index) {
        const auto factor = [&](int operand) {
          Shape place = position_of(matmul.accumulator.registers(), index, rank);
          place[Matmul::inner_axis(operand, rank)] = k;
          return factors[operand][layouts[operand].find(place).index];
        };
        sums[index] = ir::is_float(result.dtype) && target.has_fma
                          ? build.compute(OpCode::fma, {factor(0), factor(1), sums[index]})
                          : factor(0) * factor(1) + sums[index];
      }
    }
  };
  int span = depth;
  if (multiplications_by_threads_ > max_unrolled_multiplications || depth > 64 * step) {
    const int most = std::min(
        {16, next_power_of_two(depth) / 2, next_power_of_two(max_unrolled_multiplications / 4 / count_of(sums) + 1)});
    span = std::max(step, power_of_two_factor(depth, std::max(most, 1)));
  }
  const auto multiply_span = [&](Expr shift) {
    for (int first = 0; first < span; first += step) multiply(first, shift, span);
  };
  if (span == depth) {
    multiply_span({});
  } else {
    const std::vector<Exprs> variables{declare(op.result(), sums)};
    build.loop(build.u32(0), build.u32(depth / span), 1, [&](Expr number) {
      read_back(variables, op.results);
      sums = get(op.result());
      multiply_span(number * span);
      bind(op.result(), sums);
      assign(variables, op.results);
    });
    return read_back(variables, op.results);
  }
  bind(op.result(), std::move(sums));
}

Exprs Lowering::load_operand(const ir::Op& op, int side, const Shape& start) {
  const Matmul& matmul = note_of(op)->matmul;
  const int operand = matmul.operand_on(side), rank = start.rank();
  const SharedTile tile = shared_tile(op.operands[operand]);
  const Layout all = fragment_layout(matmul, side, rank, static_cast<int>(type(op.operands[0]).shape[-1]));
  Digits warps = part_of(all.threads(), target.warp_size, role.threads / target.warp_size);
  warps.insert(warps.begin(), {Digit::no_axis, target.warp_size});
  thread::Op load =
      build.op(Code::load_matrices, addresses(tile, {warps, all.registers()}, rank, {all.find(start).index}));
  load.matrix = matmul.instruction;
  load.index = side;
  load.count = tile.buffer.slab_bytes;
  load.dtype = type(op.operands[operand]).dtype;
  load.is_transposed = tile.buffer.contiguous_axis == Matmul::outer_axis(operand, rank);
  load.may_read_garbage = all.overhangs(type(op.operands[operand]).shape);
  load.access = {tile.access.buffer, -1, next_group()};
  const int bytes = (side == 0 ? load.matrix->a : load.matrix->b).register_count() * size_of(load.dtype);
  return build.add(std::move(load), thread::word_types(bytes));
}

void Lowering::lower_by_warps(const ir::Op& op, const Matmul& matmul) {
  const MatrixInstruction& instruction = *matmul.instruction;
  const int rank = type(op.result()).shape.rank(), depth = static_cast<int>(type(op.operands[0]).shape[-1]);
  const int count = instruction.accumulator.register_count();
  Exprs sums = get(op.operands[2]);
  const std::vector<Shape> starts = block_starts(matmul.accumulator, rank, count);
  for (int k = 0; k < depth; k += instruction.depth) {
    // An operand in shared memory is read one step at a time, so that it takes few registers.
    std::array<Layout, 2> layouts;
    std::array<Exprs, 2> elements;
    std::array<int, 2> depths{k, k};
    for (const int side : {0, 1}) {
      const ir::Value operand = op.operands[matmul.operand_on(side)];
      if (shared.find(operand) == nullptr) {
        layouts[side] = layout(operand), elements[side] = get(operand);
        continue;
      }
      if (target.loads_operands) continue;
      Shape origin = filled_shape(rank, 0);
      origin[Matmul::inner_axis(matmul.operand_on(side), rank)] = std::exchange(depths[side], 0);
      layouts[side] = fragment_layout(matmul, side, rank, instruction.depth);
      elements[side] = read(shared_tile(operand), type(operand), layouts[side], origin, true);
    }
    std::map<std::pair<int, i64>, Exprs> loaded;
    const auto words_of = [&](int side, Shape start) {
      if (!elements[side].empty())
        return fragment_at(build, matmul, side, layouts[side], elements[side], start, depths[side]);
      const int operand = matmul.operand_on(side);
      start[Matmul::inner_axis(operand, rank)] = k;
      Exprs& words = loaded[{side, (rank == 3 ? start[0] << 32 : 0) + start[Matmul::outer_axis(operand, rank)]}];
      if (words.empty()) words = load_operand(op, side, start);
      return words;
    };
    for (int block = 0; block < count_of(starts); ++block) {
      Exprs operands = words_of(0, starts[block]);
      const int words = count_of(operands);
      for (const Expr word : words_of(1, starts[block])) operands.push_back(word);
      const auto own = sums.begin() + block * count;
      operands.insert(operands.end(), own, own + count);
      thread::Op mma = build.op(Code::mma, operands);
      mma.matrix = &instruction;
      mma.count = words;
      mma.dtype = type(op.operands[matmul.operand_on(0)]).dtype;
      mma.other_dtype = type(op.operands[matmul.operand_on(1)]).dtype;
      std::ranges::copy(build.add(std::move(mma), std::vector(count, own->dtype())), own);
    }
  }
  bind(op.result(), std::move(sums));
}

void Lowering::lower_by_warpgroups(const ir::Op& op, const Matmul& matmul) {
  const MatrixInstruction& instruction = *matmul.instruction;
  const int rank = type(op.result()).shape.rank(), depth = static_cast<int>(type(op.operands[0]).shape[-1]);
  const int column = Matmul::outer_axis(matmul.operand_on(1), rank), each = instruction.accumulator.register_count();
  int share = instruction.columns;
  for (const Digit& digit : matmul.accumulator.registers())
    share *= digit.axis == column && digit.stride >= instruction.columns ? digit.count : 1;
  const int block_registers = share / instruction.columns * each;
  const std::vector<Shape> starts = block_starts(matmul.accumulator, rank, block_registers);

  // A warpgroup's own operands start where its part of the result does.
  const int group_size = target.warpgroup_size();
  const Digits groups = part_of(matmul.accumulator.threads(), group_size, role.threads / group_size);
  std::array<std::optional<SharedTile>, 2> tiles;
  std::array<Expr, 2> bases;
  const auto offset_in = [&](int side, Shape place, int k, bool is_relative) {
    const SharedTile& tile = tiles[side].value();
    place[Matmul::inner_axis(matmul.operand_on(side), rank)] = k;
    Shape at = tile.view.locate(place);
    if (is_relative) at = {at[0] - tile.view.origin[0], at[1] - tile.view.origin[1]};
    const i64 bytes = at[1] * tile.buffer.element_size;
    return static_cast<int>(bytes / tile.buffer.slab_bytes * tile.buffer.slab_stride() +
                            at[0] * tile.buffer.slab_bytes + bytes % tile.buffer.slab_bytes);
  };
  for (const int side : {0, 1}) {
    const ir::Value operand = op.operands[matmul.operand_on(side)];
    if (shared.find(operand) == nullptr) continue;
    tiles[side] = shared_tile(operand);
    bases[side] = tiles[side]->address;
    for (int group = 1; group < span_of(groups); ++group) {
      const int offset = offset_in(side, position_of(groups, group, rank), 0, true);
      const bool is_even = offset == group * offset_in(side, position_of(groups, 1, rank), 0, true);
      bases[side] =
          is_even ? tiles[side]->address + warp / instruction.warps * (offset / group)
                  : build.select(equal(warp / instruction.warps, group), tiles[side]->address + offset, bases[side]);
    }
    thread::Op use = build.op(Code::use_shared);
    use.access = {tiles[side]->access.buffer, -1, next_group()};
    if (use.access.buffer >= 0) build.add(std::move(use));
  }
  const ir::Value first = op.operands[matmul.operand_on(0)];
  std::vector<Exprs> fragments;
  for (int k = 0; !tiles[0] && k < depth; k += instruction.depth) {
    for (const Shape& start : starts)
      fragments.push_back(build.pinned(fragment_at(build, matmul, 0, layout(first), get(first), start, k)));
  }

  // Zeros would cost an instruction each, so the first step overwrites. What may be in flight must not be touched.
  Exprs sums = get(op.operands[2]);
  const bool starts_at_zero = std::ranges::all_of(sums, [](Expr sum) { return sum.is(0); });
  const ir::Op* source = uses.definition(op.operands[2]);
  const bool is_in_flight = source != nullptr ? is_mma(*source) && note_of(*source)->matmul.is_asynchronous()
                                              : contains(uses.users(op.result()), uses.owner(op.result()));
  if (starts_at_zero) {
    for (Expr& sum : sums) sum = build.add(build.op(Code::undefined), sum.dtype());
  } else if (!is_in_flight) {
    sums = build.pinned(sums);
  }
  build.add(Code::group_fence);
  auto fragment = fragments.begin();
  for (int k = 0; k < depth; k += instruction.depth) {
    for (int block = 0; block < count_of(starts); ++block) {
      const Exprs a = tiles[0] ? Exprs{bases[0]} : *fragment++;
      for (int done = 0; done < share; done += instruction.max_columns) {
        const int columns = std::min(share - done, instruction.max_columns),
                  count = columns / instruction.columns * each;
        const auto own = sums.begin() + block * block_registers + done / instruction.columns * each;
        Exprs operands{build.truth(k > 0 || !starts_at_zero)};
        operands.insert(operands.end(), a.begin(), a.end());
        operands.push_back(bases[1]);
        operands.insert(operands.end(), own, own + count);
        thread::Op mma = build.op(Code::group_mma, operands);
        mma.matrix = &instruction;
        mma.count = columns;
        mma.may_read_garbage = matmul.accumulator.overhangs(type(op.result()).shape);
        mma.dtype = type(first).dtype;
        mma.other_dtype = type(op.operands[matmul.operand_on(1)]).dtype;
        Shape place = starts[block];
        place[column] += done;
        for (const int side : {0, 1}) {
          if (!tiles[side]) continue;
          const Buffer& buffer = tiles[side]->buffer;
          const bool is_transposed =
              tiles[side]->view.runs_along(Matmul::outer_axis(matmul.operand_on(side), rank), View::columns);
          mma.descriptors[side] = {buffer.swizzle_bytes, buffer.slab_stride(), is_transposed,
                                   offset_in(side, place, k, false)};
        }
        std::ranges::copy(build.add(std::move(mma), std::vector(count, own->dtype())), own);
      }
    }
  }
  build.add(Code::group_commit);
  bind(op.result(), std::move(sums));
}

void Lowering::lower_await(const ir::Op& op) {
  build.add(Code::group_wait, {}, note_of(op)->count);
  for (std::size_t index = 0; index < op.operands.size(); ++index) {
    if (index < op.results.size()) {
      const ir::Value result = op.results[index];
      Exprs sums = build.pinned(get(op.operands[index]));
      // ptxas serialises all matmuls if only part of an accumulator leaves a branch. An addition is a copy that it
      // keeps.
      const bool leaves_branch =
          std::ranges::any_of(uses.users(result), [](const ir::Op* user) { return user->code == OpCode::branch; });
      if (leaves_branch && layout(result).overhangs(type(result).shape) && type(result).dtype == DType::f32) {
        for (Expr& sum : sums) sum = sum + sum.like(0);
      }
      bind(result, std::move(sums));
      continue;
    }
    thread::Op use = build.op(Code::use_shared);
    use.access = {shared_tile(op.operands[index]).access.buffer, -1, next_group()};
    use.index = 1;
    build.add(std::move(use));
  }
}

}  // namespace tegula::detail::gpu
