// oneDNN's matmul, from a library that is loaded at run time.
#pragma once

#include <functional>
#include <tegula/dtype.hpp>

#include "backends/cpu/target.hpp"

namespace bench {

/// c = a @ b for row-major square matrices of f32 or bf16, limited to `target` and `threads`. Throws an Error if oneDNN
/// 3 is absent, or has no such matmul. TEGULA_ONEDNN may give the library's path.
std::function<void()> onednn_matmul(tegula::detail::cpu::Target target, int threads, tegula::DType dtype,
                                    std::int64_t size, void* c, void* a, void* b);

}  // namespace bench
