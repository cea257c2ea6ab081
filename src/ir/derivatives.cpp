#include "ir/derivatives.hpp"

#include <numbers>

namespace tegula::detail::ir {
namespace {

/// Computes in f32 where the operation's floats are narrower.
class Partials {
 public:
  Partials(OpWriter& write, const Op& op) : write_(write), op_(op), type_(write.type(op.result())) {
    if (is_narrow(type_.dtype)) type_.dtype = DType::f32;
  }

  std::optional<Value> times(int which, Value given) {
    const Value factor = write_.cast(given, type_.dtype);
    switch (op_.code) {
      case OpCode::add:
      case OpCode::cast: return factor;
      case OpCode::negate: return negated(factor);
      case OpCode::subtract: return which == 0 ? factor : negated(factor);
      case OpCode::multiply: return product(factor, operand(1 - which));
      case OpCode::fma: return which == 2 ? factor : product(factor, operand(1 - which));
      case OpCode::select:
        return which == 1 ? choice(op_.operands[0], factor, number(0)) : choice(op_.operands[0], number(0), factor);
      case OpCode::abs:
        return choice(less(operand(0), number(0)), negated(factor),
                      choice(equal(operand(0), number(0)), number(0), factor));
      case OpCode::minimum:
      case OpCode::maximum: {
        const int lesser = op_.code == OpCode::maximum ? which : 1 - which;
        return choice(less(operand(lesser), operand(1 - lesser)), number(0),
                      choice(equal(operand(0), operand(1)), product(factor, number(0.5)), factor));
      }
      case OpCode::floor:
      case OpCode::ceil:
      case OpCode::rint: return number(0);
      default: break;
    }
    const std::optional<Value> partial = slope(which);
    if (!partial) return std::nullopt;
    // Where nothing flows, an infinite slope must not give NaN.
    return choice(equal(factor, number(0)), number(0), product(factor, *partial));
  }

  std::optional<Value> slope(int which) {
    const Value x = operand(0), y = write_.cast(op_.result(), type_.dtype), one = number(1);
    const auto apply = [&](OpCode code, std::vector<Value> operands) {
      return write_.apply(code, std::move(operands));
    };
    const auto over = [&](Value a, Value b) { return apply(OpCode::divide, {a, b}); };
    const auto square_plus = [&](Value a, Value b) { return apply(OpCode::fma, {a, a, b}); };
    const auto one_less_square = [&] { return apply(OpCode::fma, {negated(x), x, one}); };
    const auto bell = [&](double sign) {
      const Value height = number(sign * 2 * std::numbers::inv_sqrtpi);
      return product(height, apply(OpCode::exp, {negated(product(x, x))}));
    };
    switch (op_.code) {
      case OpCode::divide: return over(which == 0 ? one : negated(y), operand(1));
      case OpCode::remainder:
        return which == 0 ? one : apply(OpCode::rint, {over(apply(OpCode::subtract, {y, x}), operand(1))});
      case OpCode::pow: {
        const Value exponent = operand(1);
        if (which == 1) return choice(equal(x, number(0)), x, product(y, apply(OpCode::log, {x})));
        const Value lower = apply(OpCode::pow, {x, apply(OpCode::subtract, {exponent, one})});
        return choice(equal(exponent, number(0)), exponent, product(exponent, lower));
      }
      case OpCode::atan2: {
        const Value other = operand(1), square = square_plus(x, product(other, other));
        return over(which == 0 ? other : negated(x), square);
      }
      case OpCode::exp: return y;
      case OpCode::exp2: return product(y, number(std::numbers::ln2));
      case OpCode::expm1: return apply(OpCode::exp, {x});
      case OpCode::log: return over(one, x);
      case OpCode::log2: return over(number(std::numbers::log2e), x);
      case OpCode::log1p: return over(one, apply(OpCode::add, {x, one}));
      case OpCode::sqrt: return over(number(0.5), y);
      case OpCode::rsqrt: return over(product(y, number(-0.5)), x);
      case OpCode::sin: return apply(OpCode::cos, {x});
      case OpCode::cos: return negated(apply(OpCode::sin, {x}));
      case OpCode::tan: return square_plus(y, one);
      case OpCode::asin: return apply(OpCode::rsqrt, {one_less_square()});
      case OpCode::acos: return negated(apply(OpCode::rsqrt, {one_less_square()}));
      case OpCode::atan: return over(one, square_plus(x, one));
      case OpCode::sinh: return apply(OpCode::cosh, {x});
      case OpCode::cosh: return apply(OpCode::sinh, {x});
      case OpCode::tanh: return apply(OpCode::fma, {negated(y), y, one});
      case OpCode::asinh: return apply(OpCode::rsqrt, {square_plus(x, one)});
      case OpCode::acosh: return apply(OpCode::rsqrt, {negated(one_less_square())});
      case OpCode::atanh: return over(one, one_less_square());
      case OpCode::erf: return bell(1);
      case OpCode::erfc: return bell(-1);
      default: return std::nullopt;
    }
  }

 private:
  Value operand(int which) { return write_.cast(op_.operands[which], type_.dtype); }
  Value number(double value) { return write_.constant(type_.dtype, float_bits(type_.dtype, value), type_.shape); }
  Value negated(Value a) { return write_.apply(OpCode::negate, {a}); }
  Value product(Value a, Value b) { return write_.apply(OpCode::multiply, {a, b}); }
  Value less(Value a, Value b) { return write_.apply(OpCode::less, {a, b}); }
  Value equal(Value a, Value b) { return write_.apply(OpCode::equal, {a, b}); }
  Value choice(Value condition, Value a, Value b) { return write_.apply(OpCode::select, {condition, a, b}); }

  OpWriter& write_;
  const Op& op_;
  Type type_;
};

}  // namespace

std::optional<Value> times_partial(OpWriter& write, const Op& op, int operand, Value factor) {
  return Partials(write, op).times(operand, factor);
}

std::optional<Value> partial_of(OpWriter& write, const Op& op, int operand) {
  return Partials(write, op).slope(operand);
}

Op marked(const Function& function, GradientMark::Kind kind, std::vector<Value> operands, SourceLocation where) {
  Op op;
  op.code = kind == GradientMark::Kind::rule ? OpCode::extended : OpCode::cast;
  op.operands = std::move(operands);
  op.where = where;
  op.is_approximate = true;  // which keeps it from being folded
  op.extension = std::make_shared<GradientMark>(kind, count_of(function.types));
  return op;
}

bool is_marked(const Op& op, GradientMark::Kind kind) {
  const auto* mark = dynamic_cast<const GradientMark*>(op.extension.get());
  return mark != nullptr && mark->kind == kind;
}

Rule::Rule(const Op& op) : computed(op.operands[0]), result(op.operands[1]), seed(op.operands[2]) {
  const std::span lists = std::span(op.operands).subspan(3);
  const std::size_t count = lists.size() / 3;
  arguments = lists.first(count), gradients = lists.subspan(count, count), masked_gradients = lists.last(count);
}

}  // namespace tegula::detail::ir
