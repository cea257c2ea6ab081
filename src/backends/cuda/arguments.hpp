// A launch's arguments as the generated kernel takes them. The layouts mirror prelude/base.cuh.
#pragma once

#include "backends/cuda/codegen/generate.hpp"
#include "backends/cuda/gpu.hpp"
#include "runtime/launch_plan.hpp"

namespace tegula::detail::cuda {

/// Null if the record is clear.
std::exception_ptr error_in(const FailureRecord& record, const ir::Function& function);

class KernelArguments {
 public:
  /// A context must be current. `failure` is used only if a check can fail.
  KernelArguments(const Driver& driver, const BoundLaunch& launch, const GeneratedKernel& kernel,
                  const FailureSlot* failure);
  KernelArguments(const KernelArguments&) = delete;
  KernelArguments& operator=(const KernelArguments&) = delete;

  void set_first_program(i64 program) { words_[max_rank] = static_cast<u64>(program); }
  /// One pointer for each of the kernel's parameters.
  void** pointers() { return pointers_.data(); }

 private:
  /// A kernel's parameters take 4 KiB at most.
  static constexpr int max_tensor_maps = 4096 / sizeof(TensorMap);

  std::array<u64, (ir::max_parameters + 2) * (2 * max_rank + 1)> words_;
  std::array<void*, ir::max_parameters + 2 + max_tensor_maps> pointers_;
  std::vector<TensorMap> maps_;
  FailureSlot failure_;
};

}  // namespace tegula::detail::cuda
