#include "gpu/block/editor.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::gpu {

void Editor::replace(ir::Value value, ir::Value by) {
  if (value >= count_of(replacements_)) replacements_.resize(function_.types.size(), -1);
  replacements_[value] = by;
}

void Editor::apply(ir::Region& region) {
  std::vector<ir::Op> ops;
  const auto take = [&](const Place& place) {
    if (auto found = writers_.extract(place)) std::ranges::move(found.mapped().ops, std::back_inserter(ops));
  };
  take({&region, Side::start});
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) apply(inner);
    const Place after{&op, Side::after};
    take({&op, Side::before});
    if (erased_.erase(&op) == 0) ops.push_back(std::move(op));
    take(after);
  }
  take({&region, Side::end});
  region.ops = std::move(ops);
}

void Editor::commit() {
  if (!writers_.empty() || !erased_.empty()) apply(function_.body);
  ir::replace_uses(function_.body, std::exchange(replacements_, {}));
}

ir::Value Cloner::operator()(ir::Value value) const {
  const auto found = mapped_.find(value);
  return found != mapped_.end() ? found->second : value;
}

ir::Op Cloner::clone(const ir::Op& op) {
  ir::Op copy = op;
  copy.results = {}, copy.regions = {};
  const bool is_control = ir::is_control(op.code), is_loop = op.code == OpCode::loop;
  const auto is_kept = [&](int position) { return !is_control || slice_.has(op.results[position]); };
  if (is_loop) copy.operands.resize(ir::loop_bound_count);
  for (int position = 0; is_loop && position < count_of(op.results); ++position) {
    if (is_kept(position)) copy.operands.push_back(op.operands[ir::loop_bound_count + position]);
  }
  for (ir::Value& operand : copy.operands) operand = (*this)(operand);
  for (const ir::Region& region : op.regions) {
    ir::Region& inner = copy.regions.emplace_back();
    for (int index = 0; index < count_of(region.arguments); ++index) {
      if (!is_loop || index == 0 || is_kept(index - 1)) inner.arguments.push_back(fresh(region.arguments[index]));
    }
    inner.ops = clone_all(region);
    for (int position = 0; position < count_of(region.yields); ++position) {
      if (is_kept(position)) inner.yields.push_back((*this)(region.yields[position]));
    }
  }
  for (int position = 0; position < count_of(op.results); ++position) {
    if (is_kept(position)) copy.results.push_back(fresh(op.results[position]));
  }
  return copy;
}

std::vector<ir::Op> Cloner::clone_all(const ir::Region& region) {
  std::vector<ir::Op> ops;
  for (const ir::Op& op : region.ops) {
    if (slice_.has(op)) ops.push_back(clone(op));
  }
  return ops;
}

std::vector<ir::Value> first_iterations(ir::Function& function, ir::OpWriter& write, const ir::Op& loop,
                                        const passes::Slice& slice, i64 distance) {
  ir::Op first = Cloner(function, slice).clone(loop);
  const ir::Value begin = loop.operands[0], length = write.apply(OpCode::subtract, {loop.operands[1], begin});
  const ir::Value runs = write.apply(OpCode::less, {begin, loop.operands[1]});
  const ir::Value end = write.apply(OpCode::add, {begin, write.apply(OpCode::minimum, length, distance)});
  first.operands[1] = write.apply(OpCode::select, {runs, end, begin});
  return write.ops.emplace_back(std::move(first)).results;
}

}  // namespace tegula::detail::gpu
