// The cases that suites are made of. Each checks its result, then times it beside its peer.
#pragma once

#include "bench/cublas.hpp"
#include "bench/report.hpp"

namespace bench {

/// The usual peer is a device copy, or cuBLAS for a product.
enum class Peer : std::uint8_t { usual, unchecked_twin };

Row time_add(const Gpu& gpu, i64 count, int tile, Peer peer = Peer::usual);
Row time_softmax(const Gpu& gpu, i64 rows, i64 columns, int tile_rows, Peer peer = Peer::usual);

struct Product {
  i64 rows, columns, depth;
  bool b_is_transposed = false;  // stored N x K
  std::array<int, 3> tile{128, 256, 64};
};
Row time_matmul(const Gpu& gpu, const Product& product, Peer peer = Peer::usual);

}  // namespace bench
