// Many programs contribute to each tile of a stencil's input, or of a matmul's operand. On a grid over those tiles, one
// program collects all that reaches its own, and needs no partial sums.
#include <bit>

#include "passes/gradients/ownership.hpp"
#include "passes/gradients/retile.hpp"
#include "passes/gradients/split_off.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

Linear start_of_tile(int grid_axis, i64 extent) {
  return grid_axis < 0 ? Linear() : Linear::of(padding::position_in_grid(grid_axis)) * extent;
}

/// Replaces each contribution by what `rewrite` writes, and gives the grid a new extent. If any gives false, it changes
/// nothing.
bool rewrite_sites(Sweep& sweep, const Survey& survey, int grid_axis, i64 count,
                   const std::function<bool(Writer&, const Site&)>& rewrite) {
  bool succeeds = true;
  ir::Region body = edited(sweep.function, survey.function.body, [&](Writer& write, const Op& op) {
    const Site* site = survey.site_of(op);
    if (site != nullptr) succeeds = succeeds && rewrite(write, *site);
    return site != nullptr;
  });
  if (!succeeds) return false;
  if (grid_axis >= 0) sweep.grid[grid_axis] = count;
  ir::walk(body, [&](Op& op) {
    if (op.code == OpCode::program_id && sweep.grid[op.axis] == 1) op.code = OpCode::constant, op.axis = -1;
  });
  sweep.function.body = std::move(body);
  tidy(sweep);
  return true;
}

/// How the tiles lie along an axis, if they are as long as the programs' step there and some are shifted.
std::optional<Retiling> find_shifts(const std::vector<const Site*>& sites, int axis, i64 extent) {
  Retiling found{-1, sites[0]->length(axis), sites[0]->length(axis)};
  for (int grid_axis = 0; grid_axis < max_rank; ++grid_axis) {
    if (sites[0]->start[axis].factor_of(padding::position_in_grid(grid_axis)) == found.extent)
      found.grid_axis = grid_axis;
  }
  const auto is_alike = [&](const Site* site) { return site->is_tile() && site->shape[axis] == found.extent; };
  const auto is_shifted = [&](const Site* site) {
    return site->start[axis] != start_of_tile(found.grid_axis, found.extent);
  };
  const bool has_tiles = found.grid_axis >= 0 || (found.extent >= extent && found.extent > 1);
  return has_tiles && std::ranges::all_of(sites, is_alike) && std::ranges::any_of(sites, is_shifted)
             ? std::optional(found)
             : std::nullopt;
}

/// With tiles of extent 1, the neighbour's own code can be run, whatever it is.
std::optional<Value> as_neighbour(Writer& write, const Survey& survey, Value value, int grid_axis, Value neighbour) {
  const auto recipe =
      survey.recipe_for({value}, [&](Value own) { return !survey.depends_on_position(Linear::of(own), grid_axis); });
  if (!recipe) return std::nullopt;
  Copier copier([&](Writer&, const Op& op) {
    const bool is_position = op.code == OpCode::program_id && op.axis == grid_axis;
    if (is_position) copier.map(op.result(), neighbour);
    return is_position;
  });
  follow_recipe(write, copier, *recipe);
  return copier(value);
}

