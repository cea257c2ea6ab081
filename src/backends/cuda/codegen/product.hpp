// What wgmma and mma.sync share. An operand comes from a ring, from shared memory that the threads fill, or, if it is
// the first and lies as an accumulator does, straight from registers.
#pragma once

#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {

class Product {
 public:
  Product(Emitter& emitter, const ir::Op& op);

 protected:
  struct Operand {
    std::optional<Fragment> fragment;  // unless streamed
    bool in_registers = false;
    SharedTile tile;
    bool is_transposed = false;  // contiguous along M or N, not K
    std::string address;         // of the tile, or the name of the packed registers

    /// Where the part for one instruction starts, given its position along M or N and along K.
    int offset(int across, int depth) const {
      const int row = is_transposed ? depth : across;
      const int column = is_transposed ? across : depth;
      return column / tile.slab_columns() * tile.slab_bytes() + row * tile.swizzle_bytes() +
             column % tile.slab_columns() * tile.element_size;
    }
  };

  /// Gives each operand its address. True if one had to pass through the scratch space.
  bool prepare_operands();
  std::string ptx_type(int index) const;

  Emitter& emitter_;
  const ir::Op& op_;
  DType dtype_;
  const ir::Type& result_;
  Layout layout_;
  int columns_;
  int depth_;
  int steps_;
  int blocks_;  // of 16 rows, for each warp
  std::array<Operand, 2> operands_;

 private:
  Operand find(int index);
  bool stage();
  void write_swizzled(int index, int start);
  void pack_first_operand();
};

}  // namespace tegula::detail::cuda
