#include "trace/tracer.hpp"

#include <atomic>
#include <set>
#include <tegula/control_flow.hpp>
#include <utility>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "ir/type_rules.hpp"
#include "support/text.hpp"

namespace tegula::detail::trace {
namespace {

thread_local Tracer* active_tracer = nullptr;

u64 unique_number() {
  static std::atomic<u64> next{1};
  return next++;
}

[[noreturn]] void refuse_foreign_handle(SourceLocation where) {
  fail_at(where,
          "this tile or parameter belongs to another kernel, or to an earlier trace of this one; do not keep "
          "one in a static or global variable");
}

}  // namespace

Tracer::Tracer(ir::Function signature, Listener& listener, Mode mode, bool is_for_gradients)
    : function_(std::move(signature)),
      listener_(listener),
      mode_(mode),
      is_for_gradients_(is_for_gradients),
      id_(unique_number()),
      outer_(active_tracer) {
  scopes_.emplace_back().id = id_;
  active_tracer = this;
}

Tracer::~Tracer() { active_tracer = outer_; }

[[gnu::hot]] Tracer* Tracer::active() noexcept { return active_tracer; }

Tracer& Tracer::current(SourceLocation where) {
  if (active_tracer == nullptr) {
    fail_at(where, "a tile or kernel parameter is used outside its kernel; tiles exist only inside a kernel's lambda");
  }
  if (const auto& loop = active_tracer->abandoned_scope_) {
    fail_at(*loop,
            "the body of this loop or branch was left by break, return or a caught exception, which a "
            "trace cannot record; use tg::break_if, tg::continue_if or tg::return_if");
  }
  return *active_tracer;
}

ir::Function Tracer::finish() {
  current(function_.where);
  close_guards();
  if (scopes_.size() != 1) fail_at(scopes_.back().op.where, "this loop was never finished");
  listener_.note({.where = function_.where});
  function_.body = std::move(scopes_.back().region);
  ir::replace_uses(function_.body, replacements_);
  if (mode_ == Mode::record && !substitutes_.empty()) {
    const ir::Uses uses(function_);
    replacements_.assign(function_.types.size(), -1);
    for (const auto& [value, cheaper, companion] : substitutes_) {
      if (uses.users(companion).empty()) replacements_[value] = cheaper;
    }
    ir::replace_uses(function_.body, replacements_);
  }
  return std::move(function_);
}

const ir::Parameter& Tracer::parameter(Parameter handle, SourceLocation where) const {
  if (handle.trace != id_ || handle.index < 0 || handle.index >= count_of(function_.parameters))
    refuse_foreign_handle(where);
  return function_.parameters[handle.index];
}

void Tracer::append(ir::Op op) {
  // What a loop or branch carries depends on the regions that ran, so those are the events.
  if (!ir::is_control(op.code)) listener_.note(Event::of(op, function_));
  for (std::vector<ir::Op>& tape : tapes_) tape.push_back(op);
  if (mode_ == Mode::compare) return;
  if (++operation_count_ > ir::max_operations) {
    fail_at(op.where, "the kernel has more than {} operations; a host loop is unrolled, so use tg::range for long ones",
            ir::max_operations);
  }
  if (!op.extension) ir::check_types(function_, op);
  if (op.code == OpCode::constant && type(op.result()).dtype == DType::i64)
    constants_[op.result()] = static_cast<i64>(op.bits);
  scopes_.back().region.ops.push_back(std::move(op));
}

Value Tracer::append(ir::Op op, const ir::Type& result) {
  const Value value = function_.new_value(result);
  op.results = {value};
  append(std::move(op));
  return value;
}

int Tracer::add_check(SourceLocation where, std::string subject, ir::CheckKind kind) {
  function_.checks.push_back({where, std::move(subject), kind});
  return count_of(function_.checks) - 1;
}

Variable Tracer::declare(Value value, SourceLocation where) {
  variables_.push_back(
      {count_of(scopes_) - 1, scopes_.back().id, scopes_.back().host_depth, host_scope().declared++, value, where});
  return {id_, static_cast<std::uint32_t>(variables_.size() - 1)};
}

void Tracer::note_variable(Event::Kind kind, const VariableState& variable, SourceLocation where) {
  listener_.note(
      {.kind = kind, .bits = variable.ordinal, .details = static_cast<u64>(variable.host_depth), .where = where});
}

bool Tracer::is_alive(const VariableState& variable) const {
  return variable.depth < count_of(scopes_) && scopes_[variable.depth].id == variable.scope;
}

SourceLocation Tracer::origin(Variable variable) const {
  return variable.trace == id_ ? variables_.at(variable.index).where : function_.where;
}

Value Tracer::read(Variable variable, SourceLocation where) {
  if (variable.trace != id_) refuse_foreign_handle(where);
  const VariableState& state = variables_.at(variable.index);
  if (!is_alive(state)) {
    fail_at(where,
            "the value from {} is used after the loop or branch that made it; declare a tile before that and "
            "assign to it inside",
            describe(state.where));
  }
  note_variable(Event::Kind::read, state, where);
  return value_at(variable.index, count_of(scopes_) - 1);
}

Value Tracer::value_at(std::uint32_t variable, int depth) {
  return variables_[variable].depth == depth ? variables_[variable].value : shadow_at(variable, depth).value;
}

Tracer::Shadow& Tracer::shadow_at(std::uint32_t variable, int depth) {
  Shadow& shadow = scopes_[depth].shadows[variable];
  if (shadow.value < 0) {
    const Value outside = value_at(variable, depth - 1);
    shadow.on_entry = scopes_[depth].op.code == OpCode::loop ? function_.new_value(type(outside)) : outside;
    shadow.value = shadow.on_entry;
  }
  return shadow;
}

void Tracer::set(std::uint32_t variable, Value value) {
  const int depth = count_of(scopes_) - 1;
  if (variables_[variable].depth == depth) {
    variables_[variable].value = value;
  } else {
    Shadow& shadow = shadow_at(variable, depth);
    shadow.value = value;
    shadow.written = true;
  }
}

void Tracer::write(Variable& target, Value value, SourceLocation where) {
  if (target.trace != id_ || !is_alive(variables_.at(target.index))) {
    target = declare(value, where);  // what it held is out of reach anyway
    return;
  }
  VariableState& state = variables_[target.index];
  if (scopes_.back().is_guard && state.host_depth == scopes_.back().host_depth) {
    // Nothing reads it once the guard closes, so it moves inside, and may change its shape.
    for (int depth = state.depth + 1; depth < count_of(scopes_); ++depth) scopes_[depth].shadows.erase(target.index);
    state.depth = count_of(scopes_) - 1, state.scope = scopes_.back().id;
  }
  if (state.depth != count_of(scopes_) - 1 && type(state.value) != type(value)) {
    fail_at(where, "cannot assign {} to the {} from {}: a tile keeps its shape through a loop or branch",
            describe(type(value)), describe(type(state.value)), describe(state.where));
  }
  note_variable(Event::Kind::assignment, state, where);
  set(target.index, value);
}

u64 Tracer::open(ir::Op op) {
  if (count_of(scopes_) > ir::max_nesting) {
    fail_at(op.where, "loops and branches nest more than {} deep; flatten some of them{}", ir::max_nesting,
            std::ranges::any_of(scopes_, &Scope::is_guard) ? ". Each break_if, continue_if and return_if counts as one"
                                                           : "");
  }
  const int host_depth = scopes_.back().host_depth + 1;
  Scope& scope = scopes_.emplace_back();
  scope.host_depth = host_depth;
  scope.op = std::move(op);
  scope.handle = unique_number();
  restart(scope);
  return scope.handle;
}

void Tracer::restart(Scope& scope) {
  scope.id = unique_number();
  scope.region = {};
  scope.shadows = {};
  scope.declared = 0;
  if (scope.op.code == OpCode::loop) scope.region.arguments = {function_.new_value({DType::i64, {}})};
}

Tracer::Scope& Tracer::host_scope() {
  return *std::find_if(scopes_.rbegin(), scopes_.rend(), [](const Scope& scope) { return !scope.is_guard; });
}

Tracer::Scope& Tracer::innermost(u64 handle) {
  if (scopes_.back().handle != handle) {
    fail_at(scopes_.size() > 1 ? scopes_.back().op.where : function_.where,
            "loops must nest; use tg::range only in a range-based for");
  }
  return scopes_.back();
}

u64 Tracer::open_loop(std::vector<Value> bounds, std::optional<Variable> condition, SourceLocation where) {
  const bool is_counted =
      !condition && std::ranges::all_of(bounds, [&](Value end) { return constants_.contains(end); });
  const u64 handle = open(make_op(OpCode::loop, bounds, where));
  if (is_counted)
    scopes_.back().iterations = ir::trip_count(constants_[bounds[0]], constants_[bounds[1]], constants_[bounds[2]]);
  scopes_.back().op.is_while = condition.has_value();
  if (condition) scopes_.back().condition = condition->index;
  return handle;
}

Variable Tracer::loop_index(u64 scope) {
  const Scope& loop = innermost(scope);
  return declare(loop.region.arguments[0], loop.op.where);
}

bool Tracer::next_pass(u64 scope) {
  close_guards();
  Scope& loop = innermost(scope);
  const bool is_first = loop.passes++ == 0;
  if (is_first ? listener_.enter({RecordedRegion::Kind::loop, loop.iterations, loop.op.where}) : listener_.repeat()) {
    if (!is_first) restart(loop);
    return true;
  }
  close_loop();
  return false;
}

void Tracer::close_loop() {
  Scope loop = std::move(scopes_.back());
  scopes_.pop_back();
  std::vector<std::pair<std::uint32_t, Value>> outcomes;
  replacements_.resize(function_.types.size(), -1);
  std::vector<std::pair<std::uint32_t, Shadow>> shadows(loop.shadows.begin(), loop.shadows.end());
  std::stable_partition(shadows.begin(), shadows.end(),
                        [&](const auto& entry) { return entry.first == loop.condition; });
  for (const auto& [variable, shadow] : shadows) {
    const Value outside = value_at(variable, count_of(scopes_) - 1);
    if (!shadow.written) {
      replacements_[shadow.on_entry] = outside;
      continue;
    }
    loop.op.operands.push_back(outside);
    loop.region.arguments.push_back(shadow.on_entry);
    loop.region.yields.push_back(shadow.value);
    loop.op.results.push_back(function_.new_value(type(outside)));
    outcomes.emplace_back(variable, loop.op.results.back());
  }
  loop.op.regions.push_back(std::move(loop.region));
  const SourceLocation where = loop.op.where;
  append(std::move(loop.op));
  for (const auto& [variable, value] : outcomes) set(variable, value);
  if (loop.is_left) guard_rest(where);
}

u64 Tracer::open_branch(Value condition, SourceLocation where) {
  return open(make_op(OpCode::branch, {condition}, where));
}

bool Tracer::next_arm(u64 scope) {
  close_guards();
  Scope& branch = innermost(scope);
  const bool is_first = branch.passes++ == 0;
  if (branch.is_running) listener_.repeat();
  if (!is_first) {
    branch.op.regions.push_back(std::move(branch.region));
    branch.first_arm = std::move(branch.shadows);
    restart(branch);
  }
  using enum RecordedRegion::Kind;
  return branch.is_running = listener_.enter({is_first ? first_arm : second_arm, std::nullopt, branch.op.where});
}

void Tracer::close_branch(u64 scope) {
  close_guards();
  if (innermost(scope).is_running) listener_.repeat();
  const bool is_left = scopes_.back().is_left;
  const SourceLocation where = scopes_.back().op.where;
  join_arms();
  if (is_left) guard_rest(where);
}

void Tracer::join_arms() {
  Scope branch = std::move(scopes_.back());
  scopes_.pop_back();
  branch.op.regions.push_back(std::move(branch.region));
  const std::array arms{&branch.first_arm, &branch.shadows};
  std::set<std::uint32_t> written;
  for (const Shadows* arm : arms) {
    for (const auto& [variable, shadow] : *arm) {
      if (shadow.written) written.insert(variable);
    }
  }
  for (const std::uint32_t variable : written) {
    const Value outside = value_at(variable, count_of(scopes_) - 1);
    for (std::size_t arm = 0; arm < arms.size(); ++arm) {
      const auto found = arms[arm]->find(variable);
      branch.op.regions.at(arm).yields.push_back(found != arms[arm]->end() ? found->second.value : outside);
    }
    branch.op.results.push_back(function_.new_value(type(outside)));
    set(variable, branch.op.results.back());
  }
  append(std::move(branch.op));
}

ir::Region Tracer::record_combiner(const ir::Op& op, std::span<const DType> dtypes, Combiner combiner) {
  const ScopeGuard guard(open(make_op(op.code, {}, op.where)));
  listener_.enter({RecordedRegion::Kind::combiner, std::nullopt, op.where});
  do {
    restart(scopes_.back());
    std::vector<Variable> arguments;
    for (std::size_t i = 0; i < 2 * dtypes.size(); ++i) {
      const Value argument = function_.new_value({dtypes[i % dtypes.size()], {}});
      scopes_.back().region.arguments.push_back(argument);
      arguments.push_back(declare(argument, op.where));
    }
    std::vector<Variable> results(dtypes.size());
    combiner.call(combiner.function, arguments.data(), results.data());
    for (const Variable result : results) innermost(guard.scope()).region.yields.push_back(read(result, op.where));
  } while (listener_.repeat());
  for (const auto& [variable, shadow] : scopes_.back().shadows) {
    if (!shadow.written) continue;
    fail_at(op.where, "the function of a reduce or scan assigns to the value from {}; it may only return its result",
            describe(variables_[variable].where));
  }
  ir::Region region = std::move(scopes_.back().region);
  scopes_.pop_back();
  return region;
}

std::vector<ir::Op> Tracer::record_tape(const std::function<void()>& body) {
  const std::size_t depth = tapes_.size();
  tapes_.emplace_back();
  body();
  std::vector<ir::Op> tape = std::move(tapes_[depth]);
  tapes_.resize(depth);
  return tape;
}

void Tracer::leave(u64 scope) noexcept {
  for (const Scope& open_scope : scopes_) {
    if (open_scope.handle == scope && !abandoned_scope_) abandoned_scope_ = open_scope.op.where;
  }
}

}  // namespace tegula::detail::trace
