// cuBLASLt as the peer for 8-bit floats, which plain cuBLAS does not multiply.
#pragma once

#include "bench/harness/gpu.hpp"

namespace bench {

/// c = a @ b' for row-major matrices, by the algorithm that cuBLASLt ranks first. It adds its sums in f32 from time
/// to time, as Tegula does.
template <class Result>
Work cublas_lt_multiply(const Gpu& gpu, tg::Tensor<Result>& c, const tg::Tensor<tg::e4m3>& a,
                        const tg::Tensor<tg::e4m3>& b);

}  // namespace bench
