// Ragged partitions. Each run of such a launch first turns the offsets into a segment table, on the device.
#pragma once

#include "runtime/launch/launch.hpp"

namespace tegula::detail {

/// The operation that makes the table, and then runs the launch with it.
Operation<> with_segment_table(const Launch& launch);

// These are for devices whose memory is the host's. `program` is a position in the grid.
/// That program's row of the table, or null if the launch has no ragged output.
const i64* segment_of(const PreparedLaunch& launch, const i64* program);

struct Reach {
  i64 start;
  i64 end;
};
/// The part of a tensor's axis that the program may touch: all of it, or the piece of output `piece_of`.
Reach reach_of(const PreparedLaunch& launch, int parameter, int piece_of, int axis, const i64* program);

}  // namespace tegula::detail
