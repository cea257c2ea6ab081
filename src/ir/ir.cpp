#include "ir/ir.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::ir {

int Function::grid_rank() const {
  int rank = 0;
  for (const Parameter& parameter : parameters) rank = std::max(rank, parameter.piece.rank());
  walk(body, [&](const Op& op) {
    if (op.code == OpCode::program_id) rank = std::max(rank, op.axis + 1);
  });
  return rank;
}

int Function::ragged_axis() const {
  int axis = -1;
  for (const Parameter& parameter : parameters) axis = std::max(axis, parameter.ragged_axis);
  return axis;
}

IndexedOperands indexed_operands(const Function& function, const Op& op) {
  const std::size_t count = op.parameter >= 0 ? function.parameters[op.parameter].rank : 1;
  const std::span operands(op.operands);
  return {operands[0], operands.subspan(1, count), operands.subspan(1 + count)};
}

bool is_unsafe(const Op& op) {
  if (info(op.code).family == Family::memory) return op.parameter < 0 || op.addressing == Addressing::unchecked;
  return op.code == OpCode::address || op.code == OpCode::stride || op.code == OpCode::assume ||
         op.code == OpCode::inline_ptx;
}

std::optional<SourceLocation> first_unsafe(const Function& function) {
  std::optional<SourceLocation> first;
  walk(function.body, [&](const Op& op) {
    if (!first && is_unsafe(op)) first = op.where;
  });
  return first;
}

void replace_uses(Region& region, const std::vector<Value>& replacements) {
  const auto replace = [&](std::vector<Value>& values) {
    for (Value& value : values) {
      while (value < count_of(replacements) && replacements[value] >= 0) value = replacements[value];
    }
  };
  for (Op& op : region.ops) {
    replace(op.operands);
    for (Region& inner : op.regions) replace_uses(inner, replacements);
  }
  replace(region.yields);
}

Uses::Uses(const Function& function)
    : definitions_(function.types.size()),
      users_(function.types.size()),
      regions_(function.types.size()),
      owners_(function.types.size()),
      accesses_(function.parameters.size()) {
  scan(function.body, nullptr);
}

void Uses::scan(const Region& region, const Op* owner) {
  const auto place = [&](Value value, const Op* definition) {
    definitions_[value] = definition;
    regions_[value] = &region;
    owners_[value] = owner;
  };
  for (const Value argument : region.arguments) place(argument, nullptr);
  for (const Op& op : region.ops) {
    for (const Value operand : op.operands) users_[operand].push_back(&op);
    for (int tensor = 0; info(op.code).family == Family::memory && tensor < count_of(accesses_); ++tensor) {
      if (op.parameter < 0 || op.parameter == tensor) accesses_[tensor].push_back(&op);
    }
    for (const Region& inner : op.regions) scan(inner, &op);
    for (const Value result : op.results) place(result, &op);
  }
  for (const Value yielded : region.yields) users_[yielded].push_back(owner);
}

const Op* Uses::defined_by(Value value, OpCode code) const {
  const Op* op = definition(value);
  return op != nullptr && op->code == code ? op : nullptr;
}

std::optional<Bits> Uses::constant(Value value) const {
  while (const Op* broadcast = defined_by(value, OpCode::broadcast)) value = broadcast->operands[0];
  if (const Op* op = defined_by(value, OpCode::constant)) return op->bits;
  return std::nullopt;
}

}  // namespace tegula::detail::ir
