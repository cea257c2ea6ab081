#include "passes/gradients/survey.hpp"

#include <unordered_set>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::passes::gradients {
namespace {

std::vector<Value> values_in(const Linear& form) {
  std::vector<Value> values;
  for (const auto& term : form.terms) {
    if (term.first >= 0) values.push_back(term.first);
  }
  return values;
}

void add_scaled(Interval& sum, const Interval& term, i128 factor) {
  sum.low += factor * (factor > 0 ? term.low : term.high);
  sum.high += factor * (factor > 0 ? term.high : term.low);
}

void drop_contributions(std::vector<Op>& ops) {
  std::erase_if(ops, [](const Op& op) { return ir::writes_memory(op.code); });
  for (Op& op : ops) {
    for (ir::Region& region : op.regions) drop_contributions(region.ops);
  }
}

}  // namespace

Survey::Survey(const Sweep& surveyed) : sweep(surveyed) {
  std::vector<Site::Enclosure> nest;
  scan(function.body, nest, true);
}

void Survey::scan(const ir::Region& region, std::vector<Site::Enclosure>& nest, bool may_run) {
  for (const Op& op : region.ops) {
    places_.emplace(&op, Place{count_of(places_), nest.empty() ? nullptr : nest.back().op});
    for (int inner = 0; inner < count_of(op.regions); ++inner) {
      const bool is_empty = op.code == OpCode::loop && range_of(Linear::of(op.regions[0].arguments[0])).is_empty();
      nest.push_back({&op, inner});
      scan(op.regions[inner], nest, may_run && !is_empty);
      nest.pop_back();
    }
    if (!may_run || !ir::writes_memory(op.code)) continue;
    const bool is_tile = op.code == OpCode::store;
    const Value value = is_tile ? op.operands.front() : op.operands.back();
    site_numbers_[&op] = count_of(sites);
    Site& site = sites.emplace_back(Site{&op, nest, value, function.type(value).shape, {}});
    for (const Value index : std::span(op.operands).subspan(1, op.operands.size() - (is_tile ? 1 : 2)))
      site.start.push_back(form_of(index));
  }
}

std::vector<const Site*> Survey::sites_of(int target) const {
  std::vector<const Site*> found;
  for (const Site& site : sites) {
    if (site.op->parameter == target) found.push_back(&site);
  }
  return found;
}

const Site* Survey::site_of(const Op& op) const {
  const auto found = site_numbers_.find(&op);
  return found != site_numbers_.end() ? &sites[found->second] : nullptr;
}

std::optional<i64> Survey::exact(Value value) const {
  const auto [low, high] = range_of(Linear::of(value));
  return low == high ? std::optional(static_cast<i64>(low)) : std::nullopt;
}

std::optional<u64> Survey::iterations(const Op& loop) const {
  const auto begin = exact(loop.operands[0]), end = exact(loop.operands[1]), step = exact(loop.operands[2]);
  if (!begin || !end || !step || loop.is_while) return std::nullopt;
  return ir::trip_count(*begin, *end, *step);
}

Estimate Survey::estimate(const Linear& form, const Shape& shape, int depth) const {
  Estimate sum{{}, {form.constant, form.constant}};
  for (const auto& [symbol, factor] : form.terms) {
    Estimate term = symbol >= 0 ? estimate_symbol(symbol, depth) : Estimate{{}, range_of(Linear::of(symbol), shape)};
    for (int axis = 0; axis < max_rank; ++axis) {
      if (symbol == padding::position_in_grid(axis)) term.strides[axis] = 1, term.rest = {0, 0};
      sum.strides[axis] += factor * term.strides[axis];
    }
    add_scaled(sum.rest, term.rest, factor);
  }
  // Such large numbers may have wrapped.
  const auto [low, high] = rest_from(sum, {});
  const auto is_modest = [](i128 number) { return std::max(number, -number) <= 4 * i128{max_tensor_size}; };
  if (is_modest(low) && is_modest(high) && std::ranges::all_of(sum.strides, is_modest)) return sum;
  return {{}, {INT64_MIN, INT64_MAX}};
}

