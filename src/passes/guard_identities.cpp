#include "passes/guard_identities.hpp"

#include <cmath>
#include <unordered_map>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"

namespace tegula::detail::passes {
namespace {

bool is_same_number(DType dtype, ir::Bits a, ir::Bits b) {
  if (!ir::is_float(dtype)) return a == b;
  const double first = ir::float_value(dtype, a), second = ir::float_value(dtype, b);
  return first == second || (std::isnan(first) && std::isnan(second));
}

bool keeps_identity(const ir::Function& function, const ir::Uses& uses, const ir::Op& reduction) {
  const ir::Region& region = reduction.regions[0];
  const int count = count_of(reduction.results);
  std::unordered_map<ir::Value, std::optional<ir::Bits>> numbers;
  const auto number = [&](ir::Value value) { return numbers.contains(value) ? numbers[value] : uses.constant(value); };
  for (int index = 0; index < 2 * count; ++index)
    numbers[region.arguments[index]] = uses.constant(reduction.operands[count + index % count]);
  for (const ir::Op& op : region.ops) {
    if (!ir::is_elementwise(op.code) || op.code == OpCode::inline_ptx) continue;
    std::array<ir::Bits, 3> operands{};
    bool is_known = true;
    for (int index = 0; index < count_of(op.operands); ++index) {
      const std::optional<ir::Bits> operand = number(op.operands[index]);
      operands.at(index) = operand.value_or(0);
      is_known = is_known && operand;
    }
    const DType from = function.type(op.operands.back()).dtype, to = function.type(op.result()).dtype;
    if (is_known) numbers[op.result()] = ir::evaluate(op.code, from, to, operands);
  }
  for (int index = 0; index < count; ++index) {
    const std::optional<ir::Bits> result = number(region.yields[index]), identity = number(region.arguments[index]);
    if (!result || !identity || !is_same_number(function.type(region.yields[index]).dtype, *result, *identity))
      return false;
  }
  return true;
}

}  // namespace

void guard_identities(ir::Function& function) {
  const ir::Uses uses(function);
  ir::replace_ops(function, [&](const ir::Op& op, ir::OpWriter& write) -> std::optional<ir::Value> {
    if (op.code != OpCode::reduce || op.regions.empty() || keeps_identity(function, uses, op)) return std::nullopt;
    ir::Op guarded = op;
    guarded.operands.resize(op.results.size());
    ir::combine_only(function, guarded, write.constant(DType::boolean, 1, write.type(op.operands[0]).shape));
    guarded.operands.insert(guarded.operands.end(), op.operands.begin() + count_of(op.results), op.operands.end());
    guarded.operands.push_back(write.constant(DType::boolean, 0));
    write.ops.push_back(std::move(guarded));
    return op.result();
  });
}

}  // namespace tegula::detail::passes
