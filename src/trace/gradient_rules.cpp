// Traces what a kernel tells `vjp`. A trace for a launch has none of it.
#include "ir/derivatives.hpp"
#include "ir/op_table.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {
namespace {

Value with_mark(const Builder& build, ir::GradientMark::Kind kind, Value value) {
  Tracer& tracer = build.tracer();
  if (!tracer.is_for_gradients()) return value;
  return tracer.append(ir::marked(tracer.function(), kind, {value}, build.where()), build.type(value));
}

/// For the analysis of padding, it has the elements that `result` has, and nothing is known of the others.
Value stand_in_for_gradient(const Builder& build, Value result) {
  ir::Op position = build.op(OpCode::program_id);
  position.axis = 0;
  const Value unknown = build.cast(build.tracer().append(position, {DType::i64, {}}), build.type(result).dtype);
  return build.without_gradient(build.apply(OpCode::pow, {result, unknown}));
}

}  // namespace

Value Builder::without_gradient(Value value) const { return with_mark(*this, ir::GradientMark::Kind::stop, value); }

Variable stop_gradient(Variable value, SourceLocation where) {
  const Builder build("stop_gradient", where);
  return build.declare(build.without_gradient(build.read(value)));
}

Variable with_rule(std::span<const Variable> arguments, const std::function<Variable(const Variable*)>& function,
                   const std::function<std::vector<Variable>(Variable, const Variable*)>& rule, SourceLocation where) {
  using Kind = ir::GradientMark::Kind;
  const Builder build("custom_vjp", where);
  Tracer& tracer = build.tracer();
  std::vector<Value> given, passed;
  for (const Variable variable : arguments) {
    given.push_back(build.read(variable));
    passed.push_back(with_mark(build, Kind::argument, given.back()));
  }
  // The function may assign to its arguments, so the rule gets variables of its own.
  const auto as_variables = [&] {
    std::vector<Variable> variables;
    for (const Value value : passed) variables.push_back(build.declare(value));
    return variables;
  };
  const Value computed = build.read(function(as_variables().data()));
  if (!tracer.is_for_gradients()) return build.declare(computed);
  if (tracer.has_tape()) build.refuse("it cannot stand inside a rule, or inside value_and_derivative");

  const Value seed = stand_in_for_gradient(build, computed);
  std::vector<Value> gradients;
  const std::vector<ir::Op> tape = tracer.record_tape([&] {
    const Variable above = build.declare(seed);
    for (const Variable gradient : rule(above, as_variables().data())) gradients.push_back(build.read(gradient));
  });
  for (const ir::Op& op : tape) {
    if (ir::writes_memory(op.code)) fail_at(op.where, "custom_vjp: a rule may not write to a tensor; return a tile");
  }
  for (int index = 0; index < count_of(given); ++index) {
    const Shape wanted = build.type(given[index]).shape, found = build.type(gradients[index]).shape;
    if (found != wanted)
      build.refuse(
          text("the function's argument {} is {}, but the rule gives a gradient of {}", index + 1, wanted, found));
  }
  const Value result = build.without_gradient(computed);
  std::vector operands{computed, result, seed};
  for (const std::vector<Value>* list : {&given, &gradients, &gradients})
    operands.insert(operands.end(), list->begin(), list->end());
  tracer.append(ir::marked(tracer.function(), Kind::rule, std::move(operands), where));
  return build.declare(result);
}

}  // namespace tegula::detail::trace
