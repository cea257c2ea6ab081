// Reductions and scans: within each thread, then across a warp's lanes by shuffles, then across warps through shared
// memory. Threads that hold copies of a result do the same operations in the same order, and so get the same bits.
#include "gpu/lower/lowering.hpp"
#include "ir/evaluate.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// For each register, an element of each of the tiles that are combined together.
using Tuples = std::vector<Exprs>;

template <class Make>
Exprs each(const Exprs& tuple, Make make) {
  Exprs made;
  for (const Expr element : tuple) made.push_back(make(element));
  return made;
}

Exprs choose(Expr condition, const Exprs& chosen, const Exprs& otherwise) {
  Exprs made;
  for (std::size_t which = 0; which < chosen.size(); ++which)
    made.push_back(condition.builder->select(condition, chosen[which], otherwise[which]));
  return made;
}

Exprs column_of(const Tuples& tuples, std::size_t which) {
  Exprs elements;
  for (const Exprs& tuple : tuples) elements.push_back(tuple[which]);
  return elements;
}

Tuples zipped(const std::vector<Exprs>& tiles) {
  Tuples tuples;
  for (std::size_t index = 0; index < tiles[0].size(); ++index) tuples.push_back(column_of(tiles, index));
  return tuples;
}

Tuples operands_of(const Lowering& lowering, const ir::Op& op) {
  std::vector<Exprs> tiles;
  for (const ir::Value tile : ir::combined_tiles(op)) tiles.push_back(lowering.get(tile));
  return zipped(tiles);
}

}  // namespace

Exprs Lowering::combine(const ir::Op& op, const Exprs& earlier, const Exprs& later) {
  if (op.regions.empty()) return {build.compute(op.combiner, {earlier[0], later[0]})};
  const ir::Region& region = op.regions[0];
  for (std::size_t which = 0; which < earlier.size(); ++which) {
    bind(region.arguments[which], {earlier[which]});
    bind(region.arguments[earlier.size() + which], {later[which]});
  }
  lower(region);
  build.where = op.where;
  Exprs results;
  for (const ir::Value value : region.yields) results.push_back(scalar(value));
  return results;
}

void Lowering::reduce_in_thread(const ir::Op& op, const Tuples& elements, const Exprs& identity, Tuples& totals) {
  const Layout& from = layout(op.operands[0]);
  const Shape& shape = type(op.operands[0]).shape;
  Shape reduced = shape;
  reduced[op.axis] = 1;
  const Layout kept = from.renamed(names_within(reduced));
  const ir::Op* product = uses.defined_by(op.operands[0], OpCode::multiply);
  const bool contracts = target.has_fma && product != nullptr && op.regions.empty() && op.combiner == OpCode::add &&
                         ir::is_float(elements[0][0].dtype()) && uses.users(op.operands[0]).size() == 1;
  for (int index = 0; index < count_of(elements); ++index) {
    Shape place = position_of(from.registers(), index, shape.rank());
    const Expr exists = thread_position(from, op.axis) < shape[op.axis] - std::exchange(place[op.axis], 0);
    Exprs& total = totals[kept.find(place).index];
    if (total.empty()) {
      total = choose(exists, elements[index], identity);
    } else if (contracts) {
      total = choose(
          exists,
          {build.compute(OpCode::fma, {get(product->operands[0])[index], get(product->operands[1])[index], total[0]})},
          total);
    } else if (!exists.is(0)) {
      total = choose(exists, combine(op, total, elements[index]), total);
    }
  }
}

void Lowering::lower_accumulate(const ir::Op& op) {
  Tuples totals = zipped({get(op.operands[1])});
  reduce_in_thread(op, zipped({get(op.operands[0])}), {}, totals);
  bind(op.result(), column_of(totals, 0));
}

