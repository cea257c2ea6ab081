#include "ir/verifier.hpp"

#include "ir/op_table.hpp"
#include "ir/type_rules.hpp"
#include "support/text.hpp"

namespace tegula::detail::ir {
namespace {

class ScopeChecker {
 public:
  explicit ScopeChecker(const Function& function) : function_(function), states_(function.types.size()) {}

  void check(const Region& region, SourceLocation where, int depth) {
    if (depth > max_nesting) fail_at(where, "loops and branches nest more than {} deep", max_nesting);
    define(region.arguments, where);
    for (const Op& op : region.ops) {
      use(op.operands, op.where);
      for (const Region& inner : op.regions) check(inner, op.where, depth + 1);
      define(op.results, op.where);
      if (!op.extension) check_types(function_, op);
    }
    use(region.yields, where);
    retire(region.arguments);
    for (const Op& op : region.ops) retire(op.results);
  }

 private:
  enum class State : std::uint8_t { unseen, visible, retired };

  State& state(Value value, SourceLocation where) {
    if (value < 0 || value >= count_of(states_)) fail_at(where, "value {} does not exist", value);
    return states_[value];
  }
  void define(const std::vector<Value>& values, SourceLocation where) {
    for (const Value value : values) {
      if (state(value, where) != State::unseen) fail_at(where, "a value is defined twice");
      states_[value] = State::visible;
    }
  }
  void use(const std::vector<Value>& values, SourceLocation where) {
    for (const Value value : values) {
      if (state(value, where) != State::visible) fail_at(where, "a value is used outside the scope that defines it");
    }
  }
  void retire(const std::vector<Value>& values) {
    for (const Value value : values) states_[value] = State::retired;
  }

  const Function& function_;
  std::vector<State> states_;
};

/// Whether `count` is the number of tiles of `tile_extent` along `axis` of the tensor that `access` reaches.
bool counts_tiles(const Uses& uses, Value count, const Op& access, int axis, i64 tile_extent) {
  const Op* op = uses.defined_by(count, OpCode::tile_count);
  return op != nullptr && op->parameter == access.parameter && op->axis == axis && op->tile_extent == tile_extent;
}

[[noreturn]] void refuse_index(const Op& op, int axis) {
  fail_at(op.where, "{}: the index on axis {} has no bounds check", info(op.code).name, axis);
}

/// The mask must have passed through a check of each index, the last axis's last.
void check_indexed_obligations(const Function& function, const Uses& uses, const Op& access) {
  const IndexedOperands indexed = indexed_operands(function, access);
  Value mask = indexed.mask;
  for (int axis = count_of(indexed.indices) - 1; axis >= 0; --axis) {
    const Op* check = uses.defined_by(mask, OpCode::check_elements);
    if (check == nullptr || check->operands[0] != indexed.indices[axis] ||
        !counts_tiles(uses, check->operands[1], access, axis, 1)) {
      refuse_index(access, axis);
    }
    mask = check->operands[2];
  }
}

void check_extract_obligations(const Function& function, const Uses& uses, const Op& extract) {
  const Shape& part = function.type(extract.result()).shape;
  for (int axis = 0; axis < part.rank(); ++axis) {
    const Op* check = uses.defined_by(extract.operands[1 + axis], OpCode::check_index);
    const i64 parts = function.type(extract.operands[0]).shape[axis] / part[axis];
    if (check == nullptr || uses.constant(check->operands[1]) != parts) refuse_index(extract, axis);
  }
}

/// Each tile index must have been checked against the number of such tiles in that very tensor.
void check_obligations(const Function& function, const Uses& uses, const Op& access) {
  const Shape& tile = function.type(accessed_value(access)).shape;
  const auto indices = access_indices(access);
  for (int axis = 0; access.addressing == Addressing::tile && axis < count_of(indices); ++axis) {
    const Op* check = uses.defined_by(indices[axis], OpCode::check_index);
    if (check == nullptr || !counts_tiles(uses, check->operands[1], access, axis, tile[axis]))
      refuse_index(access, axis);
  }
  const auto matches = [&](const SameExtents& pair) {
    return pair.input == access.parameter && pair.output == access.piece_of;
  };
  if (access.piece_of >= 0 && access.piece_of != access.parameter &&
      std::none_of(function.same_extents.begin(), function.same_extents.end(), matches)) {
    fail_at(access.where, "load_like: nothing requires the two tensors' extents to be equal");
  }
}

/// Ragged outputs share one table, which nothing may write.
void check_segment_table(const Function& function) {
  const int axis = function.ragged_axis();
  if (axis < 0) return;
  const Parameter& last = function.parameters[function.segment_table()];
  const Parameter& first = *std::ranges::find(function.parameters, axis, &Parameter::ragged_axis);
  const auto follows_table = [&](const Parameter& own) {
    return own.ragged_axis < 0 || (own.ragged_axis == axis && own.kind == ParameterKind::out && axis < own.rank &&
                                   own.piece[axis] == first.piece[axis]);
  };
  if (last.kind != ParameterKind::in || last.dtype != DType::i64 || last.rank != 2 ||
      !std::ranges::all_of(function.parameters, follows_table))
    fail_at(function.where, "the ragged outputs do not share one segment table");
}

}  // namespace

void verify_structure(const Function& function) {
  if (!function.body.arguments.empty() || !function.body.yields.empty()) {
    fail_at(function.where, "a kernel's body takes and yields no values");
  }
  ScopeChecker(function).check(function.body, function.where, 0);
}

void verify(const Function& function) {
  verify_structure(function);
  check_segment_table(function);
  const Uses uses(function);
  walk(function.body, [&](const Op& op) {
    if (is_tile_access(op.code)) check_obligations(function, uses, op);
    if (is_indexed_access(op.code) && op.parameter >= 0) check_indexed_obligations(function, uses, op);
    if (op.code == OpCode::extract) check_extract_obligations(function, uses, op);
  });
}

}  // namespace tegula::detail::ir
