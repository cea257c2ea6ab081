// The checks that every launch goes through, and what a back end then receives.
#pragma once

#include <exception>
#include <tegula/launch.hpp>

#include "ir/specialization.hpp"
#include "runtime/launch/kernel.hpp"

namespace tegula::detail {

/// A launch that has passed every check. It points into the Launch that it came from.
struct PreparedLaunch {
  Backend* backend = nullptr;
  const TracedKernel* kernel = nullptr;
  std::uint32_t checked_scalars = 0;  // a bit for each whose value went into `kernel` or `specialization`
  std::span<const Argument> arguments;
  std::vector<ir::Bits> numbers;                 // of each Scalar and Const, in its parameter's type
  Shape grid;                                    // of max_rank axes
  std::array<Reciprocal, max_rank> reciprocals;  // of the grid's extents
  i64 programs = 0;
  Specialization specialization;
};

/// Traces the kernel if need be. Throws an Error, with nothing written, if the launch is not safe.
PreparedLaunch prepare(const Launch& launch);

/// The number, or what its Variable holds now.
inline Literal current_number(const Argument& argument) {
  Literal number = argument.number;
  if (argument.variable != nullptr) number.bits = argument.variable->load();
  return number;
}

/// The first check that failed in a kernel.
struct Failure {
  int check = 0;
  i64 index = 0;
  i64 count = 0;
};

std::exception_ptr error_of(const ir::Function& function, const Failure& failure);

}  // namespace tegula::detail
