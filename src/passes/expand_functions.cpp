#include <cmath>
#include <numbers>

#include "ir/op_writer.hpp"
#include "passes/expand.hpp"

namespace tegula::detail::passes {
namespace {

/// A tile of f32 or f64, with operators that write IR. A number becomes a tile like the other operand.
struct Real {
  ir::OpWriter& write;
  ir::Value value;

  bool is_single() const { return write.type(value).dtype == DType::f32; }
  Real like(Real other) const { return other; }
  Real like(double number) const {
    const auto [dtype, shape] = write.type(value);
    return {write, write.constant(dtype, ir::float_bits(dtype, number), shape)};
  }
  Real operator()(OpCode code, auto... others) const {
    return {write, write.apply(code, std::vector{value, like(others).value...})};
  }

  Real operator+(auto other) const { return (*this)(OpCode::add, other); }
  Real operator-(auto other) const { return (*this)(OpCode::subtract, other); }
  Real operator*(auto other) const { return (*this)(OpCode::multiply, other); }
  Real operator/(auto other) const { return (*this)(OpCode::divide, other); }
  Real operator<(auto other) const { return (*this)(OpCode::less, other); }
};

Real choose_real(Real condition, Real chosen, Real otherwise) { return condition(OpCode::select, chosen, otherwise); }

/// The coefficients start with the constant.
Real polynomial_in(Real x, std::span<const double> coefficients) {
  return coefficients.size() == 1 ? x.like(coefficients[0])
                                  : polynomial_in(x, coefficients.subspan(1))(OpCode::fma, x, coefficients[0]);
}

/// Where the functions below equal their argument, and the formulas would lose a sign or a subnormal bit.
Real is_negligible(Real x) { return x(OpCode::abs) < 0x1p-60; }

/// The second term restores what rounding the sum has lost.
Real log_of_one_plus(Real x) {
  const Real sum = x + 1, lost = (x - (sum - 1)) / sum;
  const Real is_usual = (x.like(0) < sum)(OpCode::bit_and, sum < 0x1p60);
  return choose_real(is_negligible(x), x, sum(OpCode::log) + choose_real(is_usual, lost, x.like(0)));
}

/// With x = n ln 2 + r, it is 2^n expm1(r) + 2^n - 1. Working with half of that keeps the power finite.
Real exp_less_one(Real x) {
  const bool is_single = x.is_single();
  const double ln2_high = is_single ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  const double ln2_low = is_single ? 1.4286068203094172e-6 : 1.9082149292705877e-10;
  const Real clamped = x(OpCode::maximum, -40)(OpCode::minimum, is_single ? 89 : 710);
  const Real n = (clamped * std::numbers::log2e)(OpCode::rint);
  const Real r = n(OpCode::fma, -ln2_low, n(OpCode::fma, -ln2_high, clamped));
  std::vector<double> taylor{0.5};
  while (count_of(taylor) < (is_single ? 7 : 13)) taylor.push_back(taylor.back() / (count_of(taylor) + 2));
  ir::OpWriter& write = x.write;
  const DType dtype = write.type(x.value).dtype;
  const ir::Value field = write.cast((n - ir::least_exponent(dtype)).value, is_single ? DType::i32 : DType::i64);
  const Real half{write, write.bitcast(write.apply(OpCode::shift_left, field, ir::mantissa_bits(dtype)), dtype)};
  const Real small = (r * r)(OpCode::fma, polynomial_in(r, taylor), r);
  return choose_real(is_negligible(x), x, small(OpCode::fma, half, half - 0.5) * 2);
}

Real complement_of_erf(Real x) {
  const auto [coefficients, k, limit] = erfc_fit(x.is_single());
  const Real size = x(OpCode::abs)(OpCode::minimum, limit), t = (size - k) / (size + k);
  const Real factor = polynomial_in(t, coefficients) / size(OpCode::fma, 2, 1);
  // The exponential would magnify the square's rounding, so what that lost is made good. It is written as an fma, which
  // nothing contracts.
  const Real minus = size(OpCode::negate), power = minus(OpCode::fma, size, 0),
             lost = minus(OpCode::fma, size, power(OpCode::negate));
  const Real tail = factor(OpCode::fma, lost, factor) * power(OpCode::exp);
  return choose_real(x < 0, x.like(2) - tail, tail);
}

/// Sums neighbouring fields, of twice the width at each step.
ir::Value count_ones(ir::OpWriter& write, ir::Value word) {
  const int bits = 8 * size_of(write.type(word).dtype);
  for (int width = 1; width < bits; width *= 2) {
    const u64 fields = (UINT64_MAX >> (64 - bits)) / ((u64{1} << width) + 1);
    const ir::Value upper = write.apply(OpCode::bit_and, write.apply(OpCode::shift_right, word, width), fields);
    word = write.apply(OpCode::add, {write.apply(OpCode::bit_and, word, fields), upper});
  }
  return word;
}

ir::Value count_leading_zeros(ir::OpWriter& write, ir::Value word) {
  for (int width = 1; width < 8 * size_of(write.type(word).dtype); width *= 2)
    word = write.apply(OpCode::bit_or, {word, write.apply(OpCode::shift_right, word, width)});
  return count_ones(write, write.apply(OpCode::bit_not, {word}));
}

}  // namespace

ErfcFit erfc_fit(bool is_single) {
  static constexpr std::array single{1.27697838,     -0.0927639562, -0.166030427,  0.16405506,    -0.0542140764,
                                     -0.00806145042, 0.00866313716, 0.00132829174, -0.0012623772, -0.000423322257};
  static constexpr std::array twice{
      1.2329951186255525,     -0.13962111684056286,   0.01537965210262109,     0.0680970542547336,
      -0.10103906603637363,   0.093732834996905354,   -0.066330365811010303,   0.037167515561056711,
      -0.016197734065502875,  0.0050319697650511225,  -0.00075777329637394623, -0.00019925553476007838,
      0.0001506220523230599,  -2.4403160497192634e-5, -1.1224293594679386e-5,  5.7180670047858811e-6,
      3.0060530202709259e-7,  -8.3568860548022444e-7, 6.3263819360138452e-8,   1.1597564919712836e-7,
      -7.7962109357503944e-9, -1.3952812123042383e-8, -1.9073886270079709e-9};
  return is_single ? ErfcFit{single, 2, 10.1} : ErfcFit{twice, 4, 27.3};
}

void expand_functions(ir::Function& function) {
  ir::replace_ops(function, [](const ir::Op& op, ir::OpWriter& write) -> std::optional<ir::Value> {
    switch (op.code) {
      case OpCode::log1p: return log_of_one_plus({write, op.operands[0]}).value;
      case OpCode::expm1: return exp_less_one({write, op.operands[0]}).value;
      case OpCode::erfc: return complement_of_erf({write, op.operands[0]}).value;
      case OpCode::popcount: return count_ones(write, op.operands[0]);
      case OpCode::countl_zero: return count_leading_zeros(write, op.operands[0]);
      default: return std::nullopt;
    }
  });
}

}  // namespace tegula::detail::passes
