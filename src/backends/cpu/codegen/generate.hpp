// From a kernel's IR to C++ with vector extensions, for the system's compiler.
#pragma once

#include "backends/cpu/target.hpp"
#include "ir/ir.hpp"
#include "ir/specialization.hpp"

namespace tegula::detail::cpu {

/// A load or store, as the library needs to know it to move a tile that crosses an edge.
struct TileAccess {
  int parameter = -1;
  int piece_of = -1;
  Addressing addressing = Addressing::tile;
  bool stores = false;
  ir::Bits padding = 0;
  Shape tile;
  Shape strides;  // of the tile's copy in scratch memory
};

struct PrintStatement {
  std::string label;
  ir::Type type;
};

/// The source holds no text of the user's: no name, label or path.
struct GeneratedKernel {
  std::string source;
  i64 scratch_bytes = 0;  // for each thread
  // Generated code names these by their indices.
  std::vector<TileAccess> accesses;
  std::vector<PrintStatement> prints;
  std::vector<DType> matmuls;
};

inline constexpr int scratch_alignment = 64;

GeneratedKernel generate(const ir::Function& function, const Specialization& specialization, Target target);

/// The source of the matmul for one of a kernel's `matmuls`.
std::string product_source(DType operands);

}  // namespace tegula::detail::cpu