void Lowering::lower_reduce(const ir::Op& op) {
  const Layout& from = layout(op.operands[0]);
  const Shape& reduced = type(op.result()).shape;
  const Layout kept = from.renamed(names_within(reduced));
  Exprs identity;
  for (std::size_t which = 0; which < op.results.size(); ++which) {
    const DType dtype = type(op.results[which]).dtype;
    identity.push_back(op.regions.empty() ? build.constant(dtype, ir::identity_of(op.combiner, dtype))
                                          : scalar(op.operands[op.results.size() + which]));
  }
  Tuples totals(kept.register_count());
  reduce_in_thread(op, operands_of(*this, op), identity, totals);

  // Where totals go on to shared memory, an exchange leaves each lane half of them. So n totals cost about n shuffles,
  // where butterflies would cost 5n.
  const bool crosses_warps = from.crosses_warps(op.axis, target.warp_size);
  const int lanes = std::min(target.warp_size, role.threads);
  const auto shuffled = [&](const Exprs& tuple, int bit) {
    return each(tuple, [&](Expr value) { return build.shuffle_xor(value, bit); });
  };
  const auto butterfly = [&](int bit) {
    const Expr is_upper = equal(lane & bit, bit);
    for (Exprs& total : totals) {
      // Nothing proves that the user's function commutes, so both lanes put the lower one's value first.
      const Exprs other = shuffled(total, bit);
      total = op.regions.empty() ? combine(op, total, other)
                                 : combine(op, choose(is_upper, other, total), choose(is_upper, total, other));
    }
  };
  Digits threads, registers = kept.registers();
  for (int bit = 1; bit < lanes; bit *= 2) {
    const Digit digit = part_of(from.threads(), bit, 2)[0];
    threads.push_back(digit.axis == op.axis ? Digit{Digit::no_axis, 2} : digit);
    if (digit.axis != op.axis) continue;
    if (crosses_warps && !registers.empty() && registers.back().count % 2 == 0) {
      const Expr is_upper = equal(lane & bit, bit);
      Digit& top = registers.back();
      top.count /= 2;
      threads.back() = {top.axis, 2, top.stride * top.count};
      if (top.count == 1) registers.pop_back();
      const std::size_t half = totals.size() / 2;
      for (std::size_t index = 0; index < half; ++index) {
        const Exprs &low = totals[index], &high = totals[half + index];
        totals[index] = combine(op, choose(is_upper, high, low), shuffled(choose(is_upper, low, high), bit));
      }
      totals.resize(half);
    } else {
      butterfly(bit);
    }
  }

  if (crosses_warps) {
    // Each warp's totals are one place along the axis, and the result's own threads combine those.
    int parts = 1;
    for (Digit digit : part_of(from.threads(), lanes, role.threads / lanes)) {
      if (digit.axis == op.axis) digit.stride = std::exchange(parts, parts * digit.count);
      threads.push_back(digit);
    }
    Shape partial = reduced;
    partial[op.axis] = parts;
    const Layout& wanted = layout(op.result());
    // A cluster has too many warps for each thread to combine them all, so lanes that would hold copies share them out.
    const bool is_shared_out = parts > lanes && part_of(wanted.threads(), 1, lanes) == Digits{{Digit::no_axis, lanes}};
    Digits readers = wanted.threads();
    if (is_shared_out) {
      readers = part_of(readers, lanes, role.threads / lanes);
      readers.insert(readers.begin(), {op.axis, lanes, 1});
    }
    const Layout gathered = Layout(readers, wanted.registers()).extended(op.axis, parts, false);
    std::vector<Exprs> tiles;
    for (std::size_t which = 0; which < op.results.size(); ++which)
      tiles.push_back(exchange({type(op.results[which]).dtype, partial}, Layout(threads, registers), gathered,
                               column_of(totals, which)));
    const Tuples all = zipped(tiles);
    totals.assign(all.begin(), all.begin() + wanted.register_count());
    for (std::size_t index = totals.size(); index < all.size(); ++index)
      totals[index % totals.size()] = combine(op, totals[index % totals.size()], all[index]);
    for (int bit = 1; is_shared_out && bit < lanes; bit *= 2) butterfly(bit);
  }
  for (std::size_t which = 0; which < op.results.size(); ++which) bind(op.results[which], column_of(totals, which));
}

