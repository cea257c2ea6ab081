#include "gpu/passes/layout_inference.hpp"

#include "gpu/block/constant_positions.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

using ir::Op;
using ir::Value;

/// Past this depth, computing a chain once is likelier to pay than computing it for each user.
constexpr int max_flexible_depth = 16;
/// Only an axis this short is worth restoring to the threads that a reduction or an extract took it from.
constexpr i64 max_restored_extent = 4;

/// For the same tile, cut down or lengthened.
Layout resized(Layout layout, const Shape& from, const Shape& to, bool uses_copies) {
  for (int axis = 0; axis < from.rank(); ++axis) {
    const auto extent = static_cast<int>(to[axis]);
    if (to[axis] < from[axis]) layout = layout.restricted(axis, extent);
    if (to[axis] > from[axis]) layout = layout.extended(axis, extent, uses_copies);
  }
  return layout;
}

}  // namespace

std::optional<Layout> operand_layout(const ir::Function& function, const Op& op, int operand, const Layout& result) {
  const Shape &from = function.type(op.operands[operand]).shape, &to = function.type(op.result()).shape;
  switch (op.code) {
    case OpCode::broadcast: return result.renamed(names_within(from.rank() > 0 ? from : filled_shape(to.rank(), 1)));
    case OpCode::permute: return result.renamed(op.order);
    case OpCode::extract:
    case OpCode::concatenate: return resized(result, to, from, false);
    default: return result.regrouped(to, from);
  }
}

LayoutInference::LayoutInference(const Kernel& kernel, const ir::Function& function, const ir::Uses& uses,
                                 const LayoutStyle& style)
    : kernel_(kernel),
      function_(function),
      uses_(uses),
      style_(style),
      shared_(function, kernel.buffers, kernel.pipelines),
      axes_(function, kernel.specialization),
      layouts_(function.types.size()),
      is_settled_(function.types.size(), true),
      is_loaded_(function.types.size()),
      depths_(function.types.size()),
      links_(function.types.size()) {
  const auto size = [&](Value value) { return element_count(function.type(value).shape); };
  std::vector<Value> values;
  std::vector<const Op*> matmuls, scans;
  std::vector<std::pair<Value, const Op*>> seeds;  // with the access that moves the value, if any
  ir::walk(function.body, [&](const Op& op) {
    values.insert(values.end(), op.results.begin(), op.results.end());
    for (const ir::Region& region : op.regions)
      values.insert(values.end(), region.arguments.begin(), region.arguments.end());
  });
  for (const Value value : values) largest_ = std::max(largest_, size(value));
  ir::walk(function.body, [&](const Op& op) {
    classify(op);
    tie(op);
    if (is_mma(op)) matmuls.push_back(&op);
    if (op.code == OpCode::scan || op.code == OpCode::sort) scans.push_back(&op);
    if (ir::info(op.code).family == ir::Family::memory)
      seeds.emplace_back(op.code == OpCode::scatter ? leading_operand(op) : ir::accessed_value(op), &op);
  });
  for (const auto& [value, access] : seeds) {
    if (is_flexible(value) && !access->results.empty()) layouts_[value] = suited_to(*access);
  }
  for (const Value value : values) {
    seeds.emplace_back(value, nullptr);
    is_settled_[value] = size(value) == 1 || is_flexible(value) || shared_.find(value) != nullptr;
    if (is_settled_[value] && layouts_[value] == Layout()) layouts_[value] = row_major(value);
  }

  // These spread together, so that one matmul's transpose cannot reach another's accumulator first.
  for (const Op* matmul : matmuls) {
    settle(matmul->result(), note_of(*matmul)->matmul.accumulator);
    // A loop that carries it may keep it in flight, and so cannot convert it.
    for (const Link& link : links_[matmul->result()]) {
      if (uses.defined_by(link.to, OpCode::loop) == uses.owner(matmul->result()) &&
          uses.owner(matmul->result()) != nullptr)
        settle(link.to, note_of(*matmul)->matmul.accumulator);
    }
  }
  spread();
  for (const Op* op : matmuls) {
    const Matmul& matmul = note_of(*op)->matmul;
    const Shape& shape = function.type(op->operands[0]).shape;
    for (const int side : {0, 1}) {
      const Value operand = op->operands[matmul.operand_on(side)];
      if (takes_registers(matmul, side) && !is_loaded_[operand])
        seed(operand, fragment_layout(matmul, side, shape.rank(), static_cast<int>(shape[-1])));
    }
  }
  for (const Op* scan : scans) seed(scan->code == OpCode::sort ? scan->operands[0] : scan->result(), of_scan(*scan));
  std::ranges::stable_sort(seeds, std::greater(), [&](const auto& entry) {
    const Op* access = entry.second;
    return std::pair(size(entry.first), access != nullptr ? axes_.of_access(*access).vector > 1 ? 2 : 1 : 0);
  });
  for (const auto& [value, access] : seeds) {
    if (!is_settled_[value]) seed(value, access != nullptr ? suited_to(*access) : in_blocks(value));
  }
}

