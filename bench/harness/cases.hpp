// The cases that suites are made of. Each checks its result, then times it beside its peer.
#pragma once

#include "bench/harness/report.hpp"
#include "bench/peers/cublas.hpp"

namespace bench {

/// The usual peer is a device copy, or cuBLAS for a matmul.
enum class Peer : std::uint8_t { usual, unchecked_twin };

/// The amounts are the work that each side does in one run, in `unit` times seconds.
Row row_of(const std::string& name, const std::string& peer, const std::string& unit, const Timings& seconds,
           double our_amount, double their_amount);
/// `launch` has just left its checked result in `output`, and the twin must give the very same.
Row against_twin(const Gpu& gpu, const std::string& name, const tg::Launch& launch, const tg::Launch& twin,
                 tg::Tensor<tg::bf16>& output, const std::string& unit, double amount);

/// For two sides on different devices of one card, which run in bursts, in ABBA order.
Timings compare_across(const Gpu& our_gpu, const Work& ours, const Gpu& their_gpu, const Work& theirs);

Row time_add(const Gpu& gpu, i64 count, int tile, Peer peer = Peer::usual);
Row time_softmax(const Gpu& gpu, i64 rows, i64 columns, int tile_rows, Peer peer = Peer::usual);

struct MatmulShape {
  i64 rows, columns, depth;
  bool b_is_transposed = false;  // stored N x K
  std::array<int, 3> tile{128, 256, 64};
};
Row time_matmul(const Gpu& gpu, const MatmulShape& shape, Peer peer = Peer::usual);

}  // namespace bench
