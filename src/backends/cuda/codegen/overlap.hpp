// The code that keeps a loop's products running from one trip into the next, so that the tensor cores never drain. The
// slots that a trip frees are then those of the trip before. Each function does nothing where the plan has no Overlap.
#pragma once

#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {

/// `variables` are those that the loop carries.
void begin_overlap(Emitter& emitter, const ir::Op& loop, const std::vector<Fragment>& variables);
void begin_overlapped_trip(Emitter& emitter, const ir::Op& loop, const std::string& index);
void end_overlapped_trip(Emitter& emitter, const ir::Op& loop);
void end_overlap(Emitter& emitter, const ir::Op& loop, const std::vector<Fragment>& variables);

/// These stand on either side of a product's instructions. The second waits for `sums`, unless `can_run_on` and the
/// plan leaves the product running.
void before_issuing(Emitter& emitter, const ir::Op& product);
void after_issuing(Emitter& emitter, const ir::Op& product, const Fragment& sums, bool can_run_on);

}  // namespace tegula::detail::cuda
