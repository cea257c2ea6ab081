// cuBLASLt as the peer for 8-bit floats, which plain cuBLAS does not multiply.
#pragma once

#include "bench/harness/gpu.hpp"

namespace bench {

/// c = a @ b' for row-major matrices, by the algorithm that cuBLASLt ranks first. Like Tegula, it periodically promotes
/// its accumulator to f32.
template <class Result>
Work cublas_lt_multiply(const Gpu& gpu, tg::Tensor<Result>& c, const tg::Tensor<tg::e4m3>& a,
                        const tg::Tensor<tg::e4m3>& b);

}  // namespace bench
