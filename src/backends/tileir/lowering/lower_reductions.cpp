// Reductions and scans.
#include "backends/tileir/lowering/lowering.hpp"
#include "ir/evaluate.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::tileir {
namespace {

/// Takes the earlier value of each tile, and then the later ones.
using Combine = std::function<Values(const Values&, const Values&)>;

/// Tile IR's own reduce or scan. A reduce drops the axis.
Values combine_natively(Code code, const Values& tiles, int axis, std::vector<u64> identities, const Combine& combine) {
  Builder& build = *tiles[0].builder;
  std::vector<Type> scalars, results;
  for (const Value& tile : tiles) {
    scalars.insert(scalars.end(), 2, {tile.element()});
    results.push_back(tile.type().with(code == Code::scan ? tile.shape() : without_axis(tile.shape(), axis)));
  }
  identities.insert(identities.begin(), axis);
  Instruction instruction{code, std::move(identities), ids_of(tiles)};
  instruction.blocks.push_back(build.block(scalars, Code::yield, [&](const Values& pairs) {
    std::array<Values, 2> sides;
    for (std::size_t at = 0; at < pairs.size(); ++at)
      sides.at(at % 2).push_back(pairs[at].with_sign(tiles[at / 2].is_signed));
    return combine(sides[0], sides[1]);
  }));
  return build.append(std::move(instruction), results);
}

/// Tile IR's scan needs an identity, takes one tile and does not promise the order of its function's operands. So a
/// user's function is applied to whole tiles. Each element has the total of its run and the part of that up to itself.
/// A stage joins neighbouring runs and deals the elements out, evens first, so that the last restores their order.
Values scan_by_stages(const Values& tiles, int axis, const Combine& combine) {
  Builder& build = *tiles[0].builder;
  const Shape shape = tiles[0].shape(), line = around(shape, axis);
  const std::size_t count = tiles.size();
  Values state;
  for (std::size_t index = 0; index < 2 * count; ++index) state.push_back(reshape(tiles[index % count], line));
  const Value stages = build.index(std::countr_zero(static_cast<u64>(line[1])));
  state = build.count(build.index(0), stages, 1, state, [&](const Values& carried) {
    std::array<Values, 2> parts, totals;
    for (std::size_t index = 0; index < 2 * count; ++index) {
      const std::array<Value, 2> sides = evens_and_odds(carried[1 + index]);
      for (const int side : {0, 1}) (index < count ? parts : totals).at(side).push_back(sides.at(side));
    }
    const Values later_parts = combine(totals[0], parts[1]), joined = combine(totals[0], totals[1]);
    const auto dealt = [&](Value evens, Value odds) {
      return concatenate(broadcast(evens, parts[0][0].shape()), broadcast(odds, parts[0][0].shape()), 1);
    };
    Values next;
    for (std::size_t index = 0; index < count; ++index) next.push_back(dealt(parts[0][index], later_parts[index]));
    for (const Value& total : joined) next.push_back(dealt(total, total));
    return next;
  });
  state.resize(count);
  for (Value& tile : state) tile = reshape(tile, shape);
  return state;
}

}  // namespace

Value greatest(Value tile) {
  const i64 count = element_count(tile.shape());
  if (count == 1) return reshape(tile, {}).as_unsigned();
  const auto greater = [](const Values& a, const Values& b) { return Values{maximum(a[0], b[0])}; };
  return combine_natively(Code::reduce, {reshape(tile, {count}).as_unsigned()}, 0, {0}, greater)[0].as_unsigned();
}

Value any(Value mask) { return is_unequal(greatest(resize(mask, Element::i32)), 0); }

void lower_combination(Lowering& lowering, const ir::Op& op) {
  Values tiles = lowering.get(ir::combined_tiles(op));
  const ir::Type& first = lowering.function.type(op.operands[0]);
  if (first.shape[op.axis] == 1) return lowering.bind(op.results, tiles);
  const Combine combine = [&](Values earlier, const Values& later) {
    if (op.regions.empty()) return Values{apply_binary(op.combiner, earlier[0], later[0])};
    earlier.insert(earlier.end(), later.begin(), later.end());
    lowering.bind(op.regions[0].arguments, earlier);
    lower_region(lowering, op.regions[0]);
    return lowering.get(op.regions[0].yields);
  };
  if (op.code == OpCode::scan && !op.regions.empty())
    return lowering.bind(op.results, scan_by_stages(tiles, op.axis, combine));

  std::vector<u64> identities;
  for (std::size_t index = 0; index < tiles.size(); ++index) {
    identities.push_back(op.regions.empty() ? ir::identity_of(op.combiner, first.dtype)
                                            : lowering.uses.constant(op.operands[tiles.size() + index]).value());
    if (op.code == OpCode::scan) continue;  // what overhangs comes last
    const Value identity = lowering.build.constant({tiles[index].element()}, identities.back());
    tiles[index] = select(lowering.own_elements(first.shape, op.axis), tiles[index], identity);
  }
  Values results =
      combine_natively(op.code == OpCode::scan ? Code::scan : Code::reduce, tiles, op.axis, identities, combine);
  for (Value& result : results) result = reshape(result, lowering.type(op.result()).shape);
  lowering.bind(op.results, results);
}

}  // namespace tegula::detail::tileir