/// Has each program compute what the shifted tiles contribute to its own tile, along one axis of the target.
bool undo_shifts(Sweep& sweep, int axis, i64 extent, Retiling retiling) {
  const Survey survey(sweep);
  const int grid_axis = retiling.grid_axis;
  const i64 count = grid_axis < 0 ? 1 : sweep.grid[grid_axis], new_count = divide_up(extent, retiling.extent);
  return rewrite_sites(sweep, survey, grid_axis, new_count, [&](Writer& write, const Site& site) {
    std::vector<Linear> start = site.start;
    retiling.shift = start[axis] - start_of_tile(grid_axis, retiling.extent);
    Retiler retiler(write, survey, retiling);
    start[axis] = retiling.shift;
    bool is_fixed = std::ranges::all_of(start, [&](const Linear& own) { return retiler.is_fixed(own); });
    for (const auto& [control, region] : site.nest) {
      for (const Value bound :
           std::span(control->operands).first(control->code == OpCode::loop ? ir::loop_bound_count : 1))
        is_fixed = is_fixed && retiler.is_fixed(Linear::of(bound));
    }
    if (!is_fixed) return false;
    start[axis] = start_of_tile(grid_axis, retiling.extent);
    const Value origin = write.evaluate(start[axis] - retiling.shift), end = sweep.size(write, count * retiling.extent);
    const auto neighbour = [&] {
      return write.apply(OpCode::maximum, write.apply(OpCode::minimum, {origin, write.apply(OpCode::subtract, end, 1)}),
                         0);
    };
    std::optional<Value> value = retiling.extent > 1 ? retiler.along(site.value, axis)
                                                     : as_neighbour(write, survey, site.value, grid_axis, neighbour());
    if (!value) return false;
    // No program of the forward kernel lay outside its grid.
    if (retiling.shift != Linear() || new_count > count)
      value = write.masked(write.is_within(origin, end, site.shape, axis), *value);
    write.contribute(site.op->parameter, *value, write.evaluate(start));
    return true;
  });
}

bool transpose_stencil(Sweep& sweep, const std::vector<Target>& targets, int target) {
  const Shape& shape = targets[target].type.shape;
  bool has_changed = false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Survey survey(sweep);
    const auto retiling = find_shifts(survey.sites_of(target), axis, shape[axis]);
    if (retiling && !undo_shifts(sweep, axis, shape[axis], *retiling)) return false;
    has_changed = has_changed || retiling;
  }
  return has_changed;
}

/// Makes the loop that holds all the contributions an axis of the grid. Its iterations must need nothing of each other.
std::optional<int> make_loop_parallel(Sweep& sweep) {
  const Survey survey(sweep);
  const Op& loop = *survey.sites[0].nest[0].op;
  const ir::Region& body = loop.regions[0];
  const auto axis = static_cast<int>(std::ranges::find(sweep.grid, 1) - sweep.grid.begin());
  const auto step = static_cast<i64>(survey.uses.constant(loop.operands[2]).value_or(0));
  const Interval index = survey.range_of(Linear::of(body.arguments[0]));
  if (axis == max_rank || !loop.results.empty() || step <= 0 || !survey.exact(loop.operands[0]) ||
      index.high - index.low >= max_tensor_size / element_count(sweep.grid)) {
    return std::nullopt;
  }
  sweep.grid[axis] = static_cast<i64>(index.high - index.low) / step + 1;
  sweep.function.body = edited(sweep.function, survey.function.body, [&](Writer& write, const Op& op) {
    if (&op != &loop) return false;
    write.apply(OpCode::add, {op.operands[0], write.apply(OpCode::multiply, sweep.position(write, axis), step)});
    write.ops.back().results = {body.arguments[0]};
    if (survey.exact(op.operands[1])) return write.ops.insert(write.ops.end(), body.ops.begin(), body.ops.end()), true;
    Op guard = write.op(OpCode::branch, {write.apply(OpCode::less, {body.arguments[0], op.operands[1]})});
    guard.regions = {{{}, body.ops, {}}, {}};
    return write.ops.push_back(std::move(guard)), true;
  });
  return axis;
}

/// The first matmul of the sum that `value` is, and the axis of its result that `axis` comes from.
std::pair<const Op*, std::optional<int>> find_matmul(const Survey& survey, Value value, std::optional<int> axis) {
  const Op* op = survey.uses.definition(value);
  for (; op != nullptr && (is_view(*op) || op->code == OpCode::add); op = survey.uses.definition(op->operands[0])) {
    if (axis && is_view(*op)) axis = axis_before(survey.function, *op, *axis);
  }
  return {op != nullptr && op->code == OpCode::mma && op->order.rank() > 0 ? op : nullptr, axis};
}

