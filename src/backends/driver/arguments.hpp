// A launch's arguments as the generated kernel takes them. The layouts mirror prelude/base.cuh. Bundles hold
// kernels that expect them, so a change needs a new convention in bundles/format.cpp.
#pragma once

#include "backends/driver/gpu.hpp"
#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/launch_plan.hpp"

namespace tegula::detail::cuda {

/// One parameter of a Tile IR kernel. The driver takes the low bytes that its type needs.
u64 value_of(const tileir::Input& input, const PreparedLaunch& launch, std::span<const Argument> arguments,
             std::span<const ir::Bits> numbers, const FailureSlot* failure);

/// Null if the record is clear.
std::exception_ptr error_in(const FailureRecord& record, const ir::Function& function);

class KernelArguments {
 public:
  /// A context must be current. `failure` is used only if a check can fail.
  KernelArguments(const Driver& driver, const BoundLaunch& launch, const KernelInterface& kernel,
                  const FailureSlot* failure);
  KernelArguments(const KernelArguments&) = delete;
  KernelArguments& operator=(const KernelArguments&) = delete;

  /// For Tegula's own kernels, where a huge grid takes several launches.
  void set_first_program(i64 program) { words_[max_rank] = static_cast<u64>(program); }
  /// One pointer for each of the kernel's parameters.
  void** pointers() { return pointers_.data(); }

 private:
  /// A kernel's parameters take 4 KiB at most.
  static constexpr int max_tensor_maps = 4096 / sizeof(TensorMap);

  std::array<u64, tileir::max_inputs> words_;
  std::array<void*, tileir::max_inputs> pointers_;
  std::vector<TensorMap> maps_;
  FailureSlot failure_;
};

}  // namespace tegula::detail::cuda
