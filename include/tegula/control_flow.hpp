// Loops and branches that the kernel takes at run time. The host runs each body to record it, and then more
// often or not at all, to see that no host variable depends on that.
#pragma once

#include <iterator>
#include <tegula/tile.hpp>

namespace tegula {
namespace detail {

/// Tells the tracer when the host leaves a scope, by whatever route.
class ScopeGuard {
 public:
  explicit ScopeGuard(std::uint64_t scope) : scope_(scope) {}
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;
  ~ScopeGuard() { trace::leave(scope_); }
  std::uint64_t scope() const { return scope_; }

 private:
  std::uint64_t scope_;
};

class LoopIterator {
 public:
  explicit LoopIterator(std::uint64_t scope) : guard_(scope), running_(trace::next_pass(scope)) {}
  Scalar<std::int64_t> operator*() const { return adopt<std::int64_t, 0>(trace::loop_index(guard_.scope())); }
  void operator++() { running_ = trace::next_pass(guard_.scope()); }
  bool operator!=(std::default_sentinel_t) const { return running_; }

 private:
  ScopeGuard guard_;
  bool running_;
};

/// The bounds are copied, so that a range kept in a variable does not follow later assignments to them.
class Range : Unassignable {
 public:
  Range(const Index& begin, const Index& end, const Index& step, SourceLocation where)
      : begin_(copy(begin, where)), end_(copy(end, where)), step_(copy(step, where)), where_(where) {}
  LoopIterator begin() const { return LoopIterator(trace::open_loop(begin_, end_, step_, where_)); }
  static std::default_sentinel_t end() { return {}; }

 private:
  static trace::Variable copy(const Index& index, SourceLocation where) {
    return trace::declare(DType::i64, index.value, where);
  }

  trace::Variable begin_, end_, step_;
  SourceLocation where_;
};

}  // namespace detail

/// `for (auto i : tg::range(...))` counts as in Python, in a Scalar<int64_t>. Leave it with `break_if`.
[[nodiscard]] inline detail::Range range(detail::Index end, SourceLocation where = here()) {
  return {0, end, 1, where};
}
[[nodiscard]] inline detail::Range range(detail::Index begin, detail::Index end, SourceLocation where = here()) {
  return {begin, end, 1, where};
}
[[nodiscard]] inline detail::Range range(detail::Index begin, detail::Index end, detail::Index step,
                                         SourceLocation where = here()) {
  return {begin, end, step, where};
}

/// Runs `then` if the condition holds, and `otherwise` if not. Both may assign to the tiles around them.
template <class T, int Rank, std::invocable Then, std::invocable Otherwise>
void when(const Tile<T, Rank>& condition, Then&& then, Otherwise&& otherwise, SourceLocation where = here()) {
  static_assert(std::is_same_v<T, bool> && Rank == 0,
                "tegula: when takes a Scalar<bool>; choose between elements with tg::where");
  static_assert(std::is_void_v<std::invoke_result_t<Then>> && std::is_void_v<std::invoke_result_t<Otherwise>>,
                "tegula: the arms of when return nothing; assign to a tile declared before it");
  const detail::ScopeGuard guard(detail::trace::open_branch(detail::variable_of(condition), where));
  if (detail::trace::next_arm(guard.scope())) then();
  if (detail::trace::next_arm(guard.scope())) otherwise();
  detail::trace::close_branch(guard.scope());
}

template <class T, int Rank, std::invocable Then>
void when(const Tile<T, Rank>& condition, Then&& then, SourceLocation where = here()) {
  const auto nothing = [] {};
  when(condition, then, nothing, where);
}

/// Runs `body` for as long as `condition`, which returns a Scalar<bool>, holds; or until a check in this program fails.
template <std::invocable Condition, std::invocable Body>
void while_loop(Condition&& condition, Body&& body, SourceLocation where = here()) {
  static_assert(std::is_same_v<std::remove_cvref_t<std::invoke_result_t<Condition>>, Scalar<bool>>,
                "tegula: the condition of while_loop must return a Scalar<bool>");
  Scalar<bool> running = condition();
  const detail::ScopeGuard guard(detail::trace::open_while(detail::variable_of(running), where));
  while (detail::trace::next_pass(guard.scope())) {
    body();
    detail::trace::end_body(guard.scope());
    running = condition();
  }
}

#define TEGULA_JUMP(name, jump)                                                                     \
  template <detail::TileOrNumber Condition>                                                         \
  void name(const Condition& condition, SourceLocation where = here()) {                            \
    using namespace detail;                                                                         \
    static_assert(OperandTraits<Condition>::rank == 0,                                              \
                  "tegula: " #name " takes a Scalar<bool>; reduce a tile with tg::any or tg::all"); \
    trace::jump_if(trace::Jump::jump, mask_operand(condition), where);                              \
  }

namespace qualified {

// These take a Scalar<bool> or `true`. They may stand under `when`, and in functions that the kernel calls.
/// Leaves the innermost `range` or `while_loop` if the condition holds.
TEGULA_JUMP(break_if, out_of_loop)
/// Skips the rest of that loop's iteration.
TEGULA_JUMP(continue_if, next_iteration)
/// Ends this program.
TEGULA_JUMP(return_if, out_of_program)

}  // namespace qualified

#undef TEGULA_JUMP

/// This program's position along an axis of the grid.
inline Scalar<std::int64_t> program_id(detail::Axis axis, SourceLocation where = here()) {
  return detail::adopt<std::int64_t, 0>(detail::trace::grid_query(detail::OpCode::program_id, axis, where));
}
/// How many programs lie along an axis of the grid.
inline Scalar<std::int64_t> grid_extent(detail::Axis axis, SourceLocation where = here()) {
  return detail::adopt<std::int64_t, 0>(detail::trace::grid_query(detail::OpCode::grid_extent, axis, where));
}

}  // namespace tegula
