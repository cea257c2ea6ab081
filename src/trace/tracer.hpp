// The state of one trace: the function so far, the open scopes, and what each variable holds.
#pragma once

#include <map>
#include <tegula/detail/trace.hpp>
#include <unordered_map>

#include "trace/transcript.hpp"

namespace tegula::detail::trace {

using ir::Value;

/// SSA is built on the way. A loop gives each outer variable that its body touches an argument; when it closes, those
/// that were written become its carried values, and the others are replaced by the value from outside.
///
/// The IR has no jumps. What follows `break_if` and its kin goes into a guard: a branch that the tracer opens itself,
/// and closes with the host's own scope. Guards exist only while recording, so no event may depend on them.
class Tracer {
 public:
  /// To compare, it keeps the values' types and no operations.
  enum class Mode : std::uint8_t { record, compare };

  /// Becomes this thread's tracer until it is destroyed.
  Tracer(ir::Function signature, Listener& listener, Mode mode, bool is_for_gradients);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  /// Throws if no kernel is being traced, or if the host has jumped out of a scope.
  static Tracer& current(SourceLocation where);
  static Tracer* active() noexcept;
  ir::Function finish();

  Listener& listener() const { return listener_; }
  /// Only then are a kernel's rules for `vjp` traced, so they cost its launches nothing. Functions that are fastest on
  /// a float's bits are then spelled in arithmetic, which has a gradient.
  bool is_for_gradients() const { return is_for_gradients_; }
  ir::Function& function() { return function_; }
  ir::Type type(Value value) const { return function_.type(value); }
  Parameter handle(int index) const { return {id_, index}; }
  const ir::Parameter& parameter(Parameter handle, SourceLocation where) const;

  /// Checks an operation and adds it to the innermost scope. The second form gives it one result.
  void append(ir::Op op);
  Value append(ir::Op op, const ir::Type& result);
  /// If nothing in the finished kernel uses `companion`, `cheaper` takes the place of `value`, which it equals.
  void offer_substitute(Value value, Value cheaper, Value companion) {
    substitutes_.push_back({value, cheaper, companion});
  }
  int add_check(SourceLocation where, std::string subject, ir::CheckKind kind);

  Variable declare(Value value, SourceLocation where);
  Value read(Variable variable, SourceLocation where);
  void write(Variable& target, Value value, SourceLocation where);
  SourceLocation origin(Variable variable) const;

  bool is_at_top_level() const { return scopes_.size() == 1; }
  /// With a `condition`, it is a while loop on that variable.
  u64 open_loop(std::vector<Value> bounds, std::optional<Variable> condition, SourceLocation where);
  Variable loop_index(u64 scope);
  bool next_pass(u64 scope);
  u64 open_branch(Value condition, SourceLocation where);
  bool next_arm(u64 scope);
  void close_branch(u64 scope);
  void leave(u64 scope) noexcept;
  // jumps.cpp
  void jump_if(Jump jump, Value condition, SourceLocation where);
  void end_body(u64 scope);
  /// Records the region of a reduce or scan, whose arguments have these types.
  ir::Region record_combiner(const ir::Op& op, std::span<const DType> dtypes, Combiner combiner);
  /// Copies of the operations that `body` appends, in either mode.
  std::vector<ir::Op> record_tape(const std::function<void()>& body);
  bool has_tape() const { return !tapes_.empty(); }

 private:
  struct VariableState {
    int depth;
    u64 scope;
    int host_depth;  // not counting guards
    u64 ordinal;     // among those of the host's scope
    Value value;     // in the scope that declared it
    SourceLocation where;
  };
  /// An outer variable as a scope sees it.
  struct Shadow {
    Value value = -1;
    Value on_entry = -1;  // a loop's argument for it
    bool written = false;
  };
  using Shadows = std::map<std::uint32_t, Shadow>;

  struct Scope {
    u64 id = 0;      // changes with each arm or pass, which ends the lives of its variables
    u64 handle = 0;  // what the host knows the scope by
    ir::Op op;
    ir::Region region;
    Shadows shadows;
    Shadows first_arm;
    std::optional<std::uint32_t> condition;  // of a while loop
    std::optional<u64> iterations;           // of a loop with constant bounds
    u64 declared = 0;                        // variables
    int passes = 0;                          // or arms, that have begun
    bool is_running = false;                 // the host is in one of them
    int host_depth = 0;
    bool is_guard = false;
    bool is_left = false;    // by a jump to the end of an outer loop, or of the program
    bool has_break = false;  // of a loop
    // Of a loop or the program: false once a jump has skipped the rest of its body.
    std::optional<std::uint32_t> goes_on;
  };

  u64 open(ir::Op op);
  Scope& innermost(u64 handle);
  void restart(Scope& scope);
  void close_loop();
  void note_variable(Event::Kind kind, const VariableState& variable, SourceLocation where);
  bool is_alive(const VariableState& variable) const;
  Value value_at(std::uint32_t variable, int depth);
  Shadow& shadow_at(std::uint32_t variable, int depth);
  void set(std::uint32_t variable, Value value);
  /// Closes the innermost scope, which is a branch's second arm.
  void join_arms();
  /// The innermost scope that is no guard.
  Scope& host_scope();
  // jumps.cpp
  std::uint32_t declare_flag(int depth, SourceLocation where);
  void open_guard(Value condition, SourceLocation where);
  void close_guards();
  int depth_of_loop() const;
  /// Guards what follows a loop or branch that a jump may have left.
  void guard_rest(SourceLocation where);

  ir::Function function_;
  Listener& listener_;
  Mode mode_;
  bool is_for_gradients_;
  u64 id_;
  Tracer* outer_;
  std::vector<Scope> scopes_;
  std::vector<VariableState> variables_;
  std::vector<Value> replacements_;
  std::vector<std::array<Value, 3>> substitutes_;
  std::unordered_map<Value, i64> constants_;  // of type i64
  int operation_count_ = 0;
  std::vector<std::vector<ir::Op>> tapes_;
  std::optional<SourceLocation> abandoned_scope_;
};

/// An operation with its operands and line.
inline ir::Op make_op(OpCode code, std::vector<Value> operands, SourceLocation where) {
  ir::Op op;
  op.code = code;
  op.operands = std::move(operands);
  op.where = where;
  return op;
}

}  // namespace tegula::detail::trace
