// Takes kernels from bundles or compiles them, and loads them into one context.
#pragma once

#include "backends/driver/gpu.hpp"
#include "backends/generators/gpu_code.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::cuda {

struct LoadedKernel : KernelInterface {
  Entry entry = nullptr;
  int resident_blocks = 0;  // on the whole GPU at once

  /// The number of blocks to launch for this many programs.
  i64 blocks_for(i64 programs) const;
  /// The grid's second extent.
  unsigned grid_height() const { return generator == Generator::own ? generated.blocks_per_program() : 1; }
};

/// The variants of one kernel that differ only in their late inputs: those that are loaded after the wait of a
/// dependent launch. The scheduler's lock guards it.
class Variants {
 public:
  struct Choice {
    const LoadedKernel* kernel = nullptr;  // null if the caller should load the wanted variant first
    bool is_chained = false;
  };

  /// A variant with more late inputs also works, and so does any variant if the launch is not chained. Compiling stalls
  /// the submitting thread, so a new variant is compiled only once it has often been wanted.
  Choice choose(std::uint32_t late_inputs, bool can_chain);
  void add(std::uint32_t late_inputs, const LoadedKernel& kernel);

 private:
  struct Variant {
    std::uint32_t late_inputs = 0;
    const LoadedKernel* kernel = nullptr;
    int times_wanted = 0;
  };

  Variant& variant(std::uint32_t late_inputs);

  std::vector<Variant> variants_;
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
