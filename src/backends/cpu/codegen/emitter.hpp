// Writes one kernel's C++. The emit_ files each hold its functions for one family of operations.
#pragma once

#include <functional>
#include <map>

#include "backends/cpu/codegen/generate.hpp"
#include "backends/cpu/codegen/storage_plan.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"
#include "support/source_writer.hpp"

namespace tegula::detail::cpu {

using ir::Op;
using ir::Region;
using ir::Value;

inline constexpr i64 cache_line_bytes = 64;

/// The C++ type of an element in memory, and in a lane.
std::string_view stored_type(DType dtype);
std::string_view lane_type(DType dtype);
/// The bits of a narrow float's exponent and mantissa, as template arguments.
std::string_view fields_of(DType narrow);
std::string literal(DType dtype, ir::Bits bits);
/// An element-wise operation on named operands. `from` is the last one's type.
std::string expression_for(OpCode code, DType from, DType to, const std::vector<std::string>& operands);

/// The last axis that is longer than 1, or -1.
int last_long_axis(const Shape& shape);
/// Row-major, but with `inner_axis`, if there is one, innermost.
Shape dense_strides(const Shape& shape, int inner_axis);

/// A tile in memory: in a block of scratch, or where it lies in its tensor.
struct View {
  std::string pointer;
  std::vector<std::string> strides;
  int block = -1;
  bool owns_block = false;
  const Op* load = nullptr;      // set if it may point into a tensor
  std::string next_iteration{};  // for a prefetch: the distance in elements to that tile
};

/// `width` elements of a tile, from `index` along `lane_axis`.
struct Place {
  std::vector<std::string> index;
  int lane_axis = -1;
  int width = 1;
  /// If 0 or 1, the lanes are instead the even or the odd quarters of twice as many elements.
  int quarters = -1;
};

class Emitter {
 public:
  Emitter(const ir::Function& function, const Specialization& specialization, Target target);
  GeneratedKernel emit();

 private:
  using Body = std::function<void(const Place&)>;
  /// A view that computing a tile reads. It is in step if each element reads only its own position.
  struct Source {
    Value tile;
    const View* view;
    bool is_in_step;
  };

  struct Prefetch;

  // emitter.cpp: names, scratch memory and loops
  const ir::Type& type(Value value) const { return function_.type(value); }
  static std::string name(Value value) { return text("v{}", value); }
  std::string fresh(std::string_view stem) { return text("{}_{}", stem, names_++); }
  /// With its placeholders replaced.
  std::string finished_source() const;
  std::string define(const std::string& expression);
  void define_scalar(Value value, const std::string& expression);
  int take_block(i64 bytes);
  View allocate(const ir::Type& type, int inner_axis = -1);
  void release(View& view);
  /// Whether `value` has a row-major block that nothing reads after that operation, whose result may then have it.
  bool can_take_over(Value value, const Region& region, int index) const;
  View take_over(Value value);
  /// Makes `view` the home of `value`. A lone element is read from it at once, and stays in a register.
  void settle(Value value, const View& view);
  int width_for(i64 extent, int lane_bytes) const;
  std::string open_loop(i64 begin, i64 end, i64 step);
  /// Loops over `shape`, in vectors along `lane_axis` and then one by one over what is left. With several
  /// `vectors` an iteration, which must leave nothing, the body is given the first.
  void for_each(const Shape& shape, int lane_axis, int lane_bytes, const Body& body, int vectors = 1);
  void for_each_element(const Shape& shape, const Body& body) { for_each(shape, -1, 0, body); }
  /// The condition that a view of `shape` has no gaps, with `inner_axis`, if there is one, innermost.
  static std::string is_dense(const View& view, const Shape& shape, int inner_axis = -1);
  static std::string address(const View& view, const Place& place);
  static std::string read(const View& view, DType dtype, const Place& place);
  void write(const View& view, const Place& place, const std::string& lanes);
  void fill(const View& view, Value value);
  View copy_of(Value value, int inner_axis);

  // emit_turn.cpp
  /// The side of the squares in which a tile is transposed to run along `axis`, or 0 if it is not.
  int side_for_turning(Value value, int axis);
  void fill_by_turning(const View& view, Value value, int axis);

  // emit_fused.cpp
  /// Names the elements of `value` at `place`, computing them if it is fused.
  std::string at(Value value, const Place& place);
  /// The same, for a store, which can take lanes that are already narrow.
  std::string stored_at(Value value, const Place& place);
  /// Two vectors of an f32 tile, rounded to one of bf16.
  std::string pair_at(Value wide, const Place& place);
  std::string compute(const Op& op, const Place& place);
  Place place_in_operand(const Op& op, const Place& place) const;
  /// The axis along which a tile is cheapest to read, or -1 if it has no preference.
  int grain_of(Value value);
  int lane_axis_of(Value value);
  std::vector<Source> sources_of(Value value) const;
  std::optional<View> view_of(Value value) const;
  /// If `value` only widens 16-bit floats that are contiguous along `axis`, their view.
  std::optional<View> view_before_widening(Value value, int axis) const;
  /// If `value` is fused and only rounds an f32 tile to bf16, that tile.
  std::optional<Value> rounded_to_bf16(Value value) const;

