// A scan by doubling: in each round, every element is combined with the one a power of two before it.
#include "ir/op_table.hpp"
#include "passes/gradients/activity.hpp"
#include "passes/gradients/sweep.hpp"

namespace tegula::detail::passes::gradients {
namespace {

using Tiles = std::vector<Value>;

/// Applies the function of a reduce or scan to whole tiles.
Tiles combined(Writer& write, const Op& op, const Tiles& earlier, const Tiles& later) {
  if (op.regions.empty()) return {write.apply(op.combiner, {earlier[0], later[0]})};
  const ir::Region& function = op.regions[0];
  const Shape shape = write.type(later[0]).shape;
  Copier copies;
  for (int index = 0; index < count_of(later); ++index) {
    copies.map(function.arguments[index], earlier[index]);
    copies.map(function.arguments[count_of(later) + index], later[index]);
  }
  const auto as_tiles = [&](const Tiles& values) {
    Tiles tiles = copies(values);
    for (Value& tile : tiles) tile = write.broadcast(tile, shape);
    return tiles;
  };
  for (const Op& inner : function.ops) {
    Op copy = inner;
    copy.operands = as_tiles(inner.operands);
    copy.results = {};
    const ir::Type type{write.type(inner.result()).dtype, inner.operands.empty() ? Shape() : shape};
    copies.map(inner.result(), write.append(std::move(copy), type));
  }
  return as_tiles(function.yields);
}

Tiles scanned(Writer& write, const Op& op) {
  const std::span<const Value> given = ir::combined_tiles(op);
  Tiles tiles(given.begin(), given.end());
  const Shape shape = write.type(tiles[0]).shape;
  const Value position = write.positions(DType::i32, shape, op.axis);
  for (i64 distance = 1; distance < shape[op.axis]; distance *= 2) {
    const Value source = write.apply(OpCode::subtract, position, distance);
    Tiles earlier;
    for (const Value tile : tiles) earlier.push_back(write.take(tile, source, op.axis));
    const Tiles joined = combined(write, op, earlier, tiles);
    const Value is_done = write.broadcast(write.apply(OpCode::less, position, distance), shape);
    for (int index = 0; index < count_of(tiles); ++index)
      tiles[index] = write.apply(OpCode::select, {is_done, tiles[index], joined[index]});
  }
  return tiles;
}

}  // namespace

void expand_scans(ir::Function& function, const Request& request) {
  const Activity activity(function, request.inputs());
  std::vector<Value> replacements(function.types.size(), -1);
  function.body = edited(function, function.body, [&](Writer& write, const Op& op) {
    const bool lacks_rule = (op.code == OpCode::scan && op.combiner == OpCode::multiply) ||
                            (!ir::is_control(op.code) && !op.regions.empty());
    const auto varies = [&](Value result) { return activity.varies_directly(result); };
    if (!lacks_rule || std::ranges::none_of(op.results, varies)) return false;
    const Tiles tiles = scanned(write, op);
    const i64 last = write.type(tiles[0]).shape[op.axis] - 1;
    for (int index = 0; index < count_of(tiles); ++index)
      replacements[op.results[index]] =
          op.code == OpCode::scan ? tiles[index] : write.slice(tiles[index], op.axis, last, 1);
    return true;
  });
  ir::replace_uses(function.body, replacements);
}

}  // namespace tegula::detail::passes::gradients
