// Atomics: Tile IR's own where it has them, and else a loop of compare-and-swap.
#include "backends/tileir/lowering/lowering.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::tileir {
namespace {

constexpr u64 has_mask = 1, has_token = 2;

std::optional<AtomicMode> native_mode(AtomicKind kind, DType dtype, cuda::Target target) {
  using enum AtomicMode;
  if (kind == AtomicKind::add && ir::is_float(dtype))
    return dtype != DType::tf32 && (dtype != DType::bf16 || target.sm >= 90) ? std::optional(addf) : std::nullopt;
  if (size_of(dtype) < 4 || (ir::is_float(dtype) && kind != AtomicKind::exchange)) return std::nullopt;
  switch (kind) {
    case AtomicKind::add: return add;
    case AtomicKind::min: return ir::is_signed(dtype) ? min : umin;
    case AtomicKind::max: return ir::is_signed(dtype) ? max : umax;
    case AtomicKind::bit_and: return bit_and;
    case AtomicKind::bit_or: return bit_or;
    case AtomicKind::bit_xor: return bit_xor;
    case AtomicKind::exchange: return exchange;
    default: return std::nullopt;
  }
}

Values compare_and_swap(const ir::Op& op, Value pointers, Value expected, Value wanted, Value mask, Value token) {
  return pointers.builder->append(
      {Code::atomic_cas_tko,
       {has_mask | has_token, static_cast<u64>(op.memory_order), static_cast<u64>(op.scope)},
       ids_of({pointers, expected, wanted, mask, token})},
      {wanted.type(), Type::token()});
}

/// Tile IR swaps only 32 or 64 bits, so an element of 16 is swapped in its aligned word, with its neighbour unchanged.
Values swap_until_done(const ir::Op& op, Value pointers, Value mask, Value token,
                       const std::function<Value(Value)>& update) {
  Builder& build = *pointers.builder;
  const Element element = pointers.element(), bits = integer_of(bits_in(element));
  const Type word{std::max(bits, Element::i32), pointers.shape()};
  const bool is_half = bits == Element::i16;
  const Value address = build.apply(Code::ptr_to_int, word.with(Element::i64), {pointers});
  const Value words =
      build.apply(Code::int_to_ptr, {word.element, word.shape, Type::Kind::pointers}, {address & (is_half ? -4 : -1)});
  const Value shift = is_half ? resize((address & 2) << 3, Element::i32) : Value();
  const auto element_in = [&](Value whole_word) {
    return reinterpret(is_half ? resize(whole_word.as_unsigned() >> shift, bits) : whole_word, element);
  };
  const auto is_done = [](const Values& state) { return ~any(state[0]); };
  const Values last = build.repeat_until({mask, build.constant(word, 0), token}, is_done, [&](const Values& state) {
    const Value is_waiting = state[0], guess = state[1];
    Value wanted = reinterpret(update(element_in(guess)), bits).as_unsigned();
    if (is_half) wanted = (resize(wanted, Element::i32) << shift) | (guess & ~(0xffff << shift));
    const Values swapped = compare_and_swap(op, words, guess, wanted, is_waiting, state[2]);
    return Values{is_waiting & is_unequal(swapped[0], guess), select(is_waiting, swapped[0], guess), swapped[1]};
  });
  return {element_in(last[1]), last[2]};
}

}  // namespace

Values modify_pointers(AtomicMode mode, Value pointers, Value operand, Value mask, Value token, unsafe::Order order,
                       unsafe::Scope scope) {
  return pointers.builder->append(
      {Code::atomic_rmw_tko,
       {has_mask | has_token, static_cast<u64>(order), static_cast<u64>(scope), static_cast<u64>(mode)},
       ids_of({pointers, operand, mask, token})},
      {operand.type(), Type::token()});
}

Values update_atomically(Lowering& lowering, const ir::Op& op, Value pointers, Value mask, Value token) {
  const Values values = lowering.get(ir::indexed_operands(lowering.function, op).values);
  const DType dtype = lowering.function.type(op.result()).dtype;
  if (const auto mode = native_mode(op.atomic, dtype, lowering.target))
    return modify_pointers(*mode, pointers, values[0], mask, token, op.memory_order, op.scope);
  if (op.atomic == AtomicKind::compare_exchange && size_of(dtype) >= 4)
    return compare_and_swap(op, pointers, values[1], values[0], mask, token);
  return swap_until_done(op, pointers, mask, token, [&](Value old) {
    if (const auto combiner = ir::combiner_of(op.atomic)) {
      const DType wide = ir::is_narrow(dtype) ? DType::f32 : dtype;
      const Value before = convert(lowering, old.with_sign(values[0].is_signed), dtype, wide);
      return convert(lowering, apply_binary(*combiner, before, convert(lowering, values[0], dtype, wide)), wide, dtype);
    }
    if (op.atomic == AtomicKind::exchange) return values[0];
    const Value bits = reinterpret(old, Element::i16);
    return select(is_equal(bits, reinterpret(values[1], Element::i16)), values[0], old);
  });
}

}  // namespace tegula::detail::tileir