void LayoutInference::classify(const Op& op) {
  const auto is_vector = [&](Value value) { return long_axes(function_.type(value).shape).rank() <= 1; };
  const bool loads = (op.code == OpCode::load || op.code == OpCode::gather) && !op.extension;
  for (int arm = 0; op.code == OpCode::branch && arm < 2; ++arm) {
    for (const Op& inner : op.regions[arm].ops) classify(inner);
  }
  for (int index = 0; index < count_of(op.results); ++index) {
    const Value result = op.results[index];
    const auto is_loaded = [&](Value value) { return is_loaded_[value]; };
    const bool passes_on = !is_mma(op) && op.code != OpCode::broadcast && op.code != OpCode::reduce;
    is_loaded_[result] = !is_vector(result) && (loads || (passes_on && std::ranges::any_of(op.operands, is_loaded)));
    if (op.code == OpCode::loop)
      is_loaded_[op.regions[0].arguments[1 + index]] = is_loaded_[result] = !is_vector(result);
    if (op.code == OpCode::branch)
      is_loaded_[result] = is_loaded(op.regions[0].yields[index]) || is_loaded(op.regions[1].yields[index]);
  }
  if (op.results.size() != 1 || !op.regions.empty() || shared_.find(op.result()) != nullptr) return;
  const Value result = op.result();
  const i64 elements = element_count(function_.type(result).shape);
  if (elements == 1) return;
  if (is(op, Note::Kind::read)) {
    depths_[result] = is_vector(result) ? 1 : max_flexible_depth;
    return;
  }
  const bool is_small_load = loads && op.parameter >= 0 && !function_.parameters[op.parameter].is_written() &&
                             is_vector(result) && elements * 4 < largest_;
  if (!is_small_load && op.code != OpCode::iota && op.code != OpCode::check_elements && !ir::is_elementwise(op.code) &&
      (op.code < OpCode::broadcast || op.code > OpCode::permute)) {
    return;
  }
  int depth = 0;
  for (const Value operand : op.operands) {
    if (!is_flexible(operand) && element_count(function_.type(operand).shape) > 1) return;
    depth = std::max(depth, depths_[operand]);
  }
  // A rearrangement of what is flexible costs nothing.
  if (ir::is_rearrangement(op.code) && depth < max_flexible_depth) --depth;
  if (depth < max_flexible_depth) depths_[result] = std::max(depth + 1, 1);
}

void LayoutInference::tie(const Op& op) {
  const auto shape = [&](Value value) -> const Shape& { return function_.type(value).shape; };
  const auto same = [&](Value a, Value b) { links_[a].push_back({b}), links_[b].push_back({a}); };
  if (ir::is_elementwise(op.code) || ir::is_indexed_access(op.code) || op.code == OpCode::check_elements ||
      op.code == OpCode::scan) {
    // Through a value that has a layout: a flexible one passes nothing on.
    const Value hub = op.results.empty() ? leading_operand(op) : op.result();
    for (const std::vector<Value>* values : {&op.operands, &op.results}) {
      for (const Value value : *values) {
        if (value != hub && shape(value) == shape(hub)) same(value, hub);
      }
    }
    return;
  }
  for (int i = 0; ir::is_control(op.code) && i < count_of(op.results); ++i) {
    for (const ir::Region& region : op.regions) same(region.yields[i], op.results[i]);
    if (op.code != OpCode::loop) continue;
    same(op.operands[ir::loop_bound_count + i], op.results[i]);
    same(op.regions[0].arguments[1 + i], op.results[i]);
  }
  if (ir::info(op.code).family != ir::Family::tile) return;
  if (is_mma(op)) return same(op.operands[2], op.result());
  // Their results pass through shared memory, and so can land in any layout.
  if (op.code == OpCode::sort || op.code == OpCode::bincount) return;
  if (op.code == OpCode::take) {
    same(op.operands[1], op.result());
    // In one layout, a fixed rearrangement may stay within each warp.
    if (shape(op.operands[0]) == shape(op.result()) && constant_positions(function_, uses_, op))
      same(op.operands[0], op.result());
    return;
  }
  for (std::size_t i = 0; op.code == OpCode::reduce && i < op.results.size(); ++i) {
    if (i > 0) same(op.operands[0], op.operands[i]), same(op.result(), op.results[i]);
    links_[op.operands[i]].push_back({op.results[i], &op});
  }
  for (int i = 0; op.code != OpCode::reduce && i < (op.code == OpCode::concatenate ? 2 : 1); ++i) {
    links_[op.result()].push_back({op.operands[i], &op, i});
    links_[op.operands[i]].push_back({op.result(), &op});
  }
}

