// Which loads can become copies to shared memory, and how matmuls could read them there.
#pragma once

#include "gpu/block/axis_info.hpp"
#include "gpu/block/kernel.hpp"
#include "passes/liveness.hpp"

namespace tegula::detail::gpu {

/// Whether a copy engine can address the tensor, in boxes that are as wide as `tile`.
bool suits_bulk_copies(const TensorSpecialization& tensor, const ir::Type& tile);

/// Whether other threads, or the same ones earlier, can run `op` and get the same result.
bool can_run_ahead(const ir::Function& function, const ir::Op& op);

/// Whether a warpgroup's instruction can read this shared tile as an operand, and if so, whether it lies transposed.
std::optional<bool> is_transposed_for(const MatrixInstruction& instruction, const View& view, int operand, DType dtype);

class CopyAnalysis {
 public:
  struct Copy {
    std::optional<Buffer> buffer;
    /// Why there is none, or why it is no bulk copy.
    std::string reason, remedy;
  };

  CopyAnalysis(const Kernel& kernel, const ir::Uses& uses);

  /// For a load or gather.
  const Copy& of(const ir::Op& load);
  /// The load whose elements `value` only renames, if there is one.
  const ir::Op* source_of(ir::Value value) const;
  /// Where `value` would lie, if its source were copied.
  std::optional<View> view_of(ir::Value value);

 private:
  Copy examine(const ir::Op& load) const;
  bool is_only_cast_to_tf32(ir::Value value) const;

  const Kernel& kernel_;
  const ir::Function& function_;
  const ir::Uses& uses_;
  AxisAnalysis axes_;
  std::unordered_map<const ir::Op*, Copy> copies_;
};

}  // namespace tegula::detail::gpu
