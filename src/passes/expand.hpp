// Passes that write some operations in simpler ones, for the code generators that lack them.
#pragma once

#include <functional>

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// An operation for which it holds is left as it is.
using IsNative = std::function<bool(const ir::Op&)>;

// These three go before widen_narrow_floats.
/// Each mma_scaled with e8m0 scales tests them, and multiplies a block at a time if a number would leave bf16's normal
/// range. On a GPU the test and the branch triple a matmul loop's instructions.
void expand_extreme_scales(ir::Function& function);
/// Each mma_scaled becomes an mma of bf16, which holds a factor times its scale exactly within its normal range.
void expand_scaled_matmuls(ir::Function& function, const IsNative& is_native = {});
/// Each pack and unpack becomes shifts. They need an e2m1 to be held as a byte.
void expand_packing(ir::Function& function, const IsNative& is_native = {});

/// log1p, expm1 and erfc become formulas in exp and log, and the counts of bits become shifts and sums. It goes after
/// widen_narrow_floats.
void expand_functions(ir::Function& function);

/// A Chebyshev fit of (1 + 2x) exp(x^2) erfc(x) in (x - centre) / (x + centre), up to `limit`, where erfc underflows.
struct ErfcFit {
  std::span<const double> coefficients;
  double centre, limit;
};
ErfcFit erfc_fit(bool is_single);

/// take and bincount become loops, with an iteration for each position or bin, and sort a bitonic network.
void expand_indexing(ir::Function& function);

/// Ragged outputs become whole along their axis, and their accesses gathers and scatters, masked to the piece that the
/// segment table gives. The result is no longer safe by construction, so only a code generator may read it.
void expand_ragged_pieces(ir::Function& function);

/// Folds the sums by which `mean` counts the elements that exist, where no mask is left in them.
void fold_counts(ir::Function& function);

}  // namespace tegula::detail::passes
