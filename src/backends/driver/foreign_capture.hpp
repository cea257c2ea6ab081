// Work that joins a graph which another library is capturing from its stream.
#pragma once

#include "backends/driver/cuda_backend.hpp"

namespace tegula::detail::cuda {

/// Queues the steps on a stream that is being captured. Replays bypass the scheduler, so the graph itself must own
/// Tegula's buffers and the records for failures.
void join_capture(CudaBackend& backend, StreamHandle stream, const Recording& recording);

/// A failure from a replay of such a graph, if there has been one since the last call. It does not wait for replays.
std::exception_ptr take_replay_failure(CudaBackend& backend);

}  // namespace tegula::detail::cuda