std::optional<Layout> LayoutInference::follow(Value from, const Link& link, bool is_last_resort) const {
  const Layout& layout = layouts_[from];
  if (link.op == nullptr) return layout;
  const Op& op = *link.op;
  const Shape &source = function_.type(from).shape, &target = function_.type(link.to).shape;
  // The rest of an extract's operand may well have other users.
  if (link.operand >= 0)
    return op.code != OpCode::extract || is_last_resort ? operand_layout(function_, op, link.operand, layout)
                                                        : std::nullopt;
  const bool is_short = element_count(target) <= max_restored_extent * element_count(source);
  switch (op.code) {
    case OpCode::reduce:
      // Totals that pass through shared memory can land in any layout, so their users choose.
      if (layout.crosses_warps(op.axis, kernel_.target.warp_size) &&
          !(is_last_resort && source[op.axis] <= max_restored_extent))
        return std::nullopt;
      return layout.renamed(names_within(target));
    case OpCode::broadcast: {
      const Op* origin = uses_.definition(from);
      while (origin != nullptr && origin->code == OpCode::reshape) origin = uses_.definition(origin->operands[0]);
      const bool undoes_reduction = origin != nullptr && origin->code == OpCode::reduce && is_short;
      return is_last_resort && undoes_reduction ? std::optional(resized(layout, source, target, true)) : std::nullopt;
    }
    case OpCode::permute: return layout.renamed(inverse_permutation(op.order));
    case OpCode::extract: return resized(layout, source, target, true);
    case OpCode::concatenate: return is_short ? std::optional(resized(layout, source, target, true)) : std::nullopt;
    default: return layout.regrouped(source, target);
  }
}

void LayoutInference::settle(Value value, const Layout& layout) {
  if (is_settled_[value]) return;
  layouts_[value] = layout;
  is_settled_[value] = true;
  pending_.push_back(value);
}

void LayoutInference::spread() {
  while (!pending_.empty() || !last_resorts_.empty()) {
    const bool is_last_resort = pending_.empty();
    std::deque<Value>& queue = is_last_resort ? last_resorts_ : pending_;
    const Value from = queue.front();
    queue.pop_front();
    if (!is_last_resort) last_resorts_.push_back(from);
    for (const Link& link : links_[from]) {
      if (is_settled_[link.to]) continue;
      if (const auto layout = follow(from, link, is_last_resort)) settle(link.to, *layout);
    }
  }
}

Layout LayoutInference::blocked(const Shape& shape, int fast_axis, int vector) const {
  if (fast_axis < 0) return Layout::blocked(shape, fast_axis, 1, style_.threads);
  // A wide vector must not leave threads idle.
  const int share = next_power_of_two(static_cast<int>(divide_up(element_count(shape), style_.threads)));
  const int run = style_.has_long_runs ? share : std::min(vector, share);
  return Layout::blocked(shape, fast_axis, power_of_two_factor(shape[fast_axis], run), style_.threads);
}

Layout LayoutInference::row_major(Value value) const {
  const ir::Type& type = function_.type(value);
  const Shape axes = long_axes(type.shape);
  return blocked(type.shape, axes.rank() > 0 ? static_cast<int>(axes[-1]) : -1,
                 8 * widest_access_bytes / ir::packed_bits(type.dtype));
}

/// A tile that no access moves may be made of a row and a column, and a thread should hold a run of each.
Layout LayoutInference::in_blocks(Value value) const {
  Layout rows = row_major(value);
  const Shape axes = long_axes(function_.type(value).shape);
  if (axes.rank() < 2 || rows.overhangs(function_.type(value).shape)) return rows;
  Digits threads = rows.threads(), registers = rows.registers();
  const auto across = std::ranges::find(threads, axes[-2], &Digit::axis),
             down = std::ranges::find(registers, axes[-2], &Digit::axis);
  if (across != threads.end() && down != registers.end()) across->stride = down->count, down->stride = 1;
  return {threads, registers};
}

Layout LayoutInference::suited_to(const Op& access) const {
  const auto [axis, vector] = axes_.of_access(access);
  const Shape& shape = accessed_type(function_, access).shape;
  if (axis < 0) return row_major(access.code == OpCode::scatter ? access.operands.back() : ir::accessed_value(access));
  if (!is(access, Note::Kind::copy)) return blocked(shape, axis, vector);
  // One copy of 16 bytes beats several narrower ones, even if some threads have none to make.
  const int columns = std::min(static_cast<int>(shape[axis]), 128 / size_of(function_.type(access.result()).dtype));
  Shape slab = shape;
  slab[axis] = power_of_two_factor(shape[axis], next_power_of_two(columns));
  return Layout::blocked(slab, axis, vector, style_.threads).extended(axis, static_cast<int>(shape[axis]), true);
}

