// The bundles that this process has: embedded, loaded, or named by TEGULA_BUNDLES.
#pragma once

#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::bundles {

/// Returns the first of these that is available: a bundle's variant for exactly this specialization, a newly compiled
/// one, or the best bundled variant that assumes less. With none, it throws an Error that says what the bundles lack.
GpuCode find_or_compile(const PreparedLaunch& launch, cuda::Target target);

/// How often `find_or_compile` has returned a variant that assumes less, and so may be slower.
int fallback_count();

/// Whether some bundle has a kernel from that generator for that card.
bool has_any(Generator generator, cuda::Target target);

}  // namespace tegula::detail::bundles
