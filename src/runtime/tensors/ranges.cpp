// The checks beneath arange and linspace.
#include <cmath>
#include <tegula/ops.hpp>

#include "ir/number.hpp"
#include "passes/intervals.hpp"
#include "support/float_environment.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

template <class Number, class Count>
i64 within_limit(Count count, Number begin, Number end, Number step) {
  if (count > static_cast<Count>(passes::max_tensor_size)) {
    fail("arange: {} to {} by {} has too many elements: the limit is 2^56 bytes", begin, end, step);
  }
  return count > 0 ? static_cast<i64>(count) : 0;
}

}  // namespace

double span_over(double begin, double end, double divisor) {
  const DefaultFloatEnvironment arithmetic;
  // The volatiles keep the arithmetic between the two changes of environment.
  const volatile double first = begin, last = end;
  const volatile double quotient = (last - first) / divisor;
  return quotient;
}

i64 count_steps(double begin, double end, double step) {
  const DefaultFloatEnvironment arithmetic;
  if (!std::isfinite(begin) || !std::isfinite(end) || !std::isfinite(step) || step == 0) {
    fail("arange: {} to {} by {} needs finite numbers, and a step other than 0", begin, end, step);
  }
  return within_limit(std::ceil(span_over(begin, end, step)), begin, end, step);
}

i64 count_steps(i64 begin, i64 end, i64 step) {
  if (step == 0) fail("arange: {} to {} needs a step other than 0", begin, end);
  const i128 distance = step > 0 ? i128{end} - begin : i128{begin} - end;
  return within_limit(distance > 0 ? divide_up(distance, step > 0 ? i128{step} : -i128{step}) : 0, begin, end, step);
}

void require_fit(const char* operation, Literal number, DType dtype) {
  const bool is_finite = number.dtype != DType::f64 || std::isfinite(std::bit_cast<double>(number.bits));
  if (is_finite && ir::fit(number, dtype)) return;
  fail("{}: {} is not a finite number that fits in {}", operation, ir::describe_number(number.dtype, number.bits),
       dtype);
}

}  // namespace tegula::detail
