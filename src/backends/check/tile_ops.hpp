// The interpreter's operations on whole tiles, written for plainness.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::check {

/// A tile's elements in row-major order.
using Elements = std::vector<ir::Bits>;

/// Computes an iota, or an operation of the element-wise or tile family. `values` holds its operands.
Elements compute(const ir::Function& function, const ir::Op& op, const std::vector<Elements>& values);

}  // namespace tegula::detail::check
