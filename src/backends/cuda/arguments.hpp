// A launch's arguments as the generated kernel takes them. The layouts mirror prelude/base.cuh.
#pragma once

#include "backends/cuda/codegen/generate.hpp"
#include "backends/cuda/driver.hpp"
#include "runtime/launch.hpp"

namespace tegula::detail::cuda {

struct FailureRecord {
  u64 check = 0;  // counted from 1
  i64 index = 0;
  i64 count = 0;
  u64 node = 0;
  u64 claim = 0;
};

class KernelArguments {
 public:
  /// A context must be current.
  KernelArguments(const Driver& driver, const PreparedLaunch& launch, const GeneratedKernel& kernel,
                  DevicePointer failure);

  void set_first_program(i64 program) { words_[max_rank] = static_cast<u64>(program); }
  /// One pointer for each of the kernel's parameters.
  void** pointers() { return pointers_.data(); }

 private:
  std::vector<u64> words_;
  std::vector<TensorMap> maps_;
  std::vector<void*> pointers_;
};

}  // namespace tegula::detail::cuda
