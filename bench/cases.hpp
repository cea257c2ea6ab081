// The cases that suites are made of. Each checks its result, then times it beside its peer.
#pragma once

#include "bench/cublas.hpp"
#include "bench/report.hpp"

namespace bench {

Row time_add(const Gpu& gpu, i64 count, int tile);
Row time_softmax(const Gpu& gpu, i64 rows, i64 columns, int tile_rows);

struct Product {
  i64 rows, columns, depth;
  bool b_is_transposed = false;  // stored N x K
  std::array<int, 3> tile{128, 256, 64};
};
Row time_matmul(const Gpu& gpu, const Product& product);

}  // namespace bench