bool LayoutInference::takes_a_line_a_lane(const Op& op, const Layout& layout) const {
  constexpr int line_bytes = 128;
  if (op.code != OpCode::load || op.extension || uses_.owner(op.result()) != nullptr || layout.threads().empty())
    return false;
  const auto& [dtype, shape] = function_.type(op.result());
  const Digit& lanes = layout.threads()[0];
  return long_axes(shape).rank() == 1 && lanes.axis == axes_.of_access(op).axis &&
         lanes.count >= kernel_.target.warp_size && lanes.stride * size_of(dtype) >= line_bytes;
}

Layout LayoutInference::of_access(const Op& access) const {
  const Value value = access.code == OpCode::scatter ? leading_operand(access) : ir::accessed_value(access);
  if (is_flexible(value) || takes_a_line_a_lane(access, of(value))) return suited_to(access);
  const int axis = axes_.of_access(access).axis, fastest = of(value).fastest_axis();
  // Whatever one thread's registers hold, neighbouring threads may hold neighbours, as they do of a block's scales.
  const Digits& threads = of(value).threads();
  const auto first = std::ranges::find_if(threads, [](const Digit& digit) { return digit.axis != Digit::no_axis; });
  const bool is_side_by_side = first != threads.end() && first->axis == axis && first->stride == 1;
  // Memory is moved in sectors, so nothing is lost if a warp's lanes fill those.
  constexpr int sector_bytes = 32;
  const bool fills_sectors =
      std::ranges::any_of(part_of(threads, 1, kernel_.target.warp_size), [&](const Digit& digit) {
        return digit.axis == axis && digit.stride == 1 &&
               digit.count * size_of(function_.type(value).dtype) >= sector_bytes;
      });
  const bool scatters = axis >= 0 && fastest != axis && fastest != Digit::no_axis && !is_side_by_side && !fills_sectors;
  return scatters && ir::is_tile_access(access.code) ? suited_to(access) : of(value);
}

Value LayoutInference::leading_operand(const Op& op) const {
  const auto found = std::ranges::find_if(op.operands, [&](Value value) { return !is_flexible(value); });
  return found != op.operands.end() ? *found : op.operands[0];
}

Layout LayoutInference::of_scan(const Op& scan) const {
  const Shape& shape = function_.type(scan.operands[0]).shape;
  const i64 length = shape[scan.axis];
  if (length == 1) return of(scan.result()) != Layout() ? of(scan.result()) : row_major(scan.result());
  const i64 least = divide_up(length, power_of_two_factor(style_.threads, 1024));
  const i64 run = std::clamp(divide_up(element_count(shape), style_.threads), least, length);
  Layout unbroken = Layout::blocked(shape, scan.axis, static_cast<int>(run), style_.threads);
  // Runs longer than a vector would scatter a warp's accesses.
  const int vector = widest_access_bytes / size_of(function_.type(scan.result()).dtype);
  Digits threads = unbroken.threads(), registers = unbroken.registers();
  if (run % vector != 0 || run == length || threads[0].axis != scan.axis || scan.axis != long_axes(shape)[-1])
    return unbroken;
  threads[0].stride = registers[0].count = vector;
  registers.insert(registers.begin() + 1, {scan.axis, static_cast<int>(run) / vector, vector * threads[0].count});
  return {threads, registers};
}

double LayoutInference::cost() const {
  constexpr int shuffle = 4, through_memory = 12, barrier = 30;
  const int warp_size = kernel_.target.warp_size;
  double each = 0;
  ir::walk(function_.body, [&](const Op& op) {
    if (op.results.size() != 1 || is_flexible(op.result()) || op.operands.empty()) return;
    const Layout &from = of(op.operands[0]), &to = of(op.result());
    if (ir::is_elementwise(op.code)) each += to.register_count();
    if (op.code != OpCode::reduce && op.code != OpCode::extract) return;
    const Digits before = part_of(from.threads(), 1, warp_size), after = part_of(to.threads(), 1, warp_size);
    const auto copies = [](const Digits& digits) {
      int count = 1;
      for (const Digit& digit : digits) count *= digit.axis == Digit::no_axis ? digit.count : 1;
      return count;
    };
    each += from.register_count() +
            shuffle * to.register_count() *
                std::max(std::countr_zero<unsigned>(copies(after)) - std::countr_zero<unsigned>(copies(before)), 0);
    if (copies(to.threads()) / copies(after) > copies(from.threads()) / copies(before))
      each += through_memory * to.register_count() + barrier;
  });
  return each * style_.threads;
}

}  // namespace tegula::detail::gpu
