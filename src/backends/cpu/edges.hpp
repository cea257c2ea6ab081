// Moves the tiles that generated code cannot use where they lie, such as those that cross an edge.
#pragma once

#include "backends/cpu/codegen/generate.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::cpu {

/// Copies the part of a tile that is inside, from its tensor to `copy` or back. A load pads the rest.
void move_tile(const PreparedLaunch& launch, const TileAccess& access, const i64* program, const i64* indices,
               std::byte* copy);

}  // namespace tegula::detail::cpu