/// It sees through what forms cannot: a clamp, a division, and a loop whose bounds move with the program.
Estimate Survey::estimate_symbol(Value value, int depth) const {
  constexpr int max_depth = 8;
  const Estimate plain{{}, range_of(Linear::of(value))};
  const Op* op = uses.definition(value) != nullptr ? uses.definition(value) : uses.owner(value);
  const bool is_index = op->code == OpCode::loop && op->regions[0].arguments[0] == value;
  if (depth == max_depth || op->operands.empty() || !ir::is_integer(function.type(op->operands[0]).dtype)) return plain;
  const auto of = [&](int operand) {
    return estimate(form_of(op->operands[operand]), function.type(op->operands[operand]).shape, depth + 1);
  };
  const auto moves = [](const Estimate& own) { return own.strides != Estimate().strides; };
  const bool cannot_wrap = function.type(value).dtype == DType::i64;
  Estimate found;
  if (is_index && range_of(form_of(op->operands[2])).low > 0) {
    found = of(0);
    found.rest.high = rest_from(of(1), found.strides).high - 1;
  } else if (op->code == OpCode::minimum || op->code == OpCode::maximum) {
    Estimate other = of(1);
    found = of(0);
    if (!moves(found)) std::swap(found, other);
    const Interval rest = rest_from(other, found.strides);
    found.rest = interval_of(op->code, DType::i64, found.rest, rest).value();
  } else if (is_view(*op) || (op->code == OpCode::cast && cannot_wrap)) {
    found = of(0);
  } else if (op->code == OpCode::divide || op->code == OpCode::floor_divide) {
    const auto divisor = static_cast<i64>(uses.constant(op->operands[1]).value_or(0));
    found = of(0);
    if (divisor <= 0 || rest_from(found, {}).low < 0) return plain;
    for (i128& stride : found.strides) {
      if (stride % divisor != 0) return plain;
      stride /= divisor;
    }
    const auto floor = [&](i128 number) { return number / divisor - (number % divisor < 0 ? 1 : 0); };
    found.rest = {floor(found.rest.low), floor(found.rest.high)};
  }
  return moves(found) && !found.rest.is_empty() ? found : plain;
}

Interval Survey::rest_from(const Estimate& estimate, const std::array<i128, max_rank>& strides) const {
  Interval rest = estimate.rest;
  for (int axis = 0; axis < max_rank; ++axis)
    add_scaled(rest, {0, sweep.grid[axis] - 1}, estimate.strides[axis] - strides[axis]);
  return rest;
}

/// Along one axis: in different iterations of `loop`, or with none, in the same iteration of all that hold both.
bool Survey::are_apart(const Site& a, const Site& b, int axis, const Op* loop) const {
  const auto distance_without = [&](Value index) {
    Linear shared;
    Interval distance{0, 0};
    for (const int sign : {1, -1}) {
      Linear outer = (sign > 0 ? a : b).start[axis].with(index, {});
      for (const Value value : values_in(outer)) {
        if (loop == nullptr || !is_inside(value, *loop)) continue;
        add_scaled(distance, range_of(Linear::of(value)), sign * outer.factor_of(value));
        outer = outer.with(value, {});
      }
      shared = shared + outer * sign;
    }
    add_scaled(distance, range_of(shared), 1);
    return distance;
  };
  constexpr Value none = INT32_MAX;
  const Interval distance = distance_without(none);
  if (distance.low >= b.shape[axis] || distance.high <= -a.shape[axis]) return true;
  if (loop == nullptr) return false;
  const Value index = loop->regions[0].arguments[0];
  const i128 factor = a.start[axis].factor_of(index);
  const Interval step = range_of(form_of(loop->operands[2])), rest = distance_without(index);
  const i128 stride = std::max(factor, -factor) * std::clamp<i128>(std::max(step.low, -step.high), 1, INT32_MAX);
  return factor == b.start[axis].factor_of(index) && rest.low + stride >= b.shape[axis] &&
         rest.high - stride <= -a.shape[axis];
}

bool Survey::may_overlap(const Site& a, const Site& b) const {
  const auto may_meet = [&](const Op* loop) {
    for (int axis = 0; axis < count_of(a.start); ++axis) {
      if (are_apart(a, b, axis, loop)) return false;
    }
    return true;
  };
  for (std::size_t depth = 0; depth < std::min(a.nest.size(), b.nest.size()); ++depth) {
    const Op* common = a.nest[depth].op;
    if (common != b.nest[depth].op) break;
    if (a.nest[depth].region != b.nest[depth].region) return false;
    if (common->code != OpCode::loop) continue;
    const Interval index = range_of(Linear::of(common->regions[0].arguments[0]));
    if (index.low < index.high && may_meet(common)) return true;
  }
  return &a != &b && may_meet(nullptr);
}

