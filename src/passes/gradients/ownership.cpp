#include "passes/gradients/ownership.hpp"

#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

i128 magnitude(i128 number) { return std::max(number, -number); }

/// `is_taken` marks the axes of the grid that other axes of the target follow.
Window find_window(const Survey& survey, const std::vector<const Site*>& sites, int axis, i64 extent,
                   const std::array<bool, max_rank>& is_taken) {
  std::vector<Estimate> estimates;
  for (const Site* site : sites) estimates.push_back(survey.estimate(site->start[axis], site->shape));
  const Window all{-1, 0, 0, extent};
  Window window = all;
  for (int grid_axis = 0; grid_axis < max_rank; ++grid_axis) {
    const i128 stride = estimates[0].strides[grid_axis];
    if (!is_taken[grid_axis] && survey.sweep.grid[grid_axis] > 1 && magnitude(stride) > magnitude(window.stride))
      window.grid_axis = grid_axis, window.stride = static_cast<i64>(stride);
  }
  if (window.grid_axis < 0) return all;
  std::array<i128, max_rank> strides{};
  strides[window.grid_axis] = window.stride;
  i128 first = INT64_MAX, end = INT64_MIN;
  for (int index = 0; index < count_of(sites); ++index) {
    const Interval rest = survey.rest_from(estimates[index], strides);
    first = std::min(first, rest.low), end = std::max(end, rest.high + sites[index]->length(axis));
  }
  if (first >= 0 && end <= window.stride) first = 0;
  if (end - first <= window.stride) end = first + window.stride;
  if (end - first != window.stride && end - first >= extent) return all;
  window.first = static_cast<i64>(first), window.extent = static_cast<i64>(end - first);
  return window;
}

/// How many elements of its program's pieces a tile surely reaches, over all the iterations of its loops.
i128 count_reached(const Survey& survey, const Site& site, const std::vector<Window>& windows, const Shape& shape) {
  std::vector<std::vector<std::pair<i128, u64>>> moves(windows.size());  // by axis: each loop's stride and count
  std::vector<Linear> fixed;
  for (int axis = 0; axis < shape.rank(); ++axis) fixed.push_back(site.start[axis] - windows[axis].origin());
  const std::vector<Linear> starts = fixed;
  for (const auto& [loop, region] : site.nest) {
    const u64 count = loop->code == OpCode::loop ? survey.iterations(*loop).value_or(0) : 0;
    if (count == 0) return 0;
    const Value index = loop->regions[0].arguments[0];
    const auto moved = std::ranges::find_if(fixed, [&](const Linear& start) { return start.factor_of(index) != 0; });
    if (moved == fixed.end()) continue;
    const i128 stride = magnitude(moved->factor_of(index) * survey.exact(loop->operands[2]).value());
    moves[moved - fixed.begin()].emplace_back(stride, count);
    *moved = moved->with(index, {});
  }
  i128 elements = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (const Interval rest = survey.range_of(fixed[axis]); rest.low != rest.high) return 0;
    i128 length = site.shape[axis];
    std::ranges::sort(moves[axis]);
    for (const auto& [stride, count] : moves[axis]) {
      if (stride != length || length > max_tensor_size) return 0;
      length *= count;
    }
    const i128 first = survey.range_of(starts[axis]).low, end = std::min(windows[axis].extent, shape[axis]);
    elements *= std::clamp<i128>(first + length, 0, end) - std::clamp<i128>(first, 0, end);
  }
  return elements;
}

}  // namespace

Linear Window::origin() const {
  return grid_axis < 0 ? Linear() : Linear::of(padding::position_in_grid(grid_axis)) * stride + Linear::number(first);
}

Ownership::Ownership(const Survey& survey, const std::vector<Target>& targets, int target)
    : sites(survey.sites_of(target)) {
  if (sites.empty()) return;
  const Shape &shape = targets[target].type.shape, &grid = survey.sweep.grid;
  std::array<bool, max_rank> is_taken{};
  bool are_pieces = true, make_up_target = true;
  i128 piece_size = 1;
  std::vector<i64> extents;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Window& window = windows.emplace_back(find_window(survey, sites, axis, shape[axis], is_taken));
    const i64 count = window.grid_axis < 0 ? 1 : grid[window.grid_axis];
    if (window.grid_axis >= 0) is_taken[window.grid_axis] = true;
    const i128 end = i128{count} * window.extent;
    are_pieces =
        are_pieces && window.is_piece() && window.first >= 0 && window.first + end - window.extent < shape[axis];
    make_up_target = make_up_target && window.is_piece() && window.first == 0 && end >= shape[axis];
    piece_size *= std::min(window.extent, shape[axis]);
    extents.push_back(static_cast<i64>(std::min<i128>(end, max_tensor_size)));
  }
  i64 copies = 1;
  for (int axis = 0; axis < max_rank; ++axis) {
    if (grid[axis] > 1 && !is_taken[axis]) shared_axes.push_back(axis), copies *= grid[axis];
  }

  i128 reached = 0;
  for (const Site* site : sites) {
    const bool may_meet = copies > 1 || (!site->is_tile() && !repeating_axes(survey, *site).empty());
    if (may_meet && std::ranges::any_of(site->start, [&](const Linear& own) { return survey.depends_on_data(own); }))
      needs_atomics = site;
    has_gathers = has_gathers || !site->is_tile();
    if (!site->is_tile()) continue;
    reached += count_reached(survey, *site, windows, shape);
    for (const Site* other : sites)
      are_tiles_apart = are_tiles_apart && !(other <= site && other->is_tile() && survey.may_overlap(*site, *other));
  }
  do_tiles_cover = are_tiles_apart && make_up_target && reached == piece_size;
  is_direct = are_pieces && copies == 1 && (writes_once() || targets[target].type.dtype == targets[target].sum_type);
  if (copies > 1) extents.insert(extents.begin(), copies);
  if (count_of(extents) > max_rank && needs_atomics == nullptr) {
    refuse(survey.function, sites[0]->op->where,
           "programs share " + targets[target].name +
               ", whose partial sums would need a seventh axis; join two of its axes");
  }
  if (!is_direct && needs_atomics == nullptr) partials = extents;
}

std::vector<int> repeating_axes(const Survey& survey, const Site& gather) {
  std::vector<int> open, repeating;
  for (int axis = 0; axis < gather.shape.rank(); ++axis) {
    if (gather.shape[axis] > 1) open.push_back(axis);
  }
  // An index that varies along only one of the open axes tells where on it an element lies.
  const auto is_told = [&](int axis) {
    return std::ranges::any_of(gather.start, [&](const Linear& index) {
      const auto varies_along = [&](int own) { return index.factor_of(padding::coordinate(own)) != 0; };
      return varies_along(axis) && std::ranges::count_if(open, varies_along) == 1 &&
             std::ranges::none_of(index.terms, [&](const auto& term) {
               return term.first >= 0 && !survey.function.type(term.first).is_scalar();
             });
    });
  };
  while (!open.empty()) {
    auto next = std::ranges::find_if(open, is_told);
    if (next == open.end()) {
      next = std::ranges::min_element(open, {}, [&](int axis) { return gather.shape[axis]; });
      repeating.push_back(*next);
    }
    open.erase(next);
  }
  return repeating;
}

}  // namespace tegula::detail::passes::gradients
