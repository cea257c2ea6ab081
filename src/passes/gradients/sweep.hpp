// A kernel of the backward pass while it is being derived, and the passes on it.
//
// In a sweep, every tensor is an In, and every load is at an element offset in its whole tensor. A sweep writes only by
// contributions: a `store` at an offset, or an `atomic` with no result, whose `parameter` is the number of a Target.
// Each means "add this there". The last pass decides how, and so makes the sweep a safe kernel.
#pragma once

#include "passes/gradients/derive.hpp"
#include "passes/gradients/writer.hpp"

namespace tegula::detail::passes::gradients {

struct Sweep {
  ir::Function function;
  Shape grid;                       // of max_rank axes; the position along one of extent 1 is the constant 0
  std::vector<Argument> arguments;  // only their shapes and numbers
  std::vector<Source> sources;
  std::uint32_t known_scalars = 0;
  bool reports_bad_indices = false;  // even those that no contribution needs

  LaunchSizes sizes() const { return {grid, arguments, known_scalars}; }
  int add_parameter(const ir::Parameter& parameter, const Argument& argument, const Source& source);
  /// A size as a Scalar parameter, so that other sizes can use the same code.
  Value size(Writer& write, i64 number);
  Value position(Writer& write, int axis) const;
};

/// A gradient that is wanted, or a value that one sweep keeps for another.
struct Target {
  Source source;
  ir::Type type;
  DType sum_type;
  std::string name{};
};

struct Derivation {
  std::vector<Target> targets;
  Plan plan;
  int multiprocessors = 1;
  i64 bytes = 0;                // of all the tensors that the backward pass must read or write
  Shape piece;                  // of the forward kernel's first output
  std::map<Value, int> kept{};  // the target for each value that the main sweep keeps

  Source add_temporary(const ir::Type& type);
  void remark(SourceLocation where, const std::string& message);
};

[[noreturn]] void refuse(const ir::Function& function, SourceLocation where, const std::string& reason);

/// The type in which gradients of this type are computed.
constexpr DType widened(DType dtype) { return ir::is_narrow(dtype) ? DType::f32 : dtype; }

// These five take the forward kernel to its main sweep.
/// Spells out in element-wise operations each `cumprod`, and each reduce or scan with a function, that needs a
/// gradient.
void expand_scans(ir::Function& function, const Request& request);
/// Stops the gradient at each maximum that the outputs do not depend on, as a softmax's. A loop that rescales its sums
/// by a running maximum gets the gradient of one that knows the last maximum from the start.
void cancel_shifts(ir::Function& function);
/// Has the gradient of a loop's minimum or maximum go to the first iteration that reaches it.
void locate_extremes(ir::Function& function);
/// Frees all accesses from pieces, except reads of an output, which keep their `piece_of`.
void flatten_accesses(Sweep& sweep);
/// Reverse-mode differentiation, with recomputation in place of a tape.
void reverse(Sweep& sweep, const Request& request);
/// Marks a loop that runs the earlier iterations of another, to find the values that it carries.
inline constexpr std::string_view replay_label = "replay";

/// Simplifies, and removes what no contribution needs.
void tidy(Sweep& sweep);
/// Replaces each loop that runs at most once in this launch by its body.
void inline_short_loops(Sweep& sweep);

/// Adds up in registers the contributions to one tile, and takes them out of loops and branches that do not move it.
void lift_contributions(Sweep& sweep, const std::vector<Target>& targets);
/// Also joins contributions from separate loops and from gathers, so that each element is written once if it can be.
void merge_contributions(Sweep& sweep, const std::vector<Target>& targets);

/// If a target is better computed on a grid over its own tiles, moves its contributions to a new sweep on that grid.
std::optional<Sweep> transpose_grid(Derivation& derivation, Sweep& main, int target);
/// Where programs share a target, has each run a band of them, so that there are few partial sums.
void form_bands(const Derivation& derivation, Sweep& sweep);
/// Moves loads of inputs above the reductions before them.
void load_early(ir::Function& function);
/// Forms bands, turns the contributions into writes, and adds the steps to the plan.
void place_contributions(Derivation& derivation, Sweep sweep);

}  // namespace tegula::detail::passes::gradients
