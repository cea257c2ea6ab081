// The typing rule of each operation. The tracer applies them as it records, and the verifier again to the finished IR.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::ir {

/// Throws an Error at `where`, naming `operation`, unless `shape` can be a tile's.
void check_tile_shape(const Shape& shape, std::string_view operation, SourceLocation where);

/// Likewise unless `tile` is a whole number of parts of shape `part`.
void check_parts(const Shape& tile, const Shape& part, SourceLocation where);

/// Throws an Error at the operation's line unless its operands, results and attributes fit each other.
void check_types(const Function& function, const Op& op);

/// The type in which `mma` sums products of `dtype`.
DType accumulator_of(DType dtype);

}  // namespace tegula::detail::ir
