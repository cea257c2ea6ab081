// Every pass on the tile IR, in order. The GPU compiler goes on from `settle_checks`, in gpu/compile.cpp.
#include "passes/pipeline.hpp"

#include "ir/verifier.hpp"
#include "passes/expand.hpp"
#include "passes/guard_identities.hpp"
#include "passes/hoist_checks.hpp"
#include "passes/liveness.hpp"
#include "passes/place_checks.hpp"
#include "passes/round_once.hpp"
#include "passes/simplify.hpp"
#include "passes/skip_choices.hpp"
#include "passes/widen_narrow_floats.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes {

void finish_trace(ir::Function& function) { round_once(function); }

ir::Function optimise(ir::Function function) {
  simplify(function);
  guard_identities(function);
  remove_dead_code(function);
  return function;
}

ir::Function settle_checks(ir::Function function) {
  place_checks(function);
  hoist_checks(function);
  remove_dead_code(function);
  verify_after_passes(function);
  return function;
}

void lower_for_cpu(ir::Function& function, bool multiplies_bf16) {
  fold_counts(function);
  remove_dead_code(function);
  expand_extreme_scales(function);
  expand_scaled_matmuls(function);
  expand_packing(function);
  widen_matmul_operands(function, multiplies_bf16);
  widen_narrow_floats(function);
  expand_functions(function);
  skip_masks(function);
  add_shortcuts(function);
}

void lower_for_tileir(ir::Function& function, bool has_scaled_mma) {
  expand_scaled_matmuls(function, [&](const ir::Op& op) {
    return has_scaled_mma && function.type(op.operands[0]).dtype == function.type(op.operands[1]).dtype;
  });
  fold_counts(function);
  expand_ragged_pieces(function);
  expand_indexing(function);
  widen_narrow_floats(function);
  expand_functions(function);
}

void verify_after_passes(const ir::Function& function) {
  try {
    ir::verify(function);
  } catch (const Error& error) {
    bug("the passes broke kernel {}: {}", quote(function.name), error.what());
  }
}

}  // namespace tegula::detail::passes
