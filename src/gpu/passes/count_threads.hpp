// How many threads run a program that uses no tensor cores.
#pragma once

#include "gpu/block/kernel.hpp"

namespace tegula::detail::gpu {

int count_threads(const Kernel& kernel);

}  // namespace tegula::detail::gpu
