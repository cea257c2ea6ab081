// Checks a finished function, trusting nothing about how it was made.
#pragma once

#include "ir/ir.hpp"

namespace tegula::detail::ir {

/// Throws an Error unless each value is defined once and used in its scope, each operation is well typed, and each
/// access that is not unsafe carries its bounds obligation. Back ends rely on all three.
void verify(const Function& function);
/// Only scopes and types, for IR whose bounds checks have been lowered. It skips the types of extended operations.
void verify_structure(const Function& function);

}  // namespace tegula::detail::ir
