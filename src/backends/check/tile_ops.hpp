// The interpreter's operations on whole tiles, written for plainness.
#pragma once

#include <functional>

#include "ir/ir.hpp"

namespace tegula::detail::check {

/// A tile's elements in row-major order.
using Elements = std::vector<ir::Bits>;

/// Computes an iota, or an operation of the element-wise or tile family that is no reduce or scan. `values` holds its
/// operands.
Elements compute(const ir::Function& function, const ir::Op& op, const std::vector<Elements>& values);

/// Replaces `earlier`, which has one number for each tile, by its combination with `later`.
using Combine = std::function<void(Elements& earlier, const Elements& later)>;

/// The results of a reduce or scan. `region` runs the operation's own, if it has one.
std::vector<Elements> combine(const ir::Function& function, const ir::Op& op, const std::vector<Elements>& values,
                              const Combine& region);

}  // namespace tegula::detail::check
