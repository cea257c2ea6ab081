// What is known of the elements that a mask turns off, and how an operation changes that.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes::padding {

/// By default, real data, which is taken to be finite.
struct Fill {
  std::optional<ir::Bits> constant{};
  bool is_finite = true;
  /// It depends on a padding that the kernel did not state.
  bool is_padding = false;
  /// It is a sum of other data and of padding that added 0.
  bool is_other_data = false;

  static Fill of(DType dtype, ir::Bits bits, bool is_padding = false);
  bool is_zero(DType dtype) const;
  bool adds_no_padding(DType dtype) const { return is_other_data || is_zero(dtype); }
  friend bool operator==(const Fill&, const Fill&) = default;
};

/// What holds of an element that may be either.
Fill merge(const Fill& a, const Fill& b, DType dtype);

/// The result of an element-wise operation. `from` is the type of its last operand.
Fill apply(OpCode code, DType from, DType to, std::span<const Fill> operands);

}  // namespace tegula::detail::passes::padding
