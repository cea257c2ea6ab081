// The text of the files in ../prelude, which the build embeds.
#pragma once

#include <string_view>

namespace tegula::detail::cuda::prelude {

extern const std::string_view base, arithmetic, matrices;

}  // namespace tegula::detail::cuda::prelude
