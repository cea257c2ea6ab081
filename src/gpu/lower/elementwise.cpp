// Element-wise operations.
#include <set>

#include "gpu/lower/lowering.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr std::size_t least_shares_of_a_divisor = 8;
/// Enough to hide the latency of each other's steps.
constexpr std::size_t divisions_in_a_group = 8;

/// With the correctly rounded reciprocal, one correction gives the correctly rounded quotient, unless something
/// overflows or underflows (Brisebarre, Muller and Raina, 2004). That takes a third of a division's instructions.
Exprs divide_by_few(thread::Builder& build, const Exprs& dividends, const Exprs& divisors) {
  const auto power = [&](int exponent) {
    return build.constant(DType::f32, static_cast<ir::Bits>(127 + exponent) << 23);
  };
  // Less one, the bits of a zero are the greatest, so it passes.
  const auto rank = [&](Expr value) { return (build.bitcast(value, DType::u32) << 1) - 1; };
  Expr is_ordinary = build.truth(true), most = power(0), least = rank(most);
  std::set<thread::Value> seen;
  Exprs quotients;
  for (std::size_t index = 0; index < dividends.size(); ++index) {
    most = max(most, build.compute(OpCode::abs, {dividends[index]})), least = min(least, rank(dividends[index]));
    if (seen.insert(divisors[index].value).second)
      is_ordinary = is_ordinary & (power(-40) <= divisors[index]) & (divisors[index] <= power(40));
    quotients.push_back(build.add(build.op(Code::variable), DType::f32));
  }
  const auto multiply = [&] {
    for (std::size_t index = 0; index < dividends.size(); ++index) {
      const Expr a = dividends[index], b = divisors[index], inverse = power(0) / b, guess = a * inverse;
      const Expr excess = build.compute(OpCode::fma, {guess, b, build.compute(OpCode::negate, {a})});
      build.set(quotients[index],
                build.compute(OpCode::fma, {build.compute(OpCode::negate, {excess}), inverse, guess}));
    }
  };
  build.branch(is_ordinary & (most <= power(78)) & (rank(power(-78)) <= least), false, multiply, [&] {
    for (std::size_t index = 0; index < dividends.size(); ++index)
      build.set(quotients[index], dividends[index] / divisors[index]);
  });
  for (Expr& quotient : quotients) quotient = build.get(quotient);
  return quotients;
}

Exprs divide_in_groups(thread::Builder& build, const Exprs& dividends, const Exprs& divisors) {
  Exprs quotients;
  for (std::size_t first = 0; first < dividends.size(); first += divisions_in_a_group) {
    const std::size_t count = std::min(divisions_in_a_group, dividends.size() - first);
    Exprs operands;
    for (const Exprs* side : {&dividends, &divisors})
      std::ranges::copy(std::span(*side).subspan(first, count), std::back_inserter(operands));
    thread::Op group = build.op(Code::divide_group, operands);
    group.index = static_cast<int>(first / divisions_in_a_group);
    std::ranges::copy(build.add(std::move(group), std::vector(count, DType::f32)), std::back_inserter(quotients));
  }
  return quotients;
}

/// Whether a division of these pairs would be made once for each. The registers of a broadcast hold the same values.
bool are_all_different(const Exprs& dividends, const Exprs& divisors) {
  std::set<std::pair<thread::Value, thread::Value>> pairs;
  for (std::size_t index = 0; index < dividends.size(); ++index)
    pairs.emplace(dividends[index].value, divisors[index].value);
  return pairs.size() == dividends.size();
}

}  // namespace

void Lowering::lower_elementwise(const ir::Op& op) {
  const auto& [dtype, shape] = type(op.result());
  const Layout& own = layout(op.result());
  Exprs elements(own.register_count());
  std::vector<int> live;
  for (int index = 0; index < count_of(elements); ++index) {
    if (!is_within(own, shape, index).is(0)) {
      live.push_back(index);
      continue;
    }
    // A register that overhangs in every thread keeps whatever garbage it has.
    const bool can_stay = type(op.operands[0]).dtype == dtype;
    elements[index] = can_stay ? get(op.operands[0])[index] : build.constant(dtype, 0);
  }
  const auto live_elements = [&](int operand) {
    Exprs found;
    for (const int index : live) found.push_back(get(op.operands[operand]).at(first_equal(op.result(), index)));
    return found;
  };
  std::vector<Exprs> operands;
  for (int operand = 0; operand < count_of(op.operands); ++operand) operands.push_back(live_elements(operand));

  std::set<thread::Value> divisors;
  for (const Expr divisor :
       op.code == OpCode::divide && dtype == DType::f32 && !op.is_approximate ? operands[1] : Exprs())
    divisors.insert(divisor.value);
  Exprs results;
  if (target.has_fma && !divisors.empty() && divisors.size() * least_shares_of_a_divisor <= live.size()) {
    results = divide_by_few(build, operands[0], operands[1]);
  } else if (divisors.size() > 1 && target.divides_in_groups && are_all_different(operands[0], operands[1])) {
    results = divide_in_groups(build, operands[0], operands[1]);
  }
  for (std::size_t index = results.size(); index < live.size(); ++index) {
    Exprs given;
    for (const Exprs& operand : operands) given.push_back(operand[index]);
    thread::Op assembly = build.op(Code::inline_ptx, given);
    assembly.text = op.text;
    results.push_back(op.code == OpCode::inline_ptx
                          ? build.add(std::move(assembly), dtype)
                          : build.compute(op.code, std::move(given), dtype, op.is_approximate));
  }
  for (std::size_t index = 0; index < live.size(); ++index) elements[live[index]] = results[index];
  // Whoever wants them in words finds these, so the wide ones need not last until then.
  if (op.code == OpCode::cast && ir::is_narrow(dtype)) packed(op.result(), elements);
  bind(op.result(), std::move(elements));
}

}  // namespace tegula::detail::gpu
