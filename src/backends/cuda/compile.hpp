// From generated source to a cubin, through the caches in memory and on disk.
#pragma once

#include <tegula/launch.hpp>

#include "backends/cuda/generate.hpp"

namespace tegula::detail::cuda {

struct CompiledKernel {
  std::string key;
  std::string cubin;
  KernelResources resources;
};

/// The key is a digest of the source, the options and NVRTC's version. The source follows from the IR, the
/// specialization and the target, so it covers those and the generator's own version too. The result lives as long as
/// the process.
const CompiledKernel& compile(const GeneratedKernel& kernel, Target target, const std::string& name);

/// How many times this process has run NVRTC.
int compilation_count();

}  // namespace tegula::detail::cuda
