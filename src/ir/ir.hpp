// The IR: typed SSA values, operations with source lines, and nested regions for loops and branches.
#pragma once

#include <optional>
#include <string>
#include <tegula/detail/opcode.hpp>
#include <tegula/detail/signature.hpp>
#include <vector>

#include "ir/number.hpp"

namespace tegula::detail::ir {

// Limits on one kernel. They keep tracing, compiling and every recursion over the IR quick.
inline constexpr i64 max_tile_elements = i64{1} << 20;
inline constexpr int max_operations = 100'000;
inline constexpr int max_nesting = 32;
inline constexpr int max_parameters = 32;

/// An index into Function::types.
using Value = int;

/// A scalar has rank 0.
struct Type {
  DType dtype = DType::i64;
  Shape shape;

  bool is_scalar() const { return shape.rank() == 0; }
  friend bool operator==(const Type&, const Type&) = default;
};

struct Op;

struct Region {
  std::vector<Value> arguments;
  std::vector<Op> ops;
  std::vector<Value> yields;
};

/// op_table.cpp says which of the attributes each operation uses.
struct Op {
  OpCode code = OpCode::constant;
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<Region> regions;
  SourceLocation where;

  int parameter = -1;
  int piece_of = -1;  // the output whose piece an access is relative to, and confined to
  int axis = -1;
  i64 tile_extent = 0;
  Bits bits = 0;
  Shape order;
  OpCode combiner = OpCode::add;
  int check = -1;  // an index into Function::checks

  Value result() const { return results.front(); }
};

struct Parameter {
  ParameterKind kind = ParameterKind::in;
  DType dtype = DType::f32;
  int rank = 0;
  Shape piece;    // of an Out; an entry may be `whole`
  Bits bits = 0;  // of a Const

  bool is_tensor() const { return kind != ParameterKind::scalar && kind != ParameterKind::constant; }
};

/// Where a check is made.
enum class CheckPlace : std::uint8_t {
  proved,  // nowhere: it cannot fail
  launch,  // on the host, from the launch's sizes; if they leave a doubt, in the kernel
  kernel,
};

struct Check {
  SourceLocation where;
  std::string subject;  // what the error says
  bool is_index = false;
  CheckPlace place = CheckPlace::kernel;
};

/// `load_like` pairs an input with an output, and a launch is refused unless their extents are equal.
struct SameExtents {
  int input = -1;
  int output = -1;
  SourceLocation where;
};

struct Function {
  std::string name;
  SourceLocation where;
  std::vector<Parameter> parameters;
  std::vector<Type> types;
  std::vector<Check> checks;
  std::vector<SameExtents> same_extents;
  Region body;

  const Type& type(Value value) const { return types[value]; }
  Value new_value(const Type& type) {
    types.push_back(type);
    return count_of(types) - 1;
  }
  /// The highest rank of an output.
  int grid_rank() const;
};

/// Calls `visit` on each operation in program order, an operation before those inside it.
template <class AnyRegion, class Visit>
void walk(AnyRegion& region, Visit&& visit) {
  for (auto& op : region.ops) {
    visit(op);
    for (auto& inner : op.regions) walk(inner, visit);
  }
}

// A loop's operands are begin, end, step and the carried values; its region's arguments, the index and those values.
inline constexpr int loop_bound_count = 3;

/// The tile indices of a load or store: one an axis, or none for a whole piece.
inline std::span<const Value> access_indices(const Op& op) {
  return std::span(op.operands).subspan(op.code == OpCode::store ? 1 : 0);
}
/// The tile that a load or store moves.
inline Value accessed_value(const Op& op) { return op.code == OpCode::store ? op.operands.front() : op.result(); }

/// Replaces each use of a value `v` by `replacements[v]`, following chains; -1 keeps it.
void replace_uses(Region& region, const std::vector<Value>& replacements);

/// Who defines and who uses each value. It points into the function, which must not change meanwhile.
class Uses {
 public:
  explicit Uses(const Function& function);

  /// Null for a region's argument.
  const Op* definition(Value value) const { return definitions_[value]; }
  /// The operation that defines `value`, if it has that code.
  const Op* defined_by(Value value, OpCode code) const;
  /// One entry a use. A yield counts as a use by the operation that owns its region.
  const std::vector<const Op*>& users(Value value) const { return users_[value]; }
  /// The region that defines `value`, and the operation that owns that region (null for the function's body).
  const Region& region(Value value) const { return *regions_[value]; }
  const Op* owner(Value value) const { return owners_[value]; }
  /// The operations that touch a tensor's memory, in program order.
  const std::vector<const Op*>& accesses(int parameter) const { return accesses_[parameter]; }
  /// The number in every element, if `value` is a constant or a broadcast of one.
  std::optional<Bits> constant(Value value) const;

 private:
  void scan(const Region& region, const Op* owner);

  std::vector<const Op*> definitions_;
  std::vector<std::vector<const Op*>> users_;
  std::vector<const Region*> regions_;
  std::vector<const Op*> owners_;
  std::vector<std::vector<const Op*>> accesses_;
};

}  // namespace tegula::detail::ir
