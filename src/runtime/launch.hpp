// The checks that every launch goes through, and what a back end then receives.
#pragma once

#include <tegula/launch.hpp>

#include "runtime/backend.hpp"
#include "runtime/facts.hpp"
#include "runtime/kernel.hpp"

namespace tegula::detail {

/// A launch that has passed every check. It points into the Launch that it came from.
struct PreparedLaunch {
  Backend* backend = nullptr;
  const TracedKernel* kernel = nullptr;
  std::span<const Argument> arguments;
  std::vector<ir::Bits> numbers;  // of each Scalar and Const, in its parameter's type
  Shape grid;                     // of max_rank axes
  i64 programs = 0;
  Facts facts;
};

/// Traces the kernel if need be. Throws an Error, with nothing written, if the launch is not safe.
PreparedLaunch prepare(const Launch& launch);

}  // namespace tegula::detail
