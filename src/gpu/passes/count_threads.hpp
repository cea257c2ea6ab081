// How many threads run a program that uses no tensor cores.
#pragma once

#include "gpu/block/kernel.hpp"

namespace tegula::detail::gpu {

int count_threads(const Kernel& kernel);
/// How many blocks should share each program. Above 1, it loads or stores a tile that one block's registers lack room
/// for.
int count_program_blocks(const Kernel& kernel);

}  // namespace tegula::detail::gpu
