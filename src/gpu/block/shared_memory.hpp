// Tiles in shared memory.
#pragma once

#include <unordered_map>

#include "gpu/layout.hpp"
#include "ir/ir.hpp"

namespace tegula::detail::gpu {

/// A tile whose elements lie in a buffer. Each of its axes is spelt by digits on the buffer's rows and columns.
struct View {
  static constexpr int rows = 0, columns = 1;

  int buffer = -1;
  std::vector<Digits> axes;
  Shape origin{0, 0};

  /// Row-major, with `contiguous_axis` as the columns and all the others as the rows.
  static View of(const Shape& shape, int contiguous_axis);
  /// The row and column of an element.
  Shape locate(const Shape& position) const;
  /// Whether the axis is a run of neighbours along the buffer's rows, or its columns.
  bool runs_along(int axis, int buffer_axis) const;
  /// The view of `op`'s result, if it only renames some of its first operand's elements.
  std::optional<View> after(const ir::Function& function, const ir::Op& op, const ir::Uses& uses) const;
};

/// A matrix in shared memory, cut into slabs of all its rows and `slab_bytes` of each. Within each 128 bytes, the
/// pieces of 16 are permuted by the address's higher bits, so that a column's elements lie in different banks.
struct Buffer {
  int element_size = 1;
  int rows = 1;
  int columns = 1;
  int slab_bytes = 0;
  int swizzle_bytes = 16;  // how many of the 128 are permuted: 16 is none
  View view{};             // of the whole tile
  int swizzle_shift = 0;   // the permutation changes after 128 bytes, times two to this
  bool is_read_by_warpgroups = false;

  // If it is part of each stage of a pipeline.
  int pipeline = -1;
  int offset = 0;
  int contiguous_axis = 0;
  bool is_bulk = false;
  int vector = 1;               // the elements in one thread's copy, if it is not
  bool rounds_to_tf32 = false;  // on the way
  bool is_multicast = false;    // both blocks of the cluster need it, and each fetches half

  /// As copy engines and tensor cores want it.
  static Buffer swizzled(const ir::Type& tile, int contiguous_axis);
  /// One slab that is not swizzled. Its rows are an odd multiple of 16 bytes apart, which spreads them over the banks.
  static Buffer pitched(const ir::Type& tile, int contiguous_axis);
  /// Unpadded, for threads alone.
  static Buffer compact(const ir::Type& tile, int contiguous_axis);
  /// Row-major and not swizzled, so that an address that depends on data is cheap.
  static Buffer flat(const ir::Type& tile);

  int slab_columns() const { return slab_bytes / element_size; }
  int slab_stride() const { return rows * slab_bytes; }
  int bytes() const { return divide_up(columns, slab_columns()) * slab_stride(); }
  int alignment() const { return swizzle_bytes > 16 ? 8 * swizzle_bytes : 128; }
  /// For a warpgroup, which reads 32 bytes of a row at least. Fetching a few columns too many is much quicker than
  /// fetching narrow slabs, and harmless if the rows do not lie along K.
  void widen_slabs(bool is_transposed);
  /// Grows, so that a layout that overhangs the view still reads inside the buffer.
  void pad_for(const View& part, const Layout& layout);
};

struct Pipeline;

/// Which of a function's values are shared tiles, and where they lie.
class SharedTiles {
 public:
  SharedTiles(const ir::Function& function, std::span<const Buffer> buffers, std::span<const Pipeline> pipelines);

  /// Null for a tile in registers.
  const View* find(ir::Value value) const {
    const auto found = views_.find(value);
    return found != views_.end() ? &found->second : nullptr;
  }

 private:
  std::unordered_map<ir::Value, View> views_;
};

}  // namespace tegula::detail::gpu
