#include "gpu/thread/builder.hpp"

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "support/once_map.hpp"

namespace tegula::detail::gpu::thread {
namespace {

using passes::Interval;

Interval limits_of(DType dtype) {
  return ir::is_float(dtype) ? Interval{0, 1} : Interval{ir::lowest_integer(dtype), ir::highest_integer(dtype)};
}

bool lies_within(const Interval& range, DType dtype) {
  return range.low >= ir::lowest_integer(dtype) && range.high <= ir::highest_integer(dtype);
}

bool commutes(OpCode code) {
  using enum OpCode;
  return contains(std::array{add, multiply, bit_and, bit_or, bit_xor, minimum, maximum, equal, not_equal}, code);
}

}  // namespace

DType Expr::dtype() const { return builder->program_.types[value]; }

std::optional<ir::Bits> Expr::constant() const {
  const Builder::Definition& definition = builder->definition(*this);
  return definition.code == Code::constant ? std::optional(definition.bits) : std::nullopt;
}

Expr Expr::to(DType type) const { return builder->compute(OpCode::cast, {*this}, type); }
Expr Expr::like(i64 number) const { return builder->constant(dtype(), ir::convert(DType::i64, dtype(), number)); }

Op Builder::op(Code code, const Exprs& operands) const {
  Op op;
  op.code = code;
  op.where = where;
  for (const Expr operand : operands) op.operands.push_back(operand.value);
  return op;
}

Expr Builder::fresh(DType dtype) {
  program_.types.push_back(dtype);
  definitions_.emplace_back();
  ranges_.push_back(limits_of(dtype));
  return {this, count_of(program_.types) - 1};
}

Exprs Builder::add(Op op, const std::vector<DType>& results) {
  std::string key;
  const bool is_shared = is_pure(op.code) && results.size() == 1;
  if (is_shared) {
    key = {static_cast<char>(op.code),  static_cast<char>(op.arithmetic), static_cast<char>(op.query),
           static_cast<char>(op.dtype), static_cast<char>(results[0]),    static_cast<char>(op.parameter),
           static_cast<char>(op.count), op.is_approximate ? 'a' : 'e'};
    append_bytes(key, op.code == Code::constant ? op.bits : op.index);
    for (const Value operand : op.operands) append_bytes(key, operand);
    key += op.text;
    if (const auto found = known_.find(key); found != known_.end()) return {{this, found->second}};
  }
  Exprs values;
  for (const DType dtype : results) op.results.push_back(values.emplace_back(fresh(dtype)).value);
  if (is_shared) {
    Definition& definition =
        definitions_.back() = {op.code, op.arithmetic, {-1, -1, -1}, op.bits, op.index, op.count, op.is_exact};
    std::copy_n(op.operands.begin(), std::min<std::size_t>(op.operands.size(), 3), definition.operands.begin());
    known_[key] = op.result();
    // Constants stand at the very start, and so serve every block.
    if (op.code != Code::constant) learnt_.push_back(std::move(key));
  }
  (op.code == Code::constant ? blocks_.front() : blocks_.back()).push_back(std::move(op));
  return values;
}

void Builder::add(Code code, const Exprs& operands, int count) {
  Op effect = op(code, operands);
  effect.count = count;
  add(std::move(effect));
}

Expr Builder::constant(DType dtype, ir::Bits bits) {
  Op number = op(Code::constant);
  number.bits = bits;
  const Expr value = add(std::move(number), dtype);
  return ir::is_float(dtype) ? value : bound(value, ir::integer_value(dtype, bits), ir::integer_value(dtype, bits));
}

Expr Builder::bound(Expr value, i128 low, i128 high) {
  Interval& known = ranges_[value.value];
  if (low <= high) known = {std::max(known.low, low), std::min(known.high, high)};
  return value;
}

Expr Builder::query(Query query, DType dtype, int parameter, int index) {
  Op question = op(Code::query);
  question.query = query;
  question.parameter = parameter;
  question.index = index;
  return add(std::move(question), dtype);
}

Expr Builder::bounded_query(Query query, DType dtype, i64 low, i64 high, int parameter, int index) {
  return low == high ? constant(dtype, low) : bound(this->query(query, dtype, parameter, index), low, high);
}

Expr Builder::shuffle_xor(Expr value, int lanes) {
  if (const auto found = negations_.find(value.value); found != negations_.end()) {
    const auto [condition, source] = found->second;
    return negated_if(shuffle_xor({this, condition}, lanes), shuffle_xor({this, source}, lanes));
  }
  Op shuffle = op(Code::shuffle_xor, {value});
  shuffle.index = lanes;
  return value.constant() ? value : add(std::move(shuffle), value.dtype());
}

Exprs Builder::pinned(Exprs values) {
  for (Expr& value : values) value = add(op(Code::pin, {value}), value.dtype());
  return values;
}

Expr Builder::variable(Expr first) {
  const Expr declared = add(op(Code::variable), first.dtype());
  set(declared, first);
  return declared;
}

Block Builder::record(const std::function<void()>& body) {
  const std::size_t learnt = learnt_.size();
  blocks_.emplace_back();
  if (body) body();
  for (; learnt_.size() > learnt; learnt_.pop_back()) known_.erase(learnt_.back());
  Block block = std::move(blocks_.back());
  blocks_.pop_back();
  return block;
}

void Builder::branch(Expr condition, bool is_uniform, const std::function<void()>& then,
                     const std::function<void()>& otherwise) {
  if (const auto holds = condition.constant()) {
    if (const auto& arm = *holds != 0 ? then : otherwise) arm();
    return;
  }
  Op choice = op(Code::branch, {condition});
  choice.is_uniform = is_uniform;
  choice.blocks.push_back(record(then));
  choice.blocks.push_back(record(otherwise));
  add(std::move(choice));
}

void Builder::nest(Op op, const std::function<void()>& body) {
  op.blocks.push_back(record(body));
  add(std::move(op));
}

void Builder::loop(Expr begin, Expr end, int unroll, const std::function<void(Expr)>& body) {
  const DType dtype = begin.dtype(), counter = fits(begin, DType::i32) && fits(end, DType::i32) ? DType::i32 : dtype;
  Op counted = op(Code::loop, {begin.to(counter), end.to(counter)});
  const Expr position = bound(fresh(counter), range(begin).low, range(end).high - 1);
  counted.results = {position.value};
  counted.count = unroll;
  counted.is_uniform = true;
  nest(std::move(counted), [&] { body(position.to(dtype)); });
}

bool Builder::fits(Expr value, DType dtype) const { return lies_within(range(value), dtype); }

std::pair<Expr, i64> Builder::split(Expr value) const {
  const auto number_of = [&](Expr number) { return static_cast<i64>(range(number).low); };
  if (value.constant() && fits(value, DType::i32)) return {{}, number_of(value)};
  if (is(value, OpCode::add) && definition(value).is_exact && operand(value, 1).constant() &&
      fits(operand(value, 1), DType::i32))
    return {operand(value, 0), number_of(operand(value, 1))};
  return {value, 0};
}

/// Before any wrapping.
std::optional<Interval> Builder::range_of(OpCode code, const Exprs& operands, DType result) const {
  if (ir::is_float(result) || ir::is_float(operands.back().dtype())) return std::nullopt;
  const Interval &a = range(operands.front()), &b = range(operands.back());
  switch (code) {
    case OpCode::cast:
    case OpCode::bitcast: return a;
    case OpCode::negate: return Interval{-a.high, -a.low};
    case OpCode::select:
      return Interval{std::min(range(operands[1]).low, b.low), std::max(range(operands[1]).high, b.high)};
    case OpCode::bit_or:
    case OpCode::bit_xor:
      if (a.low < 0 || b.low < 0) return std::nullopt;
      return Interval{0, (i128{1} << std::bit_width(static_cast<u64>(std::max(a.high, b.high)))) - 1};
    default: return operands.size() == 2 ? passes::interval_of(code, operands[0].dtype(), a, b) : std::nullopt;
  }
}

Expr Builder::compute(OpCode code, Exprs operands, DType result, bool is_approximate) {
  const DType from = operands.back().dtype();
  const bool converts = code == OpCode::cast || code == OpCode::bitcast;
  if (!converts) result = ir::is_comparison(code) ? DType::boolean : from;
  if (converts && from == result) return operands[0];
  // Only what every device computes alike is folded.
  if (std::ranges::all_of(operands, [](Expr value) { return value.constant().has_value(); }) && !is_approximate &&
      code <= OpCode::fma) {
    std::array<ir::Bits, 3> numbers{};
    for (std::size_t i = 0; i < operands.size(); ++i) numbers.at(i) = definition(operands[i]).bits;
    return constant(result, ir::evaluate(code, from, result, numbers));
  }
  if (commutes(code) && operands[0].constant()) std::swap(operands[0], operands[1]);
  const std::optional<Interval> known = range_of(code, operands, result);
  const bool is_exact = known && lies_within(*known, result);
  if (is_exact && known->low == known->high) return constant(result, ir::wrap(result, static_cast<u64>(known->low)));
  if (const Expr simpler = simplify(code, operands, result); simpler.exists())
    return is_exact ? bound(simpler, known->low, known->high) : simpler;
  Op computation = op(Code::compute, operands);
  computation.arithmetic = code;
  computation.is_approximate = is_approximate;
  const bool divides = code >= OpCode::divide && code <= OpCode::ceil_divide,
             shifts = code == OpCode::shift_left || code == OpCode::shift_right;
  const Interval& right = range(operands.back());
  computation.is_exact = ir::is_integer(from) && (divides  ? right.low > 0
                                                  : shifts ? right.low >= 0 && right.high < 8 * size_of(from)
                                                           : is_exact);
  const Expr value = add(std::move(computation), result);
  return is_exact ? bound(value, known->low, known->high) : value;
}

Expr Builder::simplify(OpCode code, const Exprs& operands, DType result) {
  const Expr first = operands[0];
  if (code == OpCode::select) {
    if (const auto holds = first.constant()) return operands[*holds != 0 ? 1 : 2];
    if (is(first, OpCode::bit_not)) return select(operand(first, 0), operands[2], operands[1]);
    return operands[1].value == operands[2].value ? operands[1] : choose_extreme(first, operands[1], operands[2]);
  }
  if (code == OpCode::bitcast) {
    if (is(first, OpCode::bitcast)) return bitcast(operand(first, 0), result);
    const Definition& field = definition(first);
    if (field.code == Code::extract && field.count == 8 * size_of(result))
      return extract(operand(first, 0), field.index, field.count, result);
    return ir::is_integer(first.dtype()) && ir::is_integer(result) ? first.to(result) : Expr();
  }
  if (code == OpCode::cast) return simplify_cast(first, result);
  if (code == OpCode::bit_not && is(first, OpCode::bit_not)) return operand(first, 0);
  return operands.size() == 2 && !ir::is_float(first.dtype()) ? simplify_binary(code, first, operands[1]) : Expr();
}

u64 Builder::alignment(Expr value, int depth) const {
  constexpr int most = 1 << 16;
  if (value.constant()) return power_of_two_factor(static_cast<i64>(definition(value).bits), most);
  if (depth == 0 || definition(value).code != Code::compute || !ir::is_integer(operand(value, 0).dtype())) return 1;
  const auto of = [&](int index) { return alignment(operand(value, index), depth - 1); };
  if (is(value, OpCode::cast)) return of(0);
  if (is(value, OpCode::add)) return std::min(of(0), of(1));
  return is(value, OpCode::multiply) ? std::min<u64>(of(0) * of(1), most) : 1;
}

Expr Builder::negated_if(Expr condition, Expr value) {
  if (const auto found = negations_.find(value.value); found != negations_.end())
    return negated_if(condition ^ Expr{this, found->second.first}, {this, found->second.second});
  if (condition.is(0)) return value;
  const Expr negated = value * select(condition, value.like(-1), value.like(1));
  negations_[negated.value] = {condition.value, value.value};
  return negated;
}

/// A choice between the greater and the lesser of two floats, as a sorting network makes, is one of them between two
/// changes of sign. Those run on other units than comparisons and choices, and the ones between two steps cancel.
Expr Builder::choose_extreme(Expr condition, Expr chosen, Expr otherwise) {
  const bool are_opposite = (is(chosen, OpCode::minimum) && is(otherwise, OpCode::maximum)) ||
                            (is(chosen, OpCode::maximum) && is(otherwise, OpCode::minimum));
  if (!are_opposite || chosen.dtype() != DType::f32 || definition(chosen).operands != definition(otherwise).operands)
    return {};
  return negated_if(condition, compute(definition(otherwise).arithmetic, {negated_if(condition, operand(chosen, 0)),
                                                                          negated_if(condition, operand(chosen, 1))}));
}

Expr Builder::simplify_cast(Expr value, DType to) {
  const DType from = value.dtype();
  if (ir::is_narrow(from)) {
    Expr wide = widen_field(value);
    if (!wide.exists()) {
      Op cast = op(Code::compute, {value});
      cast.arithmetic = OpCode::cast;
      wide = add(std::move(cast), DType::f32);
    }
    narrow_sources_[wide.value] = value.value;
    return wide.to(to);
  }
  if (!ir::is_integer(from)) return {};
  if (ir::is_float(to)) return size_of(from) == 8 && fits(value, DType::i32) ? value.to(DType::i32).to(to) : Expr();
  if (!ir::is_integer(to)) return {};
  const bool truncates = size_of(to) <= size_of(from);
  if (is(value, OpCode::cast) && ir::is_integer(operand(value, 0).dtype()) && (truncates || definition(value).is_exact))
    return operand(value, 0).to(to);
  // The number comes out, where it can join others or become an instruction's own.
  if (is(value, OpCode::add) && operand(value, 1).constant() && (truncates || definition(value).is_exact))
    return operand(value, 0).to(to) + operand(value, 1).to(to);
  return {};
}

Expr Builder::simplify_binary(OpCode code, Expr a, Expr b) {
  const DType dtype = a.dtype();
  const Interval x = range(a), y = range(b);
  const auto has_number = [&](Expr sum) { return is(sum, OpCode::add) && operand(sum, 1).constant(); };
  const bool is_all_ones = b.is(ir::wrap(dtype, ~u64{0}));
  switch (code) {
    case OpCode::add:
      if (b.is(0)) return a;
      if (has_number(a))
        return b.constant() ? operand(a, 0) + (operand(a, 1) + b) : (operand(a, 0) + b) + operand(a, 1);
      return has_number(b) ? (a + operand(b, 0)) + operand(b, 1) : Expr();
    case OpCode::subtract:
      if (a.value == b.value) return a.like(0);
      if (b.constant() && ir::is_signed(dtype)) return a + compute(OpCode::negate, {b});
      if (has_number(a) && !b.constant()) return (operand(a, 0) - b) + operand(a, 1);
      return has_number(b) && ir::is_signed(dtype) ? (a - operand(b, 0)) - operand(b, 1) : b.is(0) ? a : Expr();
    case OpCode::multiply:
      if (b.is(0) || b.is(1)) return b.is(0) ? b : a;
      return has_number(a) && b.constant() ? operand(a, 0) * b + operand(a, 1) * b : Expr();
    case OpCode::floor_divide:
    case OpCode::divide:
    case OpCode::remainder: {
      if (x.low < 0 || y.low < 0) return {};
      const bool divides = code != OpCode::remainder;
      if (!divides && x.high < y.low) return a;
      if (b.constant() && std::has_single_bit(static_cast<u64>(y.low)))
        return divides ? a >> std::countr_zero(static_cast<u64>(y.low)) : a & (b - 1);
      const DType plain = fits(a, DType::u32) && fits(b, DType::u32) ? DType::u32 : DType::u64;
      return dtype != plain ? compute(divides ? OpCode::divide : code, {a.to(plain), b.to(plain)}).to(dtype) : Expr();
    }
    case OpCode::bit_and:
      if (is_all_ones || a.value == b.value) return a;
      // A thread's registers differ in low bits that its own part lacks.
      if (has_number(a) && b.constant() && definition(operand(a, 1)).bits < alignment(operand(a, 0))) {
        if (definition(b).bits % alignment(operand(a, 0)) == 0) return operand(a, 0) & b;
        if (definition(b).bits < alignment(operand(a, 0))) return operand(a, 1) & b;
      }
      if (b.is(0)) return b;
      return b.constant() && x.low >= 0 && x.high <= y.low && (y.low & (y.low + 1)) == 0 ? a : Expr();
    case OpCode::bit_or: return is_all_ones ? b : b.is(0) || a.value == b.value ? a : Expr();
    case OpCode::bit_xor:
      if (a.value == b.value) return a.like(0);
      [[fallthrough]];
    case OpCode::shift_left:
    case OpCode::shift_right: return b.is(0) ? a : Expr();
    case OpCode::minimum:
    case OpCode::maximum:
      if (x.high <= y.low || y.high <= x.low) return (x.high <= y.low) == (code == OpCode::minimum) ? a : b;
      [[fallthrough]];
    case OpCode::equal:
    case OpCode::not_equal:
    case OpCode::less:
    case OpCode::less_equal: return simplify_order(code, a, b);
    default: return {};
  }
}

/// A tile's positions differ by numbers, so one difference serves all their comparisons, and that in 32 bits.
Expr Builder::simplify_order(OpCode code, Expr a, Expr b) {
  const DType dtype = a.dtype();
  if (dtype == DType::boolean && b.constant() && (code == OpCode::equal || code == OpCode::not_equal))
    return b.is(1) == (code == OpCode::equal) ? a : !a;
  if (size_of(dtype) == 8 && fits(a, DType::i32) && fits(b, DType::i32))
    return compute(code, {a.to(DType::i32), b.to(DType::i32)}).to(ir::is_comparison(code) ? DType::boolean : dtype);
  if (!ir::is_comparison(code) || !ir::is_signed(dtype) || size_of(dtype) < 4) return {};
  constexpr i64 reach = i64{1} << 30;
  const auto [x, before] = split(a);
  const auto [y, after] = split(b);
  if ((!x.exists() || before == 0) && (!y.exists() || after == 0)) return {};
  const Interval none{0, 0};
  const auto difference =
      passes::interval_of(OpCode::subtract, dtype, y.exists() ? range(y) : none, x.exists() ? range(x) : none);
  if (!lies_within(difference.value(), dtype) || std::abs(before - after) >= reach) return {};
  if (!y.exists()) return compute(code, {x, x.like(after - before)});
  // The difference of two i32 that are in order fits in a u32.
  const bool needs_room = (code == OpCode::less && before >= after) || (code == OpCode::less_equal && before > after);
  if (needs_room && x.exists() && !lies_within(difference.value(), DType::i32) && fits(x, DType::i32) &&
      fits(y, DType::i32))
    return compute(code, {u32(before - after), max(x, y).to(DType::u32) - x.to(DType::u32)});
  Expr rest = x.exists() ? y - x : y;
  if (!fits(rest, DType::i32)) rest = clamp(rest, -reach, reach);
  return compute(code, {rest.like(before - after), rest});
}

}  // namespace tegula::detail::gpu::thread
