// The state of one kernel's lowering, and its parts, one for each family of operation.
//
// Tile IR's extents are powers of two, so each tile is held in the next larger one. The elements that overhang hold any
// value: arithmetic is guarded for all, and whatever moves or combines elements leaves them out.
#pragma once

#include "backends/tileir/lowering/builder.hpp"
#include "backends/tileir/lowering/lower.hpp"

namespace tegula::detail::tileir {

/// The accesses that must keep their order: those of one written tensor, or all prints.
struct Chain {
  Value written;  // the token of the last write
  Value touched;  // of that and of every read since
};

/// The program's first failed check, which it reports as it ends. `check` counts from 1.
struct FirstFailure {
  Value check, index, count;
};

class Lowering {
 public:
  Lowering(const ir::Function& lowered, const Specialization& known, cuda::Target card);

  /// The element type that holds a value. tf32 is held as the bits of an f32, and an 8-bit float, on a card that has
  /// none, as those of an integer. So is an e2m1 or e8m0, on every card.
  Element held_as(DType dtype) const;
  /// The element type in memory, where a bool is a byte.
  Element stored_as(DType dtype) const { return dtype == DType::boolean ? Element::i8 : held_as(dtype); }
  Type type(ir::Value value) const;
  Value get(ir::Value value) const;
  Values get(std::span<const ir::Value> list) const;
  void bind(ir::Value value, Value lowered) { values_[value] = lowered; }
  void bind(std::span<const ir::Value> list, std::span<const Value> lowered);

  /// A kernel parameter, under all that the specialization says of it. Numbers of a small tensor or grid are i32.
  Value input(Input::Kind kind, int parameter = 0, int axis = 0);
  /// The same as an i64.
  Value wide_input(Input::Kind kind, int parameter, int axis) {
    return resize(input(kind, parameter, axis), Element::i64);
  }
  /// Which elements of the tile that holds one of `shape` are its own, along one axis or all. It broadcasts to that
  /// tile.
  Value own_elements(const Shape& shape, int axis);
  Value own_elements(const Shape& shape);
  bool remains(const ir::Op& op) const { return op.check >= 0 && specialization.checks[op.check]; }

  const ir::Function& function;
  const Specialization& specialization;
  const cuda::Target target;
  const ir::Uses uses;
  bool has_addresses = false;  // some access goes by one
  bool allows_tma = true;
  Builder build;
  std::vector<Input> inputs;
  Values position;  // in the grid, on each of its axes
  std::vector<Chain> chains;
  FirstFailure failure;
  /// For the result of a check_index that can fail, whether it passed.
  std::unordered_map<ir::Value, Value> has_passed;

 private:
  Value declare_input(const Input& wanted);

  Values values_;
  Values input_values_;
};

Shape padded(const Shape& shape);

/// The part of a tensor's axis that a program may reach, in i64: all of it, or the piece of output `piece_of`.
struct Reach {
  Value start, length;
};
Reach reach_of(Lowering& lowering, int parameter, int piece_of, int axis);

// lower_region.cpp
void lower_region(Lowering& lowering, const ir::Region& region);

// lower_elementwise.cpp, lower_conversions.cpp and lower_maths.cpp. Narrow floats have been widened.
Value lower_elementwise(Lowering& lowering, const ir::Op& op);
Value apply_binary(OpCode code, Value a, Value b);
Value convert(const Lowering& lowering, Value value, DType from, DType to);
Value apply_function(OpCode code, bool is_approximate, const Values& operands);

// lower_shapes.cpp
/// The sizes before `axis`, on it and after it.
Shape around(const Shape& shape, int axis);
/// Along the middle axis of three.
std::array<Value, 2> evens_and_odds(Value tile);
Value lower_rearrangement(Lowering& lowering, const ir::Op& op);

// lower_reductions.cpp
void lower_combination(Lowering& lowering, const ir::Op& op);
/// Of all the tile's elements, as an unsigned scalar.
Value greatest(Value tile);
Value any(Value mask);

// lower_mma.cpp and lower_blocks.cpp
Value lower_mma(Lowering& lowering, const ir::Op& op);
Value lower_scaled_mma(Lowering& lowering, const ir::Op& op);
Value lower_packing(Lowering& lowering, const ir::Op& op);

// lower_tiles.cpp, lower_gathers.cpp and lower_atomics.cpp
void lower_tile_access(Lowering& lowering, const ir::Op& op);
void lower_indexed_access(Lowering& lowering, const ir::Op& op);
/// These give the loaded value and the token, or only the token.
Values load_pointers(Value pointers, Value mask, Value padding, Value token, unsafe::Order order, unsafe::Scope scope,
                     std::vector<Hint> hints = {});
Value store_pointers(Value pointers, Value values, Value mask, Value token, unsafe::Order order, unsafe::Scope scope);
Values update_atomically(Lowering& lowering, const ir::Op& op, Value pointers, Value mask, Value token);
Values modify_pointers(AtomicMode mode, Value pointers, Value operand, Value mask, Value token, unsafe::Order order,
                       unsafe::Scope scope);
Value offset(Value pointer, Value elements);

// tokens.cpp
void start_chains(Lowering& lowering);
/// The chain that orders `op`, or -1 if nothing need: nobody writes what it reads.
int chain_of(const Lowering& lowering, const ir::Op& op);
/// Gives `access` the token that it must follow, if any, and takes the one that it returns.
void in_order(Lowering& lowering, const ir::Op& op, const std::function<Value(Value)>& access);
/// Whether each iteration of the loop reaches other elements through that chain than every other iteration.
bool are_iterations_apart(const Lowering& lowering, const ir::Op& loop, int chain);
Value join_tokens(Value a, Value b);

// lower_checks.cpp
void lower_check(Lowering& lowering, const ir::Op& op);
void report_failure(Lowering& lowering);
void lower_print(Lowering& lowering, const ir::Op& op);

}  // namespace tegula::detail::tileir