  // emit_region.cpp
  /// Gives the number of parts that it has opened. The region's values are in scope until those are closed.
  [[nodiscard]] int emit_ops(const Region& region);
  void close_parts(int count);
  void release_all(const Region& region);
  void emit_op(const Op& op, const Region& region, int index);
  std::string source_expression(const Op& op) const;
  void emit_rearrangement(const Op& op);
  void emit_check(const Op& op);
  void emit_print(const Op& op);
  View declare_result(Value result);
  void assign(const std::vector<View>& targets, std::span<const Value> values);
  void settle_results(const Op& op, const std::vector<View>& targets);
  void emit_loop(const Op& op);
  std::vector<View> declare_branch_results(const Op& op, const Region& region, int index);
  void emit_branch(const Op& op, const Region& region, int index);

  // emit_memory.cpp
  std::string piece_start(int piece_of, int axis) const;
  std::string piece_extent(int parameter, int piece_of, int axis) const;
  std::string tensor_stride(int parameter, int axis) const;
  /// Declares a view of the tile in its tensor if `is_inside` turns out true, and else of scratch memory.
  View locate_tile(const Op& op, const std::string& is_inside, bool may_be_direct);
  void move_edge(const Op& op, const View& view, const std::string& is_inside);
  bool is_overwritten_while_read(const Op& load, const Region& region, int index) const;
  void emit_load(const Op& op, const Region& region, int index);
  void emit_store(const Op& op, const Region& region);
  void store_past_cache(const View& view, Value value, int axis, const std::string& is_wanted);
  void emit_indexed_access(const Op& op);
  std::string emit_atomic(const Op& op, const std::string& pointer, const std::vector<std::string>& values);

  // emit_backlog.cpp
  /// The prefetch whose loops would write this store's tile out during the next program, if that is worth it.
  Prefetch* carrier_for(const Op& store, const Region& region);
  void hold_back(const View& view, Value value, int axis, const std::string& is_wanted, Prefetch& carrier);

  // emit_prefetch.cpp
  void start_prefetch(const Op& load, const View& view);
  std::string distance_to_next_iteration(const Op& load, const Region& region, const std::string& is_inside);
  void prefetch_next_iteration(const View& view, DType dtype, const Place& place);
  /// In a loop that takes `elements` at a time from each of these equal parts of `value`, which run along `axis`. It
  /// has come to element `done` of each.
  void prefetch_sequences(Value value, const std::vector<Place>& sequences, int axis, const std::string& done,
                          i64 elements);
  /// In the loop of a reduction in which each lane has a line of its own.
  void prefetch_onward(const Op& reduction, const Place& place);
  /// Whether `value` is one long row, computed in the only pass over what it loads.
  bool is_better_in_sequences(Value value, int axis) const;
  /// Opens a loop over such a row, and gives the vectors of one iteration: a cache line from each of several parts.
  std::vector<Place> open_sequences(Value value, int axis, int lane_bytes);
  /// At the end of the body of a loop over `shape`, which does so much work on so many elements.
  void continue_prefetches(const Shape& shape, int elements, i64 work);
  void finish_prefetches();

  // emit_reduce.cpp
  void emit_reduce(const Op& op);
  /// If a later operation sums the lines of this one's tile, writes one loop for both. Gives whether it did.
  bool emit_with_its_sum(const Op& op, const Region& region, int index);
  void accumulate(const Op& op, const std::string& total, const Place& place);
  std::string reduce_line(const Op& op, Place place);
  /// The size of the largest operand that all the lines of a reduction read whole, or 0.
  i64 shared_bytes(const Op& op) const;
  /// How many lines are reduced together, and along which axis they lie.
  std::pair<int, int> lines_together(const Op& op) const;
  std::vector<std::string> reduce_across_lanes(const Op& op, std::vector<Place> lines);
  std::optional<std::string> extreme_by_bits(const Op& op, const Place& line);
  void emit_in_order(const Op& op);

  // emit_indexing.cpp
  void emit_take(const Op& op);
  void emit_sort(const Op& op);
  void emit_bincount(const Op& op);

  // emit_mma.cpp
  void emit_mma(const Op& op, const Region& region, int index);

  struct Block {
    i64 offset;
    i64 bytes;
    bool is_free;
  };

  struct Prefetch {
    struct Pass {
      std::string placeholder;  // for what each iteration of its loop does
      int elements;
      double work;  // for each element
    };
    std::string cursor;
    ir::Type tile;
    std::vector<Pass> passes;
    int backlog_element_bytes = 0;  // if its passes also write the backlog
  };

  const ir::Function& function_;
  const Specialization& specialization_;
  Target target_;
  ir::Uses uses_;
  std::vector<TilePlan> plans_;
  SourceWriter out_;
  GeneratedKernel kernel_;
  std::vector<Block> blocks_;
  std::map<Value, View> views_;
  std::map<Value, int> grains_;
  std::map<std::string, std::string> computed_;    // in the innermost loop's body
  std::vector<Prefetch> prefetches_;               // of the current region
  std::map<std::string, std::string> late_lines_;  // by their placeholders, for text that depends on what follows it
  std::optional<View> kept_;                       // where the current reduction also stores its operand
  i64 work_ = 0;                                   // about one for each instruction written so far
  i64 step_ = 1;                                   // of the loop last opened
  int names_ = 0;
  int length_ = 0;  // about one for each line written so far
};

}  // namespace tegula::detail::cpu
