// Run-time checks and printing. Tile IR's own assert would lose the context, so a failure is noted and the program
// carries on.
#include "backends/tileir/lowering/lowering.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::tileir {
namespace {

void note_failure(Lowering& lowering, const ir::Op& op, Value has_failed, const Operand& index, const Operand& count) {
  FirstFailure& failure = lowering.failure;
  const Value is_first = has_failed & is_equal(failure.check, 0);
  failure = {select(is_first, op.check + 1, failure.check), select(is_first, index, failure.index),
             select(is_first, count, failure.count)};
}

/// A label is text, and no part of the format.
std::string escaped(std::string_view label) {
  std::string pattern;
  for (const char letter : label.substr(0, label.find('\0'))) pattern.append(letter == '%' ? 2 : 1, letter);
  return pattern;
}

}  // namespace

void lower_check(Lowering& lowering, const ir::Op& op) {
  const Values x = lowering.get(op.operands);
  if (!lowering.remains(op)) {
    if (op.code != OpCode::check) lowering.bind(op.result(), x[op.code == OpCode::check_index ? 0 : 2]);
    return;
  }
  if (op.code == OpCode::check) return note_failure(lowering, op, ~x[0], 0, 0);
  const Value is_in_range = x[0].as_unsigned() < x[1];
  if (op.code == OpCode::check_index) {
    note_failure(lowering, op, ~is_in_range, x[0], x[1]);
    lowering.has_passed[op.result()] = is_in_range;
    return lowering.bind(op.result(), select(is_in_range, x[0], x[1]));
  }
  const Value is_bad = x[2] & ~is_in_range & lowering.own_elements(lowering.function.type(op.result()).shape);
  const Value has_failed = any(is_bad);
  const Values index = lowering.build.branch(
      has_failed, [&] { return Values{greatest(select(is_bad, x[0], 0))}; }, [&] { return Values{x[1]}; });
  note_failure(lowering, op, has_failed, index[0], x[1]);
  lowering.bind(op.result(), x[2] & is_in_range);
}

/// The first program to put the tag in the claim fills the record.
void report_failure(Lowering& lowering) {
  using enum Input::Kind;
  Builder& build = lowering.build;
  const FirstFailure& failure = lowering.failure;
  const auto report = [&] {
    const Value tag = lowering.input(failure_tag), start = build.apply(Code::make_token, Type::token(), {});
    const Values claim =
        modify_pointers(AtomicMode::exchange, lowering.input(failure_claim), tag, build.constant({Element::i1}, 1),
                        start, unsafe::Order::relaxed, unsafe::Scope::device);
    const Value is_first = is_unequal(claim[0], tag);
    const Values fields{resize(failure.check, Element::i64), failure.index, failure.count,
                        lowering.input(failure_node)};
    for (int field = 0; field < count_of(fields); ++field) {
      store_pointers(offset(lowering.input(failure_record), build.index(field)), fields[field], is_first, claim[1],
                     unsafe::Order::weak, unsafe::Scope::device);
    }
    return Values();
  };
  build.branch(is_unequal(failure.check, 0), report, [] { return Values(); });
}

/// A line for each element, as on the other devices.
void lower_print(Lowering& lowering, const ir::Op& op) {
  Builder& build = lowering.build;
  const DType dtype = lowering.function.type(op.operands[0]).dtype;
  const Shape& shape = lowering.function.type(op.operands[0]).shape;
  const auto repeated = [](int count) { return join(std::vector<std::string>(count, "%lld"), ", "); };
  const std::string pattern = text("({}) {}{} = {}\n", repeated(lowering.specialization.grid_rank), escaped(op.text),
                                   shape.rank() > 0 ? text("[{}]", repeated(shape.rank())) : "",
                                   ir::is_float(dtype)    ? text("%.{}g", ir::printed_digits(dtype))
                                   : ir::is_signed(dtype) ? "%lld"
                                                          : "%llu");
  const DType wide = ir::is_narrow(dtype) ? DType::f32 : dtype;
  const Value tile = convert(lowering, convert(lowering, lowering.get(op.operands[0]), dtype, wide), wide,
                             ir::is_float(dtype) ? DType::f64 : DType::i64);
  const auto print_element = [&](const Values& state) {
    Values operands(lowering.position.begin(), lowering.position.begin() + lowering.specialization.grid_rank);
    const Shape strides = row_major_strides(shape);
    for (int axis = 0; axis < shape.rank(); ++axis) operands.push_back(state[0] / strides[axis] % shape[axis]);
    const Value element = extract(tile, filled_shape(shape.rank(), 1), {operands.end() - shape.rank(), operands.end()});
    operands.insert(operands.end(), {reshape(element, {}), state[1]});
    return build.append({Code::print_tko, {1}, ids_of(operands), count_of(operands) - 1, pattern}, {Type::token()});
  };
  in_order(lowering, op, [&](Value token) {
    return build.count(build.index(0), build.index(element_count(shape)), 1, {token}, print_element)[0];
  });
}

}  // namespace tegula::detail::tileir
