#include "passes/pipeline.hpp"

#include "ir/verifier.hpp"
#include "passes/hoist_checks.hpp"
#include "passes/liveness.hpp"
#include "passes/place_checks.hpp"
#include "passes/simplify.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes {

ir::Function optimise(ir::Function function) {
  simplify(function);
  place_checks(function);
  hoist_checks(function);
  remove_dead_code(function);
  verify_after_passes(function);
  return function;
}

void verify_after_passes(const ir::Function& function) {
  try {
    ir::verify(function);
  } catch (const Error& error) {
    bug("the passes broke kernel {}: {}", quote(function.name), error.what());
  }
}

}  // namespace tegula::detail::passes
