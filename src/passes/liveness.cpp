#include "passes/liveness.hpp"

#include <unordered_map>

#include "ir/op_table.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

class Slicer {
 public:
  explicit Slicer(const Function& function) : uses_(function) {
    slice_.values.resize(function.types.size());
    walk(function.body, [&](const Op& op) {
      for (const Region& region : op.regions) {
        for (const Op& inner : region.ops) parents_[&inner] = &op;
      }
    });
  }

  void add(const Op& root) {
    for (const Op* op = &root; op != nullptr && slice_.ops.insert(op).second; op = parents_[op]) {
      const std::span operands(op->operands);
      for (const Value value : op->code == OpCode::loop ? operands.first(loop_bound_count) : operands) need(value);
      if (op->is_while) need_carried(*op, 0);
      if (op->regions.empty() || is_control(op->code)) continue;
      for (const Value value : op->regions[0].yields) need(value);
    }
  }

  Slice finish() {
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      const Op* definition = uses_.definition(value);
      const Op& op = definition != nullptr ? *definition : *uses_.owner(value);
      add(op);
      if (!is_control(op.code)) continue;
      const std::vector<Value>& list = definition != nullptr ? op.results : op.regions[0].arguments;
      const auto position = std::find(list.begin(), list.end(), value) - list.begin() - (definition != nullptr ? 0 : 1);
      if (position >= 0) need_carried(op, static_cast<int>(position));
    }
    return std::move(slice_);
  }

  void need(Value value) {
    if (!slice_.values[value]) pending_.push_back(value);
    slice_.values[value] = true;
  }

 private:
  void need_carried(const Op& op, int position) {
    need(op.results[position]);
    for (const Region& region : op.regions) need(region.yields[position]);
    if (op.code == OpCode::loop) {
      need(op.operands[loop_bound_count + position]);
      need(op.regions[0].arguments[1 + position]);
    }
  }

  Uses uses_;
  std::unordered_map<const Op*, const Op*> parents_;
  Slice slice_;
  std::vector<Value> pending_;
};

void drop_carried(Op& op, int position) {
  op.results.erase(op.results.begin() + position);
  for (Region& region : op.regions) region.yields.erase(region.yields.begin() + position);
  if (op.code == OpCode::loop) {
    op.operands.erase(op.operands.begin() + loop_bound_count + position);
    op.regions[0].arguments.erase(op.regions[0].arguments.begin() + 1 + position);
  }
}

void keep_only(Region& region, const Slice& slice) {
  std::vector<Op> kept;
  for (Op& op : region.ops) {
    if (!slice.has(op)) continue;
    for (Region& inner : op.regions) keep_only(inner, slice);
    for (int position = count_of(op.results) - 1; position >= 0 && is_control(op.code); --position) {
      if (!slice.has(op.results[position])) drop_carried(op, position);
    }
    kept.push_back(std::move(op));
  }
  region.ops = std::move(kept);
}

}  // namespace

Slice backward_slice(const Function& function, const std::function<bool(const Op&)>& is_root) {
  Slicer slicer(function);
  walk(function.body, [&](const Op& op) {
    if (is_root(op)) slicer.add(op);
  });
  return slicer.finish();
}

Slice backward_slice(const Function& function, const std::vector<Value>& roots) {
  Slicer slicer(function);
  for (const Value root : roots) slicer.need(root);
  return slicer.finish();
}

std::uint32_t scalars_in(const Slice& slice) {
  std::uint32_t scalars = 0;
  for (const Op* op : slice.ops) {
    if (op->code == OpCode::argument) scalars |= 1U << op->parameter;
  }
  return scalars;
}

bool has_effect(const Function& function, const Op& op) {
  // A read through a pointer stays too, for the `check` device to judge and since it may acquire.
  const bool reads_unsafely = info(op.code).family == Family::memory && is_unsafe(op);
  return (op.extension && op.extension->has_effect()) || writes_memory(op.code) || reads_unsafely ||
         info(op.code).family == Family::statement || (op.check >= 0 && !function.checks[op.check].is_settled());
}

void remove_dead_code(Function& function) {
  keep_slice(function, [&](const Op& op) { return has_effect(function, op); });
}

void keep_slice(Function& function, const std::function<bool(const Op&)>& is_root) {
  keep_only(function.body, backward_slice(function, is_root));
}

}  // namespace tegula::detail::passes
