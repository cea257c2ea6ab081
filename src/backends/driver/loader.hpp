// Takes kernels from bundles or compiles them, and loads them into one context.
#pragma once

#include "backends/driver/gpu.hpp"
#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::cuda {

struct LoadedKernel : KernelInterface {
  Entry entry = nullptr;
  int resident_blocks = 0;  // on the whole GPU at once

  /// How many blocks run so many programs.
  i64 blocks_for(i64 programs) const;
};

/// The forms of one kernel that differ only in which inputs they load late. The scheduler's lock guards it.
class Variants {
 public:
  struct Choice {
    const LoadedKernel* kernel = nullptr;  // null if the wanted form should be loaded first
    bool is_chained = false;
  };

  /// A form with more late inputs will do, and so will any if it is not chained. So a new form is compiled, which
  /// stalls the submitter, only once it has often been wanted.
  Choice choose(std::uint32_t late_inputs, bool can_chain);
  void add(std::uint32_t late_inputs, const LoadedKernel& kernel);

 private:
  struct Form {
    std::uint32_t late_inputs = 0;
    const LoadedKernel* kernel = nullptr;
    int times_wanted = 0;
  };

  Form& form(std::uint32_t late_inputs);

  std::vector<Form> forms_;
};

class Loader {
 public:
  explicit Loader(Gpu& gpu) : gpu_(gpu) {}

  /// The result lives as long as the kernel.
  const LoadedKernel& load(PreparedLaunch launch, std::uint32_t late_inputs);
  Variants& variants_of(const PreparedLaunch& launch);

 private:
  std::string key(std::string prefix, const PreparedLaunch& launch) const;

  Gpu& gpu_;
  OnceMap<Entry> entries_;
};

}  // namespace tegula::detail::cuda
