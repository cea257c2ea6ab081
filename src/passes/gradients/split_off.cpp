#include "passes/gradients/split_off.hpp"

#include <set>

#include "ir/op_table.hpp"
#include "passes/liveness.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes::gradients {
namespace {

/// Where a tile has the extents of the forward kernel's piece, the temporary is laid out as that output is. It can then
/// be read in other tiles than it was written in.
std::optional<Shape> tile_on_grid(const Shape& shape, const Shape& piece, const Shape& grid) {
  std::vector<i64> rest, tile;
  std::ranges::copy_if(shape, std::back_inserter(rest), [](i64 extent) { return extent > 1; });
  for (int axis = 0; axis < max_rank; ++axis) {
    if (axis >= piece.rank() && std::all_of(grid.begin() + axis, grid.end(), [](i64 count) { return count == 1; }))
      break;
    const bool matches = axis < piece.rank() && !rest.empty() && rest[0] == piece[axis];
    tile.push_back(matches ? rest[0] : 1);
    if (matches) rest.erase(rest.begin());
  }
  tile.insert(tile.end(), rest.begin(), rest.end());
  return count_of(tile) <= max_rank ? std::optional<Shape>(tile) : std::nullopt;
}

}  // namespace

Split::Split(const Derivation& derivation, const Survey& main, int target)
    : sweep(main.sweep), main_(main), target_(target) {
  ir::Function& function = sweep.function;
  std::set<Value> needed;
  for (const Site* site : main.sites_of(target)) {
    if (site->nest.empty() || site->nest[0].op->code != OpCode::loop) continue;
    for (const Value value : needed_by(*site->nest[0].op)) needed.insert(beneath_views(main.uses, value));
  }
  Writer write(function, function.where);
  std::vector<Value> replacements(function.types.size(), -1);
  for (const Value value : needed) {
    const auto [dtype, shape] = write.type(value);
    const auto tile = tile_on_grid(shape, derivation.piece, sweep.grid);
    if (!tile || !is_costly(value)) continue;
    Argument argument;
    argument.tensor.shape = *tile;
    for (int axis = 0; axis < tile->rank(); ++axis) argument.tensor.shape[axis] *= sweep.grid[axis];
    const int parameter = sweep.add_parameter({ParameterKind::in, dtype, tile->rank(), {}}, argument, {});
    kept_.push_back({value, *tile, parameter});
    write.where = main.uses.definition(value)->where;
    replacements[value] = write.reshape(write.load(parameter, {dtype, *tile}, start_of(write, *tile)), shape);
  }
  ir::replace_uses(function.body, replacements);
  function.body.ops.insert(function.body.ops.begin(), write.ops.begin(), write.ops.end());
  keep_slice(function, [&](const Op& op) { return ir::writes_memory(op.code) && op.parameter == target; });
  sweep.reports_bad_indices = false;
}

/// The values that are the same in every iteration, and from which the loop's contributions are computed.
std::vector<Value> Split::needed_by(const Op& loop) const {
  const Slice slice = backward_slice(
      main_.function, [&](const Op& op) { return ir::writes_memory(op.code) && op.parameter == target_; });
  const ir::Region& body = loop.regions[0];
  std::set<Value> varying(body.arguments.begin(), body.arguments.end());
  const auto varies = [&](Value value) {
    return varying.contains(value) || (main_.is_inside(value, loop) && &main_.uses.region(value) != &body);
  };
  // An access or a check may be valid only if the loop runs, so it stays there.
  for (const Op& op : body.ops) {
    const ir::Family family = ir::info(op.code).family;
    if (family > ir::Family::tile || std::ranges::any_of(main_.inputs_of(op), varies))
      varying.insert(op.results.begin(), op.results.end());
  }
  std::vector<Value> needed;
  ir::walk(body, [&](const Op& op) {
    if (slice.has(op) && std::ranges::all_of(op.results, varies))
      std::ranges::copy_if(op.operands, std::back_inserter(needed),
                           [&](Value value) { return slice.has(value) && !varies(value); });
  });
  return needed;
}

/// It is if it takes a loop or a reduction, or if a matmul could otherwise have read it straight from memory.
bool Split::is_costly(Value value) const {
  const auto combines = [](const Op& op) {
    return op.code == OpCode::loop || (op.code >= OpCode::reduce && op.code <= OpCode::mma_scaled);
  };
  if (main_.depends_on({value}, combines)) return true;
  const Slice factors = backward_slice(main_.function, [](const Op& op) { return op.code == OpCode::mma; });
  const auto is_load = [](const Op& op) { return op.code == OpCode::load; };
  return factors.has(value) && main_.function.type(value).shape.rank() >= 2 &&
         ir::is_float(main_.function.type(value).dtype) && !is_load(*main_.uses.definition(value)) &&
         main_.depends_on({value}, is_load);
}

std::vector<Value> Split::start_of(Writer& write, const Shape& tile) const {
  std::vector<Value> start;
  for (int axis = 0; axis < tile.rank(); ++axis)
    start.push_back(write.apply(OpCode::multiply, main_.sweep.position(write, axis), tile[axis]));
  return start;
}

Sweep Split::commit(Derivation& derivation, Sweep& main_sweep) {
  ir::Function& function = main_sweep.function;
  function.body = edited(function, main_.function.body,
                         [&](Writer&, const Op& op) { return ir::writes_memory(op.code) && op.parameter == target_; });
  Writer write(function, function.where);
  for (const auto& [value, tile, parameter] : kept_) {
    if (derivation.kept.emplace(value, count_of(derivation.targets)).second) {
      const ir::Type type{write.type(value).dtype, sweep.arguments[parameter].tensor.shape};
      derivation.targets.push_back({derivation.add_temporary(type), type, type.dtype});
      Copier copier;
      follow_recipe(write, copier,
                    main_.recipe_for({value}, [&](Value own) { return main_.uses.owner(own) == nullptr; }).value());
      write.where = main_.uses.definition(value)->where;
      const Value kept = write.reshape(copier(value), tile);
      write.contribute(derivation.kept.at(value), kept, start_of(write, tile));
    }
    sweep.sources[parameter] = derivation.targets[derivation.kept.at(value)].source;
  }
  std::ranges::move(write.ops, std::back_inserter(function.body.ops));
  return std::move(sweep);
}

}  // namespace tegula::detail::passes::gradients
