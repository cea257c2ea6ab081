// The text of the files in prelude/, which the build puts into the library.
#pragma once

#include <string_view>

namespace tegula::detail::cpu::prelude {

extern const std::string_view call, vectors, arithmetic, maths, matmul;

}  // namespace tegula::detail::cpu::prelude
