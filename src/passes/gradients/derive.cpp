// Every step from a forward kernel to the plan of its backward pass, in order.
#include "passes/gradients/derive.hpp"

#include <bit>

#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "passes/gradients/sweep.hpp"
#include "passes/liveness.hpp"
#include "passes/pipeline.hpp"
#include "passes/place_checks.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes::gradients {
namespace {

ir::Function refuse_if_unsafe(ir::Function function) {
  if (const auto unsafe = ir::first_unsafe(function))
    refuse(function, *unsafe, "it uses tg::unsafe here, and nothing says what that reads or writes; use a safe kernel");
  return function;
}

/// As `settle_checks`, but nothing is hoisted, so that loops keep their own bounds.
ir::Function with_checks_placed(ir::Function function) {
  place_checks(function);
  remove_dead_code(function);
  return function;
}

std::uint32_t find_steering_scalars(const ir::Function& function) {
  std::vector<Value> indices;
  ir::walk(function.body, [&](const Op& op) {
    std::span<const Value> own;
    if (ir::is_tile_access(op.code)) own = ir::access_indices(op);
    if (ir::is_indexed_access(op.code)) own = ir::indexed_operands(function, op).indices;
    if (op.code == OpCode::loop) own = std::span(op.operands).first(ir::loop_bound_count);
    indices.insert(indices.end(), own.begin(), own.end());
  });
  std::uint32_t scalars = scalars_in(backward_slice(function, indices));
  for (int parameter = 0; parameter < count_of(function.parameters); ++parameter) {
    if (ir::is_float(function.parameters[parameter].dtype)) scalars &= ~(1U << parameter);
  }
  return scalars;
}

Derivation start_derivation(const ir::Function& function, const Request& request) {
  Derivation derivation;
  derivation.multiprocessors = std::max(request.multiprocessors, 1);
  const auto shape_of = [&](int parameter) { return request.sizes.arguments[parameter].tensor.shape; };
  for (int parameter = count_of(function.parameters) - 1; parameter >= 0; --parameter) {
    const ir::Parameter& own = function.parameters[parameter];
    if (own.kind == ParameterKind::out) derivation.piece = own.piece;
    if (own.kind == ParameterKind::in || request.given[parameter])
      derivation.bytes += element_count(shape_of(parameter)) * size_of(own.dtype);
  }
  for (const auto& [parameters, dtype] : request.wanted) {
    const int first = std::countr_zero(parameters);
    const ir::Parameter& input = function.parameters[first];
    derivation.targets.push_back({{Source::Kind::wanted, count_of(derivation.targets)},
                                  {dtype, shape_of(first)},
                                  std::max(widened(dtype), widened(input.dtype)),
                                  ir::describe_parameter(input, first)});
    derivation.bytes += element_count(shape_of(first)) * size_of(dtype);
  }
  return derivation;
}

/// The part of the forward kernel that the given gradients pass through. Only checks that may fail are left open.
Sweep start_sweep(const ir::Function& forward, const Request& request) {
  Sweep sweep{forward, request.sizes.grid, {}, {}, request.sizes.known_scalars, true};
  for (const Argument& argument : request.sizes.arguments) {
    sweep.sources.push_back({Source::Kind::argument, count_of(sweep.sources)});
    sweep.arguments.push_back({{}, {}, argument.number});
    sweep.arguments.back().tensor.shape = argument.tensor.shape;
  }
  const std::vector<bool> may_fail = LaunchChecks(forward).remaining(request.sizes);
  for (int check = 0; check < count_of(may_fail); ++check)
    sweep.function.checks[check].place = may_fail[check] ? ir::CheckPlace::kernel : ir::CheckPlace::proved;
  const ir::Uses uses(forward);
  const auto is_read = [&](const Op* op) { return !op->results.empty() && !uses.users(op->result()).empty(); };
  keep_slice(sweep.function, [&](const Op& op) {
    return op.code == OpCode::extended ||
           (ir::writes_memory(op.code) &&
            (request.given[op.parameter] || std::ranges::any_of(uses.accesses(op.parameter), is_read)));
  });
  return sweep;
}

void review_recomputation(Derivation& derivation, ir::Function& function) {
  ir::walk(function.body, [&](Op& op) {
    if (op.piece_of >= 0) {
      refuse(function, op.where,
             "the backward pass needs what this reads from an output, but the launch overwrites that; take it as a "
             "tg::In, and write the results to another tensor");
    }
    if (op.code != OpCode::loop || std::exchange(op.text, {}) != replay_label) return;
    derivation.remark(op.where,
                      "the backward pass needs the values that this loop carries, so each iteration runs the earlier "
                      "ones again, in quadratic time; if it is long, give it a rule with tg::custom_vjp");
  });
}

void add_steps(Derivation& derivation, Sweep main, const Request& request) {
  expand_scans(main.function, request);
  cancel_shifts(main.function);
  locate_extremes(main.function);
  flatten_accesses(main);
  reverse(main, request);
  tidy(main);
  inline_short_loops(main);
  review_recomputation(derivation, main.function);
  merge_contributions(main, derivation.targets);

  std::vector<Sweep> later;
  for (int target = 0; target < count_of(request.wanted); ++target) {
    if (auto own = transpose_grid(derivation, main, target)) later.push_back(*std::move(own));
  }
  place_contributions(derivation, std::move(main));
  for (Sweep& sweep : later) place_contributions(derivation, std::move(sweep));
}

}  // namespace

Forward::Forward(ir::Function traced)
    : masks_(optimise(refuse_if_unsafe(std::move(traced)))),
      function_(with_checks_placed(masks_.unmasked())),
      steering_scalars_(find_steering_scalars(function_)) {
  if (const auto& masked = masks_.masked()) masked_ = with_checks_placed(*masked);
}

Plan Forward::derive(const Request& request) const {
  Derivation derivation = start_derivation(function_, request);
  if (element_count(request.sizes.grid) > 0) {
    // The gradient is that of the code that runs, masks and all. With the masks, it is right for any Scalars.
    const PaddingMasks::Need need = masks_.need_of(request.sizes);
    const ir::Function& forward = need.is_needed || need.scalars != 0 ? masked_.value() : function_;
    add_steps(derivation, start_sweep(forward, request), request);
  }
  Plan& plan = derivation.plan;
  for (int target = 0; target < count_of(request.wanted); ++target) {
    const auto is_it = [&](const Source& source) {
      return source.kind == Source::Kind::wanted && source.index == target;
    };
    if (std::ranges::none_of(plan.steps,
                             [&](const Plan::Step& step) { return std::ranges::any_of(step.sources, is_it); }))
      plan.zeroed.push_back(derivation.targets[target].source);
  }
  for (Plan::Step& step : plan.steps)
    step.function.name = function_.name + (step.is_like_forward ? "_backward" : "_partials");
  return std::move(plan);
}

}  // namespace tegula::detail::passes::gradients
