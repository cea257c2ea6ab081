#include "passes/simplify.hpp"

#include <unordered_map>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes {
namespace {

using namespace ir;

class Simplifier {
 public:
  explicit Simplifier(Function& function)
      : function_(function),
        replacements_(function.types.size(), -1),
        constants_(function.types.size()),
        reshaped_from_(function.types.size(), -1) {}

  void simplify(Region& region) {
    std::vector<std::string> added;
    std::vector<Op> kept;
    for (Op& op : region.ops) {
      replace(op.operands);
      for (Region& inner : op.regions) simplify(inner);
      fold(op);
      if (const Value same = forwarded(op); same >= 0) {
        replacements_[op.result()] = same;
        continue;
      }
      if (op.code == OpCode::check && constants_[op.operands[0]] == 1) continue;

      if (is_mergeable(op)) {
        const auto [entry, is_new] = available_.emplace(key(op), op.result());
        if (!is_new) {
          replacements_[op.result()] = entry->second;
          continue;
        }
        added.push_back(entry->first);
      }
      kept.push_back(std::move(op));
    }
    region.ops = std::move(kept);
    replace(region.yields);
    for (const std::string& key : added) available_.erase(key);
  }

 private:
  void replace(std::vector<Value>& values) const {
    for (Value& value : values) {
      if (replacements_[value] >= 0) value = replacements_[value];
    }
  }

  /// Loads stay apart: merged, one tile might have to be in registers and shared memory at once.
  /// A repeated check_index can go, since the first has already failed if it would.
  static bool is_mergeable(const Op& op) {
    const Family family = info(op.code).family;
    return family == Family::source || family == Family::elementwise ||
           (family == Family::tile && op.regions.empty()) || op.code == OpCode::check_index;
  }

  std::string key(const Op& op) const {
    return text("{} {} {} {}{}", info(op.code).name, describe(function_.type(op.result())), join(op.operands, ","),
                op.bits, describe_attributes(op));
  }

  /// Rewrites `op` in place, and notes what is known of its result.
  void fold(Op& op) {
    // PTX and approximations may give other bits on the device than here.
    if (is_elementwise(op.code) && op.code != OpCode::inline_ptx && !op.is_approximate &&
        function_.type(op.result()).is_scalar() &&
        std::all_of(op.operands.begin(), op.operands.end(), [&](Value value) { return constants_[value]; })) {
      std::array<Bits, 3> operands{};
      for (std::size_t i = 0; i < op.operands.size(); ++i) operands.at(i) = constants_[op.operands[i]].value_or(0);
      op.bits =
          evaluate(op.code, function_.type(op.operands.back()).dtype, function_.type(op.result()).dtype, operands);
      op.code = OpCode::constant;
      op.operands.clear();
    }
    if (op.code == OpCode::constant) constants_[op.result()] = op.bits;
    if (op.code == OpCode::reshape) {
      if (reshaped_from_[op.operands[0]] >= 0) op.operands[0] = reshaped_from_[op.operands[0]];
      reshaped_from_[op.result()] = op.operands[0];
    }
  }

  /// The operand that `op` returns unchanged, or -1.
  Value forwarded(const Op& op) const {
    if (op.code == OpCode::reshape && function_.type(op.operands[0]) == function_.type(op.result())) {
      return op.operands[0];
    }
    if (op.code == OpCode::select && constants_[op.operands[0]]) {
      return op.operands[constants_[op.operands[0]] == 1 ? 1 : 2];
    }
    const bool commutes = op.code == OpCode::add || op.code == OpCode::multiply;
    if (!(commutes || op.code == OpCode::subtract || op.code == OpCode::divide)) return -1;
    if (!is_integer(function_.type(op.result()).dtype)) return -1;
    const Bits neutral = op.code == OpCode::add || op.code == OpCode::subtract ? 0 : 1;
    if (constants_[op.operands[1]] == neutral) return op.operands[0];
    return commutes && constants_[op.operands[0]] == neutral ? op.operands[1] : -1;
  }

  Function& function_;
  std::vector<Value> replacements_;
  std::vector<std::optional<Bits>> constants_;
  std::vector<Value> reshaped_from_;
  std::unordered_map<std::string, Value> available_;
};

}  // namespace

void simplify(Function& function) { Simplifier(function).simplify(function.body); }

}  // namespace tegula::detail::passes
