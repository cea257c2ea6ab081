// Gathers and scatters: accesses in which each element has an address of its own.
#include "backends/tileir/lowering/lowering.hpp"

namespace tegula::detail::tileir {
namespace {

/// `optional` are the operands after `given`, each of which has a flag. Tegula numbers orders and scopes as Tile IR
/// does.
Instruction pointer_access(Code code, Values given, const Values& optional, unsafe::Order order, unsafe::Scope scope,
                           std::vector<Hint> hints) {
  const bool has_scope = order != unsafe::Order::weak;
  u64 flags = (has_scope ? 1U : 0U) | (hints.empty() ? 0U : 2U);
  for (std::size_t index = 0; index < optional.size(); ++index) {
    if (!optional[index]) continue;
    flags |= u64{4} << index;
    given.push_back(optional[index]);
  }
  Instruction access{code, {flags, static_cast<u64>(order)}, ids_of(given)};
  if (has_scope) access.numbers.push_back(static_cast<u64>(scope));
  access.hints = std::move(hints);
  return access;
}

Value element_pointers(Lowering& lowering, const ir::Op& op, DType dtype, Value mask) {
  const ir::IndexedOperands indexed = ir::indexed_operands(lowering.function, op);
  if (op.parameter < 0) {
    const Type type{lowering.stored_as(dtype), mask.shape(), Type::Kind::pointers};
    return lowering.build.apply(Code::int_to_ptr, type, {lowering.get(indexed.indices[0])});
  }
  Value elements = lowering.build.index(0);
  for (int axis = 0; axis < count_of(indexed.indices); ++axis) {
    const Value at = reach_of(lowering, op.parameter, op.piece_of, axis).start + lowering.get(indexed.indices[axis]);
    const bool is_unit = axis == lowering.specialization.tensors[op.parameter].unit_axis;
    elements = elements + (is_unit ? at : at * lowering.wide_input(Input::Kind::step, op.parameter, axis));
  }
  // Even in an element that is off, an offset may not overflow.
  return offset(lowering.input(Input::Kind::address, op.parameter), select(mask, elements, 0));
}

}  // namespace

Value offset(Value pointer, Value elements) {
  pointer = broadcast(pointer, elements.shape());
  return elements.known() == 0 ? pointer : pointer.builder->apply(Code::offset, pointer.type(), {pointer, elements});
}

Values load_pointers(Value pointers, Value mask, Value padding, Value token, unsafe::Order order, unsafe::Scope scope,
                     std::vector<Hint> hints) {
  const Values optional{broadcast(mask, pointers.shape()), padding, token};
  return pointers.builder->append(
      pointer_access(Code::load_ptr_tko, {pointers}, optional, order, scope, std::move(hints)),
      {padding.type(), Type::token()});
}

Value store_pointers(Value pointers, Value values, Value mask, Value token, unsafe::Order order, unsafe::Scope scope) {
  const Values optional{broadcast(mask, pointers.shape()), token};
  return pointers.builder->append(pointer_access(Code::store_ptr_tko, {pointers, values}, optional, order, scope, {}),
                                  {Type::token()})[0];
}

void lower_indexed_access(Lowering& lowering, const ir::Op& op) {
  const ir::IndexedOperands indexed = ir::indexed_operands(lowering.function, op);
  const ir::Type& type = lowering.function.type(op.results.empty() ? indexed.values[0] : op.result());
  const Value mask = lowering.get(indexed.mask) & lowering.own_elements(type.shape);
  const Value pointers = element_pointers(lowering, op, type.dtype, mask);
  const Value padding = lowering.build.constant({pointers.element(), pointers.shape()}, op.bits);
  const bool is_bool = type.dtype == DType::boolean;
  in_order(lowering, op, [&](Value token) {
    if (op.code == OpCode::scatter) {
      // Weak stores to one element would race, even within a program.
      const bool is_weak = op.memory_order == unsafe::Order::weak;
      const Value values = lowering.get(indexed.values[0]);
      return store_pointers(pointers, is_bool ? resize(values, Element::i8) : values, mask, token,
                            is_weak ? unsafe::Order::relaxed : op.memory_order,
                            is_weak ? unsafe::Scope::program : op.scope);
    }
    if (op.code == OpCode::atomic) {
      const Values updated = update_atomically(lowering, op, pointers, mask, token);
      lowering.bind(op.result(), select(mask, updated[0], padding));
      return updated[1];
    }
    const Values loaded = load_pointers(pointers, mask, padding, token, op.memory_order, op.scope);
    lowering.bind(op.result(), is_bool ? is_unequal(loaded[0], 0) : loaded[0]);
    return loaded[1];
  });
}

}  // namespace tegula::detail::tileir