bool Survey::is_inside(Value value, const Op& control) const {
  const Op* owner = uses.owner(value);
  while (owner != nullptr && owner != &control) owner = places_.at(owner).parent;
  return owner != nullptr;
}

bool Survey::is_inside(const Linear& form, const Op& control) const {
  return std::ranges::any_of(values_in(form), [&](Value value) { return is_inside(value, control); });
}

bool Survey::depends_on(std::vector<Value> values, const std::function<bool(const Op&)>& is_source) const {
  for (std::unordered_set<Value> seen; !values.empty();) {
    const Value value = values.back();
    values.pop_back();
    if (!seen.insert(value).second) continue;
    const bool is_argument = uses.definition(value) == nullptr;
    const Op& op = is_argument ? *uses.owner(value) : *uses.definition(value);
    if (op.code == OpCode::loop && op.regions[0].arguments[0] == value) {
      values.insert(values.end(), {op.operands[0], op.operands[2]});
      continue;
    }
    if (is_source(op)) return true;
    if (!ir::is_control(op.code)) {
      std::ranges::copy(inputs_of(op), std::back_inserter(values));
      continue;
    }
    const std::span list = is_argument ? std::span(op.regions[0].arguments).subspan(1) : std::span(op.results);
    const auto position = std::ranges::find(list, value) - list.begin();
    for (const ir::Region& region : op.regions) values.push_back(region.yields[position]);
    values.insert(values.end(), op.operands.begin(), op.operands.end() - (op.code == OpCode::loop ? list.size() : 0));
    if (op.code == OpCode::loop) values.push_back(op.operands[ir::loop_bound_count + position]);
    if (op.is_while) values.push_back(op.results[0]);
  }
  return false;
}

bool Survey::depends_on_position(const Linear& form, int axis) const {
  return form.factor_of(padding::position_in_grid(axis)) != 0 ||
         depends_on(values_in(form), [&](const Op& op) { return op.code == OpCode::program_id && op.axis == axis; });
}

bool Survey::depends_on_data(const Linear& form) const {
  return depends_on(values_in(form), [&](const Op& op) {
    return op.code == OpCode::argument ? (sweep.known_scalars >> op.parameter & 1) == 0
                                       : ir::info(op.code).family == ir::Family::memory;
  });
}

std::vector<Value> Survey::inputs_of(const Op& op) const {
  std::vector<Value> inputs = op.operands;
  const auto add = [&](const std::vector<Value>& values) {
    std::ranges::copy_if(values, std::back_inserter(inputs), [&](Value value) { return !is_inside(value, op); });
  };
  for (const ir::Region& region : op.regions) {
    add(region.yields);
    ir::walk(region, [&](const Op& inner) {
      add(inner.operands);
      for (const ir::Region& innermost : inner.regions) add(innermost.yields);
    });
  }
  return inputs;
}

std::optional<std::vector<const Op*>> Survey::recipe_for(std::vector<Value> values,
                                                         const std::function<bool(Value)>& is_available) const {
  std::map<int, const Op*> needed;
  while (!values.empty()) {
    const Value value = values.back();
    values.pop_back();
    if (is_available(value)) continue;
    const Op* op = uses.definition(value);
    if (op == nullptr) return std::nullopt;
    if (needed.emplace(order_of(*op), op).second) std::ranges::copy(inputs_of(*op), std::back_inserter(values));
  }
  std::vector<const Op*> recipe;
  for (const auto& entry : needed) recipe.push_back(entry.second);
  return recipe;
}

void follow_recipe(Writer& write, Copier& copier, const std::vector<const Op*>& recipe) {
  Writer copies(write.function, write.where);
  for (const Op* op : recipe) copier.copy(copies, *op);
  drop_contributions(copies.ops);
  std::ranges::move(copies.ops, std::back_inserter(write.ops));
}

}  // namespace tegula::detail::passes::gradients
