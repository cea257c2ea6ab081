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
      check_types(function_, op);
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

/// Each tile index must have been checked against the number of such tiles in that very tensor.
void check_obligations(const Function& function, const Uses& uses, const Op& access) {
  const Shape& tile = function.type(accessed_value(access)).shape;
  const auto indices = access_indices(access);
  for (int axis = 0; axis < count_of(indices); ++axis) {
    const Op* check = uses.defined_by(indices[axis], OpCode::check_index);
    const Op* count = check != nullptr ? uses.defined_by(check->operands[1], OpCode::tile_count) : nullptr;
    if (count == nullptr || count->parameter != access.parameter || count->axis != axis ||
        count->tile_extent != tile[axis]) {
      fail_at(access.where, "{}: the index on axis {} has no bounds check", info(access.code).name, axis);
    }
  }
  const auto matches = [&](const SameExtents& pair) {
    return pair.input == access.parameter && pair.output == access.piece_of;
  };
  if (access.piece_of >= 0 && access.piece_of != access.parameter &&
      std::none_of(function.same_extents.begin(), function.same_extents.end(), matches)) {
    fail_at(access.where, "load_like: nothing requires the two tensors' extents to be equal");
  }
}

}  // namespace

void verify(const Function& function) {
  if (!function.body.arguments.empty() || !function.body.yields.empty()) {
    fail_at(function.where, "a kernel's body takes and yields no values");
  }
  ScopeChecker(function).check(function.body, function.where, 0);
  const Uses uses(function);
  walk(function.body, [&](const Op& op) {
    if (op.code == OpCode::load || op.code == OpCode::store) check_obligations(function, uses, op);
  });
}

}  // namespace tegula::detail::ir
