// Follows padding from the loads that made it to the operations that would count it.
#pragma once

#include "passes/liveness.hpp"
#include "passes/padding/accumulations.hpp"
#include "passes/padding/fill.hpp"
#include "passes/padding/masks.hpp"

namespace tegula::detail::passes::padding {

/// The elements of a tile where `mask` is false, and what they hold.
struct Gap {
  enum class Kind : std::uint8_t {
    // These elements do not exist.
    edge,    // past the end of a load by tile index
    offset,  // outside the tensor of a load at an offset
    gather,  // turned off in a gather
    // These do.
    stated,       // loaded, and given a value by the kernel
    choice,       // one side of a `where`
    accumulated,  // none: after its loop, this tile has data along the mask's axes
  };
  Mask mask = 0;
  Kind kind = Kind::edge;
  Fill fill{};
  std::uint32_t tensors = 0;  // a bit for each that was loaded
  SourceLocation load{};
  /// The last operation, if it joined this gap to data that goes on further. The same reduction could mean either.
  std::optional<OpCode> joined_by{};
  /// It holds the running value of a scan, which the kernel may pick out.
  bool is_scanned = false;
  /// A sort has put these elements last.
  bool is_sorted = false;
  /// A `take` has moved this edge, as in `x[1:] - x[:-1]`. Joining it to other data is then no step of a reduction.
  bool is_shifted = false;
  /// The results of a stencil that lie past its tensor's end. They may or may not be meant to exist.
  bool is_tail = false;
  /// No iteration of a stencil's loop reaches these. That says nothing of one iteration's own border.
  bool is_unreached = false;
  /// For a load at an offset: that load, and the axis along which this is its border.
  const ir::Op* tap = nullptr;
  int tap_axis = -1;

  bool is_padding() const { return kind <= Kind::gather; }
  /// A stencil reads these beside other data, where they stand for zeros.
  bool is_border() const { return kind == Kind::offset || kind == Kind::gather; }
  bool marks_data() const { return kind == Kind::edge || kind == Kind::stated; }
};
using Gaps = std::vector<Gap>;

/// Past this many in one tile, the known ones are lumped together as unknown.
constexpr int max_gaps = 32;

inline bool contains_mask(const Gaps& gaps, const Gap& like) {
  return std::ranges::any_of(
      gaps, [&](const Gap& gap) { return gap.mask == like.mask && gap.is_padding() == like.is_padding(); });
}

inline bool adds(OpCode code) { return code == OpCode::add || code == OpCode::subtract; }
/// The combiner whose identity, as operand `index` of `code`, leaves the other operand as it is.
std::optional<OpCode> combiner_for(OpCode code, DType dtype, int index);

/// An operand of an operation must hold `neutral` wherever `mask` is false. A scan's function must skip those instead.
struct Repair {
  int operand = 0;
  Mask mask = 0;
  ir::Bits neutral = 0;
  SourceLocation load;
  bool is_ambiguous = false;
  bool is_of_tail = false;
  ir::Value earlier = -1;  // a tile whose elements it must hold there instead
  int last_along = -1;     // or an axis, along which it must repeat the last element that exists
};

class Analysis {
 public:
  /// With no `launch`, the repairs suffice for every launch.
  Analysis(const ir::Function& function, const ir::Uses& uses, const LaunchSizes* launch);

  Masks masks;
  std::unordered_map<const ir::Op*, std::vector<Repair>> repairs;  // none is empty

 private:
  /// An operand as an element-wise operation sees it. A product that is about to be added has no value.
  struct Term {
    ir::Value value;
    Gaps gaps;
  };

  /// The elements that an accumulation has left out in this iteration. A `where` has no combiner.
  struct Skip {
    Gap gap;
    std::optional<OpCode> combiner;
  };

  // analysis.cpp
  void visit(const ir::Region& region, int depth);
  Gaps of_load(const ir::Op& op);
  Gaps of_indexed_access(const ir::Op& op);
  Gaps of_rearrangement(const ir::Op& op);
  Gaps of_concatenation(const ir::Op& op);
  Gaps of_take(const ir::Op& op);
  void visit_branch(const ir::Op& op, int depth);
  void visit_loop(const ir::Op& op, int depth);
  bool carry(const ir::Op& loop, int position, int depth);
  Gap forgotten(Gap gap, ir::Value origin, int depth);
  void add(Gaps& gaps, const Gap& gap, DType dtype);
  Term term(ir::Value value) const { return {value, gaps_[value]}; }
  Fill fill_of(const Term& term, Mask mask);
  bool may_be_missing(const Gap& gap) const { return gap.is_padding() && !masks[gap.mask].is_always_true; }
  DType dtype_of(ir::Value value) const { return function_.type(value).dtype; }

