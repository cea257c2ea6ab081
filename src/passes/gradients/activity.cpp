#include "passes/gradients/activity.hpp"

#include "ir/derivatives.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::passes::gradients {

Activity::Activity(const ir::Function& function, std::uint32_t inputs)
    : function_(function), values_(function.types.size()), tensors_(ir::max_parameters) {
  for (int parameter = 0; parameter < ir::max_parameters; ++parameter)
    tensors_[parameter] = (inputs >> parameter & 1) != 0 ? direct : 0;
  visit(function.body);
}

void Activity::widen(Ways& ways, Ways more) {
  changes_ += (more & ~ways) != 0 ? 1 : 0;
  ways |= more;
}

void Activity::visit(const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    if (ir::is_control(op.code)) {
      visit_control(op);
    } else if (ir::is_marked(op, ir::GradientMark::Kind::rule)) {
      const ir::Rule rule(op);
      for (const ir::Value argument : rule.arguments) widen(values_[rule.result], values_[argument]);
      widen(values_[rule.result], values_[rule.computed] & direct);
    } else {
      const Ways ways = of_operation(op);
      for (const ir::Value result : op.results)
        widen(values_[result], function_.type(result).dtype == DType::boolean ? 0 : ways);
      if (ir::writes_memory(op.code))
        widen(tensors_[op.parameter], values_[op.code == OpCode::store ? op.operands.front() : op.operands.back()]);
    }
  }
}

void Activity::visit_control(const ir::Op& op) {
  const bool is_loop = op.code == OpCode::loop;
  int before = 0;
  do {
    before = changes_;
    for (int position = 0; is_loop && position < count_of(op.results); ++position) {
      widen(values_[op.results[position]], values_[op.operands[ir::loop_bound_count + position]]);
      widen(values_[op.regions[0].arguments[1 + position]], values_[op.results[position]]);
    }
    for (const ir::Region& region : op.regions) {
      visit(region);
      for (int position = 0; position < count_of(op.results); ++position)
        widen(values_[op.results[position]], values_[region.yields[position]]);
    }
  } while (is_loop && changes_ != before);
}

Activity::Ways Activity::of_operation(const ir::Op& op) const {
  using enum OpCode;
  if (ir::is_marked(op, ir::GradientMark::Kind::stop)) return op.operands.size() > 1 ? values_[op.operands[1]] : 0;
  if (ir::is_marked(op, ir::GradientMark::Kind::argument)) return varies(op.operands[0]) ? through_rule : 0;
  if (ir::info(op.code).family == ir::Family::memory) return tensors_[op.parameter];
  if (op.code == take || op.code == extract) return values_[op.operands[0]];
  const auto is_float = [&](ir::Value value) { return ir::is_float(function_.type(value).dtype); };
  if (op.code == floor || op.code == ceil || op.code == rint ||
      (op.code == cast && is_float(op.operands[0]) && !is_float(op.result()))) {
    return 0;
  }
  Ways ways = 0;
  const auto take_in = [&](const std::vector<ir::Value>& values) {
    for (const ir::Value value : values) ways |= values_[value];
  };
  take_in(op.operands);
  for (const ir::Region& combiner : op.regions) {
    take_in(combiner.yields);
    for (const ir::Op& inner : combiner.ops) take_in(inner.operands);
  }
  return ways;
}

}  // namespace tegula::detail::passes::gradients
