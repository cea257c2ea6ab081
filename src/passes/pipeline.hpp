// The sequences of passes on the tile IR.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

using Pipeline = ir::Function (*)(ir::Function);

/// The passes that decide what a kernel computes. They go before a bundle's fingerprint is taken.
void finish_trace(ir::Function& function);

/// What every kernel goes through before a back end sees it.
ir::Function optimise(ir::Function function);

/// These leave only the operations that each generator has.
void lower_for_cpu(ir::Function& function, bool multiplies_bf16);
void lower_for_tileir(ir::Function& function, bool has_scaled_mma);

/// Reports what the verifier finds as a bug of ours.
void verify_after_passes(const ir::Function& function);

}  // namespace tegula::detail::passes