  // elementwise.cpp
  Gaps of_elementwise(const ir::Op& op);
  Gaps join(const ir::Op& op, OpCode code, std::vector<Term> terms);
  std::vector<Gap> counterparts(const ir::Op& op, OpCode code, const std::vector<Term>& terms, int index, Gap gap);
  Gaps choose(const std::vector<Term>& terms, ir::Value result, bool is_update = false);
  bool is_mask_of(Mask condition, Mask gap);

  // accumulators.cpp
  Gaps accumulate(const ir::Op& op, std::vector<Term>& terms);
  bool is_skipped_by(const ir::Op& op, const Gap& gap) const;
  bool has_own_end(ir::Value value, Axes axes, int depth = 0) const;
  void leave_out(const ir::Op& op, int index, const Gap& gap);
  void undo_earlier_steps(const ir::Op& op, std::optional<OpCode> combiner, const Gap& gap);
  void follow_earlier_steps(const ir::Op& op, int index, std::optional<OpCode> combiner);
  void note_skip(ir::Value value, const Skip& skip);

  // stencils.cpp
  std::optional<i128> distance_between(const Gap& gap, const Gap& beside) const;
  bool are_steps_of_one_walk(const Gap& gap, const Gap& beside) const;
  std::optional<Gap> tail_of(const Gap& tap, const Linear& start);
  Gaps tails_of_stencil(const std::vector<Term>& terms);
  bool settles_tail(Mask condition, const Gap& gap);
  void pool(const ir::Op& op, std::vector<Term>& terms);
  ir::Bits bound_in_chain(ir::Value value, OpCode code) const;
  Gaps join_with_stencils(const ir::Op& op, OpCode code, std::vector<Term> terms);
  bool is_pooling_by_comparison(const ir::Op& op) const;
  Gaps pool_by_comparison(const ir::Op& op);

  // looped_stencils.cpp
  std::optional<std::pair<Linear, i128>> shift_in_loop(const Linear& form, int depth, i64 extent);
  Mask reach_in_loop(Mask mask, int depth, i64 extent);
  Gaps ends_of_looped_stencil(const Gap& gap, int depth, ir::Value accumulator);
  Mask union_of(const Gap& gap, const Gap& beside);
  Gaps unite_unreached(std::vector<Term>& terms, int old);
  void start_pooling(const ir::Op& loop, int position, Gap& gap);

  // sorts.cpp
  Gaps of_sort(const ir::Op& op);
  bool clamps_threshold(const ir::Op& pick, const Gap& gap);

  // reductions.cpp
  void visit_combination(const ir::Op& op);
  std::optional<Gap> empty_lines(const Gaps& gaps, int axis);
  Fill fill_of_empty_lines(const ir::Op& op) const;
  bool goes_beyond(const Gaps& own, const Gap& gap, int axis);
  Gaps of_product(const ir::Op& op);
  void mask_counts(const ir::Op& op);
  void mask_check(const ir::Op& op);
  void mask_reads(const ir::Op& op);
  void mask_writes(const ir::Op& op);
  void mask_gradients(const ir::Op& rule);
  bool is_neutral(OpCode combiner, ir::Value value, const Fill& fill) const;
  void neutralise(const ir::Op& op, int operand, OpCode combiner, const Gap& gap);
  void repair(const ir::Op& op, int operand, const Gap& gap, ir::Bits neutral, bool is_ambiguous = false);

  const ir::Function& function_;
  const ir::Uses& uses_;
  std::unordered_map<ir::Value, Accumulation> accumulations_;
  Slice reduced_, picked_;  // what leads to a reduction, and to an `extract`, `take` or `where`
  std::vector<Gaps> gaps_;
  std::vector<std::vector<Skip>> skips_;  // by each value that is computed from an accumulator's new one
  std::unordered_map<ir::Value, std::vector<Mask>> given_up_;  // by a loop's argument
  std::size_t visits_ = 0;
  std::optional<LinearForms> forms_in_any_launch_;  // made when first needed
};

}  // namespace tegula::detail::passes::padding
