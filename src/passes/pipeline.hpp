// The sequences of passes on the tile IR.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

/// The passes that decide what a kernel computes. They go before a bundle's fingerprint is taken.
void finish_trace(ir::Function& function);

/// Every kernel goes through these two, and gets its masks for padding between them. A mask changes values, so it could
/// undo a proof that came before it.
ir::Function optimise(ir::Function function);
ir::Function settle_checks(ir::Function function);

/// Tests put other passes in their place.
struct Pipeline {
  ir::Function (*before_masks)(ir::Function) = optimise;
  ir::Function (*after_masks)(ir::Function) = settle_checks;
};

/// These leave only the operations that each generator has.
void lower_for_cpu(ir::Function& function, bool multiplies_bf16);
void lower_for_tileir(ir::Function& function, bool has_scaled_mma);

/// Reports what the verifier finds as a bug of ours.
void verify_after_passes(const ir::Function& function);

}  // namespace tegula::detail::passes