/// Registers that overhang lie at the end of the axis, so their garbage reaches no element.
void Lowering::lower_scan(const ir::Op& op) {
  const Layout& own = layout(op.result());
  const int across = !own.threads().empty() && own.threads()[0].axis == op.axis ? own.threads()[0].count : 1;
  // A thread may hold several runs of a line. The first runs of all its threads come first.
  const int run = across > 1 ? own.threads()[0].stride : own.reach(op.axis),
            runs_in_line = own.reach(op.axis) / across / run;
  const int lanes = std::min(across, target.warp_size);
  Tuples tiles = operands_of(*this, op);
  for (int index = 0; index < count_of(tiles); ++index) {
    if (index % run > 0) tiles[index] = combine(op, tiles[index - 1], tiles[index]);
  }
  const auto prepend = [&](Expr applies, const Exprs& before, int first, int count) {
    for (int index = first; index < first + count; ++index)
      tiles[index] = choose(applies, combine(op, before, tiles[index]), tiles[index]);
  };
  // The last register of each run is scanned across threads; then the rest of the run takes what came before it.
  Tuples lasts;
  for (int first = 0; across > 1 && first < count_of(tiles); first += run) {
    const int last = first + run - 1;
    const auto from_below = [&](int distance) {
      return each(tiles[last], [&](Expr value) {
        return build.add(build.op(Code::shuffle, {value, (lane - distance) % target.warp_size}), value.dtype());
      });
    };
    for (int distance = 1; distance < lanes; distance *= 2)
      prepend(build.u32(distance) <= lane % lanes, from_below(distance), last, 1);
    if (run > 1) prepend(build.u32(0) < lane % lanes, from_below(1), first, run - 1);
    const Expr last_lane = lane | (lanes - 1);
    lasts.push_back(each(tiles[last], [&](Expr value) {
      return build.add(build.op(Code::shuffle, {value, last_lane}), value.dtype());
    }));
  }
  if (across > target.warp_size) {
    // Each warp's total goes to shared memory, as [run, line of threads, warp], and every thread reads its line's.
    const int warps = across / lanes, lines = role.threads / across, runs = count_of(lasts);
    const Shape shape{runs, lines, warps};
    const Layout written({{Digit::no_axis, lanes}, {2, warps, 1}, {1, lines, 1}}, {{0, runs, 1}});
    const Layout gathered({{Digit::no_axis, across}, {1, lines, 1}}, {{2, warps, 1}, {0, runs, 1}});
    std::vector<Exprs> totals;
    for (std::size_t which = 0; which < op.results.size(); ++which)
      totals.push_back(exchange({type(op.results[which]).dtype, shape}, written, gathered, column_of(lasts, which)));
    const Tuples all = zipped(totals);
    const Expr own_warp = thread % across / lanes;
    for (int which = 0; which < runs; ++which) {
      Exprs before = lasts[which] = all[which * warps];
      for (int other = 1; other < warps; ++other) {
        lasts[which] = combine(op, lasts[which], all[which * warps + other]);
        before = choose(build.u32(other) < own_warp, lasts[which], before);
      }
      prepend(build.u32(0) < own_warp, before, which * run, run);
    }
  }
  for (int which = 0; which < count_of(lasts); ++which) {
    if (which % runs_in_line == 0) continue;
    prepend(build.truth(true), lasts[which - 1], which * run, run);
    lasts[which] = combine(op, lasts[which - 1], lasts[which]);
  }
  for (std::size_t which = 0; which < op.results.size(); ++which) bind(op.results[which], column_of(tiles, which));
}

}  // namespace tegula::detail::gpu
