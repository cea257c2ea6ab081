// Turns break_if, continue_if and return_if into branches, and into conditions of loops.
#include "ir/op_writer.hpp"
#include "support/text.hpp"
#include "trace/tracer.hpp"

namespace tegula::detail::trace {

/// Of the innermost one, or 0 if there is none.
int Tracer::depth_of_loop() const {
  int depth = count_of(scopes_) - 1;
  while (depth > 0 && scopes_[depth].op.code != OpCode::loop) --depth;
  return depth;
}

/// A variable that is true so far. The scopes inside that one have yet to be added to it, so it comes before them.
std::uint32_t Tracer::declare_flag(int depth, SourceLocation where) {
  ir::OpWriter write(function_, where);
  variables_.push_back({depth, scopes_[depth].id, -1, 0, write.constant(DType::boolean, 1), where});
  scopes_[depth].region.ops.push_back(std::move(write.ops[0]));
  return static_cast<std::uint32_t>(variables_.size() - 1);
}

void Tracer::open_guard(Value condition, SourceLocation where) {
  open(make_op(OpCode::branch, {condition}, where));
  scopes_.back().is_guard = true;
  --scopes_.back().host_depth;
}

void Tracer::close_guards() {
  while (scopes_.back().is_guard) {
    Scope& guard = scopes_.back();
    guard.op.regions.push_back(std::exchange(guard.region, {}));
    guard.first_arm = std::exchange(guard.shadows, {});
    join_arms();
  }
}

void Tracer::guard_rest(SourceLocation where) {
  open_guard(value_at(scopes_[depth_of_loop()].goes_on.value(), count_of(scopes_) - 1), where);
}

void Tracer::jump_if(Jump jump, Value condition, SourceLocation where) {
  const std::string_view name = std::array{"continue_if", "break_if", "return_if"}.at(static_cast<std::size_t>(jump));
  const int target = jump == Jump::out_of_program ? 0 : depth_of_loop();
  if (contains(std::array{OpCode::reduce, OpCode::scan}, host_scope().op.code))
    fail_at(where, "{}: it cannot stand in the function of a reduce or scan; choose with tg::where", name);
  if (target == 0 && jump != Jump::out_of_program) {
    fail_at(where,
            "{}: it is not inside tg::range or tg::while_loop. A host loop is unrolled, and cannot be left "
            "at run time; to end the program, use tg::return_if",
            name);
  }
  listener_.note({.kind = Event::Kind::jump, .bits = static_cast<ir::Bits>(jump), .where = where});
  if (mode_ == Mode::compare) return;

  ir::OpWriter write(function_, where);
  const Value stays = write.apply(OpCode::bit_not, {condition});
  scopes_.back().region.ops.push_back(std::move(write.ops[0]));
  for (int depth = target; depth < count_of(scopes_); ++depth) {
    Scope& scope = scopes_[depth];
    scope.is_left = scope.is_left || depth > target;
    if (depth > 0 && scope.op.code != OpCode::loop) continue;
    if (!scope.goes_on) scope.goes_on = declare_flag(depth, where);
    set(*scope.goes_on, stays);
    if (depth == 0 || jump == Jump::next_iteration) continue;
    if (!scope.condition) scope.condition = declare_flag(depth - 1, where);
    scope.op.is_while = scope.has_break = true;
    set(*scope.condition, stays);
  }
  open_guard(stays, where);
}

/// After a `continue_if` the condition is tested again, and after a `break_if` it is not.
void Tracer::end_body(u64 scope) {
  close_guards();
  const Scope& loop = innermost(scope);
  if (loop.has_break) open_guard(value_at(loop.condition.value(), count_of(scopes_) - 1), loop.op.where);
}

}  // namespace tegula::detail::trace
