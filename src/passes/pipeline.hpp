// The passes that every kernel goes through before a back end sees it.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::passes {

using Pipeline = ir::Function (*)(ir::Function);

ir::Function optimise(ir::Function function);

/// Reports what the verifier finds as a bug of ours.
void verify_after_passes(const ir::Function& function);

}  // namespace tegula::detail::passes
