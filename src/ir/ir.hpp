// The IR: typed SSA values, operations with source lines, and nested regions for loops and branches.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <tegula/detail/opcode.hpp>
#include <tegula/detail/signature.hpp>
#include <utility>
#include <vector>

#include "ir/number.hpp"

namespace tegula::detail::ir {

// Limits on one kernel. They keep tracing, compiling and every recursion over the IR quick.
inline constexpr i64 max_tile_elements = i64{1} << 20;
inline constexpr int max_operations = 100'000;
inline constexpr int max_nesting = 32;
inline constexpr int max_parameters = 32;
inline constexpr std::size_t max_text_bytes = 16384;  // of a label or of inline PTX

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

/// What a later layer's compiler attaches to an operation. The passes here keep it, and do not look inside.
struct Extension {
  Extension() = default;
  Extension(const Extension&) = default;
  Extension& operator=(const Extension&) = default;
  virtual ~Extension() = default;

  virtual std::string describe() const = 0;
  /// Whether the operation must stay though nothing uses its results.
  virtual bool has_effect() const = 0;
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
  Addressing addressing = Addressing::tile;
  AtomicKind atomic = AtomicKind::add;
  unsafe::Order memory_order = unsafe::Order::weak;
  unsafe::Scope scope = unsafe::Scope::device;
  bool is_approximate = false;
  bool is_while = false;
  // These four say what the kernel asked for. Passes act on them before any back end runs, and they are not printed.
  bool is_padding_stated = false;  // of a load or gather
  bool may_round_twice = false;    // of a cast whose result is then corrected
  bool is_update = false;          // of a select that puts a part into a tile, and so is no mask of the kernel's
  bool follows_order = false;      // of a take by a sort's positions, which exist only where their elements do
  std::string text;
  std::shared_ptr<const Extension> extension;

  Value result() const { return results.front(); }
};

struct Parameter {
  ParameterKind kind = ParameterKind::in;
  DType dtype = DType::f32;
  int rank = 0;
  Shape piece;    // of an Out; an entry may be `whole`
  Bits bits = 0;  // of a Const
  /// Along this axis of an Out, the segment table says where each piece lies, and `piece` is only its greatest extent.
  int ragged_axis = -1;

  /// Whether a piece may be less than the whole axis.
  bool is_split_along(int axis) const {
    return kind == ParameterKind::out && (piece[axis] != whole || axis == ragged_axis);
  }
  bool is_written() const { return kind == ParameterKind::out || kind == ParameterKind::atomic; }
  bool is_tensor() const { return kind != ParameterKind::scalar && kind != ParameterKind::constant; }
};

/// Where a check is made.
enum class CheckPlace : std::uint8_t {
  unexamined,  // in the kernel, with no proof tried
  proved,      // nowhere: it cannot fail
  hoisted,     // nowhere: checks before its loop cover it
  // These two are both tried on each launch's sizes, and made in the kernel if those leave a doubt.
  launch,  // it depends on those sizes alone
  kernel,  // it depends on data
};

enum class CheckKind : std::uint8_t {
  assertion,     // `subject` is the error's message
  precondition,  // likewise, but it refuses the launch
  tile_index,    // `subject` is what was indexed
  element_index,
};

struct Check {
  SourceLocation where;
  std::string subject;
  CheckKind kind = CheckKind::assertion;
  CheckPlace place = CheckPlace::unexamined;
  std::vector<int> covered_by{};  // of a hoisted check
  std::string_view reason{};      // for its place

  bool is_index() const { return kind == CheckKind::tile_index || kind == CheckKind::element_index; }
  std::string_view unit() const { return kind == CheckKind::tile_index ? "tile" : "element"; }
  bool is_settled() const { return place == CheckPlace::proved || place == CheckPlace::hoisted; }
};

/// `load_like` pairs an input with an output, and a launch is refused unless their extents are equal.
struct SameExtents {
  int input = -1;
  int output = -1;
  SourceLocation where;
};

struct KernelName {
  std::string name;
  SourceLocation where;
};

struct Function {
  std::string name;
  SourceLocation where;
  /// The user's kernel, if this one only prepares a launch of it. Failures are reported as that kernel's.
  std::optional<KernelName> prepares;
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
  /// How many axes of the grid its outputs and operations speak of.
  int grid_rank() const;
  /// That of its ragged outputs, or -1 if it has none.
  int ragged_axis() const;
  /// With ragged outputs, the last parameter is an i64 matrix with a row of SegmentFields for each position of the grid
  /// along their axis. A program whose `index` there is negative does not run. The offsets come just before it.
  int segment_table() const { return count_of(parameters) - 1; }
};

/// Calls `visit` on each operation in program order, an operation before those inside it.
template <class AnyRegion, class Visit>
void walk(AnyRegion& region, Visit&& visit) {
  for (auto& op : region.ops) {
    visit(op);
    for (auto& inner : op.regions) walk(inner, visit);
  }
}

inline constexpr int segment_fields = 4;

// A loop's operands are begin, end, step and the carried values; its region's arguments, the index and those values.
inline constexpr int loop_bound_count = 3;

/// The tile indices of a load or store: one an axis, or none for a whole piece.
inline std::span<const Value> access_indices(const Op& op) {
  return std::span(op.operands).subspan(op.code == OpCode::store ? 1 : 0);
}
/// The tile that a load or store moves.
inline Value accessed_value(const Op& op) { return op.code == OpCode::store ? op.operands.front() : op.result(); }

/// The operands of a gather, scatter or atomic. With no parameter, the one index is an address.
struct IndexedOperands {
  Value mask;
  std::span<const Value> indices;
  std::span<const Value> values;
};
IndexedOperands indexed_operands(const Function& function, const Op& op);

/// The tiles that a reduce or scan combines. A reduce with a region has their identities after them.
inline std::span<const Value> combined_tiles(const Op& op) { return std::span(op.operands).first(op.results.size()); }

bool is_unsafe(const Op& op);
/// Where the function first does something unsafe, if it does.
std::optional<SourceLocation> first_unsafe(const Function& function);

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
  /// The operations that may touch a tensor's memory, in program order. Any access by address may.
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
