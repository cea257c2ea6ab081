// One compiled variant of one kernel in a bundle, and the launches that it may serve.
#pragma once

#include <algorithm>

#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/kernel.hpp"

namespace tegula::detail::bundles {

/// Which kernel it is.
struct Identity {
  std::string name;
  std::string signature;    // the parameters, with each Out's piece and each Const's value
  std::string fingerprint;  // of what it computes, since two kernels may share a name and signature
  std::string numbering;    // a digest of the optimised IR, whose checks `Specialization::checks` indexes

  static Identity of(const TracedKernel& kernel);
};

struct Entry {
  Identity identity;
  int sm = 0;
  /// What the code assumes. Its options are not kept, since they change no result.
  Specialization specialization;
  /// Digests of the specialization without its late inputs, and of its options alone. Digests from another release may
  /// never match.
  std::string variant, options;
  bool makes_every_check = false;
  GpuCode code;

  bool assumes_even_axes() const {
    return std::ranges::any_of(specialization.tensors,
                               [](const TensorSpecialization& tensor) { return tensor.even_axes != 0; });
  }
};

/// Clears the parts of the specialization that the generator would ignore.
Specialization without_unused(Specialization specialization);
Entry compile_entry(const TracedKernel& kernel, const Specialization& specialization, cuda::Target target);
/// A specialization that holds for every launch of the kernel on a grid of no higher rank.
Specialization general_specialization(const ir::Function& function, Specialization specialization);

/// Whether a launch with this specialization meets all of the entry's assumptions. Both must be of the same kernel.
bool serves(const Entry& entry, const Identity& identity, const Specialization& specialization,
            const ir::Function& function);
/// Whether compiling for this launch would assume no more than the entry does. Late inputs, and the even axes that go
/// with them, do not count.
bool is_exact(const Entry& entry, const Identity& identity, const Specialization& specialization);
/// Of the entries that serve, one with a higher score should be faster.
int score(const Entry& entry, const Specialization& specialization);

}  // namespace tegula::detail::bundles