/// The forward kernel's tiles would give a narrow result and a deep step, which is slow. Its matmul's own three extents
/// were chosen for this type and device, so the derived matmul takes those where it can.
void retile_matmul(Sweep& sweep, int grid_axis, const Shape& shape) {
  const Survey survey(sweep);
  if (survey.sites.size() != 1 || !survey.sites[0].nest.empty() || !survey.sites[0].is_tile()) return;
  const Site& site = survey.sites[0];
  const auto moves = [&](const Linear& start) { return survey.depends_on_position(start, grid_axis); };
  const auto axis = static_cast<int>(std::ranges::find_if(site.start, moves) - site.start.begin());
  const bool is_inner = axis == shape.rank();
  if (std::ranges::count_if(site.start, moves) > 1 || (!is_inner && site.shape[axis] == 1)) return;
  const auto [mma, own] = find_matmul(survey, site.value, is_inner ? std::nullopt : std::optional(axis));
  if (mma == nullptr) return;
  const Shape& first = survey.function.type(mma->operands[0]).shape;
  Retiling retiling{grid_axis, is_inner ? first[-1] : site.shape[axis], mma->order[2]};
  i64 length = sweep.grid[grid_axis] * retiling.extent;
  if (is_inner) {
    if (length % retiling.new_extent != 0 || retiling.extent == 1) return;
  } else {
    const bool spans_target = site.start[axis] == start_of_tile(grid_axis, retiling.extent) && length >= shape[axis];
    if (!spans_target || own.value_or(-1) < first.rank() - 2) return;
    length = shape[axis];
    retiling.new_extent = std::min<i64>(mma->order[*own - (first.rank() - 2)], std::bit_ceil<u64>(length));
  }
  if (retiling.new_extent == 1) return;
  rewrite_sites(sweep, survey, grid_axis, divide_up(length, retiling.new_extent), [&](Writer& write, const Site&) {
    Retiler retiler(write, survey, retiling);
    const std::optional<Value> value = is_inner ? retiler.across(site.value) : retiler.along(site.value, axis);
    std::vector<Linear> start = site.start;
    if (!is_inner) start[axis] = start_of_tile(grid_axis, retiling.new_extent);
    if (value) write.contribute(site.op->parameter, *value, write.evaluate(start));
    return value.has_value();
  });
}

/// Bands then make a loop of the axis along which programs shared the target.
bool transpose_matmul(Sweep& sweep, const std::vector<Target>& targets, int target) {
  const std::optional<int> axis = make_loop_parallel(sweep);
  if (!axis) return false;
  lift_contributions(sweep, targets);
  const Survey survey(sweep);
  const Ownership ownership(survey, targets, target);
  if (contains(ownership.shared_axes, *axis) || !std::ranges::all_of(ownership.windows, &Window::is_piece))
    return false;
  for (int grid_axis = 0; grid_axis < max_rank; ++grid_axis) {
    if (sweep.grid[grid_axis] > 1) retile_matmul(sweep, grid_axis, targets[target].type.shape);
  }
  return true;
}

}  // namespace

std::optional<Sweep> transpose_grid(Derivation& derivation, Sweep& main, int target) {
  const std::vector<Target>& targets = derivation.targets;
  const Survey survey(main);
  const Ownership ownership(survey, targets, target);
  const std::vector<const Site*>& sites = ownership.sites;
  if (sites.empty() || (ownership.is_direct && ownership.writes_once())) return std::nullopt;

  const Op* loop = sites[0]->nest.empty() ? nullptr : sites[0]->nest[0].op;
  const auto is_in_matmul_loop = [&](const Site* site) {
    return !site->nest.empty() && site->nest[0].op == loop && loop->code == OpCode::loop &&
           survey.depends_on({site->value}, [&](const Op& op) {
             return op.code == OpCode::mma && survey.is_inside(op.result(), *loop);
           });
  };
  if (!ownership.shared_axes.empty() && ownership.needs_atomics == nullptr &&
      std::ranges::all_of(sites, is_in_matmul_loop)) {
    Split split(derivation, survey, target);
    if (transpose_matmul(split.sweep, targets, target)) return split.commit(derivation, main);
  }
  const Shape& shape = targets[target].type.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!find_shifts(sites, axis, shape[axis])) continue;
    Split split(derivation, survey, target);
    return transpose_stencil(split.sweep, targets, target) ? std::optional(split.commit(derivation, main))
                                                           : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace tegula::detail::passes::gradients
