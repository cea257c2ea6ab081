// The decisions made before any code is written: how many threads run a program, which products go to the tensor
// cores, and which loads a producer warp streams to them.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "backends/cuda/target.hpp"
#include "passes/liveness.hpp"
#include "runtime/facts.hpp"

namespace tegula::detail::cuda {

/// How much shared memory to spend on speed. The generator takes the first that fits.
enum class Ambition : std::uint8_t {
  overlapped,  // rings of several stages, products left running across trips, and stores through TMA
  streamed,    // rings of one stage or more
  plain,       // threads load the operands themselves, into space that is reused
};

/// A wgmma operand in shared memory: slabs of `rows` rows, each one swizzle wide. Its extents include padding.
struct SharedTile {
  int rows = 0;
  int columns = 0;  // along the contiguous axis
  int element_size = 2;

  int swizzle_bytes() const { return power_of_two_factor(i64{columns} * element_size, 128); }
  int slab_columns() const { return swizzle_bytes() / element_size; }
  int slab_bytes() const { return rows * swizzle_bytes(); }
  int bytes() const { return rows * columns * element_size; }
  /// With the space that keeps the next tile aligned for the swizzle.
  int footprint() const { return round_up(bytes(), 1024); }

  friend bool operator==(const SharedTile&, const SharedTile&) = default;
};

/// A load that TMA makes.
struct Stream {
  const ir::Op* load = nullptr;
  int row_axis = 0;  // of the tensor
  int column_axis = 0;
  SharedTile tile;
  int ring = 0;
  int offset = 0;  // within the ring's slot
};

/// Streams of one region that are needed and finished with together share their slots and barriers.
struct Ring {
  const ir::Op* first_user = nullptr;  // in that region: a product, or a loop or branch with one inside
  const ir::Op* last_user = nullptr;
  const ir::Op* owner = nullptr;  // of that region
  int depth = 0;                  // how many loops are around it
  std::vector<int> streams;
  int slot_bytes = 0;
};

/// A value that is a streamed tile, perhaps with its axes rearranged. It never enters registers.
struct StreamView {
  int stream = 0;
  Shape axes;  // the tensor's axis for each of the value's, or -1
};

struct Plan {
  Ambition ambition = Ambition::plain;
  int threads = 0;  // that hold tiles; a producer comes after them
  std::unordered_set<const ir::Op*> on_tensor_cores;
  std::vector<Stream> streams;
  std::vector<Ring> rings;
  std::unordered_map<ir::Value, StreamView> views;
  /// Loops whose products accumulate in place, and are left running while the next trip's are issued.
  std::unordered_set<const ir::Op*> overlapped_loops;
  /// All that the producer must run to make its loads.
  passes::Slice producer;
};

Plan make_plan(const ir::Function& function, const ir::Uses& uses, const Facts& facts, Target target,
               Ambition ambition);

inline constexpr int wgmma_rows = 64;
/// How deep one wgmma reaches along K.
inline int depth_of_wgmma(DType dtype) { return 32 / size_of(dtype); }

/// Operand 0 or 1 of a product on the tensor cores, when it is contiguous along its own `contiguous_axis`.
SharedTile shared_operand(const ir::Type& type, int operand, int contiguous_axis, int threads);

/// Whether TMA can move boxes that start at multiples of `tile` in this tensor.
bool is_addressable_by_tma(const TensorFacts& tensor, const ir::Type& tile);

}  // namespace tegula::detail::cuda
