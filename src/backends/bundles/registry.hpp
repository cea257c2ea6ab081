// The bundles that this process has: embedded, loaded, or named by TEGULA_BUNDLES.
#pragma once

#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::bundles {

/// A bundle's variant for these very specialization; or else a new one, if there is a compiler; or else the bundles'
/// best variant that assumes less. Failing all three, it throws an Error that says what the bundles lack.
GpuCode find_or_compile(const PreparedLaunch& launch, cuda::Target target);

/// How often it has given a variant that assumes less, and so may be slower.
int fallback_count();

/// Whether some bundle has a kernel from that generator for that card.
bool has_any(Generator generator, cuda::Target target);

}  // namespace tegula::detail::bundles
