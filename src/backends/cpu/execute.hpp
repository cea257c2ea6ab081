// Runs a compiled kernel's programs, and serves their calls to the library.
#pragma once

#include "backends/cpu/codegen/generate.hpp"
#include "backends/cpu/prelude/call.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "runtime/launch/launch.hpp"

namespace tegula::detail::cpu {

struct LoadedKernel {
  GeneratedKernel generated;
  void (*program)(Call*) = nullptr;
  std::vector<void (*)(const Matmul*)> matmuls{};
  std::unique_ptr<ThreadPool::Pace> pace = std::make_unique<ThreadPool::Pace>();
};

/// Of several failures it gives the one that the interpreter would: the first of the first program to have any.
std::optional<Failure> execute(const LoadedKernel& kernel, const PreparedLaunch& launch, ThreadPool& pool);

}  // namespace tegula::detail::cpu
