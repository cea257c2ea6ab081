// Work that joins a graph which another library is capturing from its stream.
#pragma once

#include "backends/driver/cuda_backend.hpp"

namespace tegula::detail::cuda {

/// Queues the steps on a stream that is being captured. Replays never reach the scheduler, so the graph is given what
/// they need: the memory that Tegula holds, and records for failures.
void join_capture(CudaBackend& backend, StreamHandle stream, const Recording& recording);

/// A failure in a replay of such a graph, if there has been one since the last was taken. It waits for no replay.
std::exception_ptr take_replay_failure(CudaBackend& backend);

}  // namespace tegula::detail::cuda
