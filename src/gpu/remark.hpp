// How one of the kernel's operations was lowered, for its author.
#pragma once

#include <string>
#include <tegula/source_location.hpp>

namespace tegula::detail::gpu {

struct Remark {
  SourceLocation where;
  std::string subject;
  std::string how;
  /// If a faster way was missed.
  std::string reason;
  std::string remedy;
  /// It is of a load that a pipeline makes.
  bool is_pipelined = false;
  /// Of matmuls that have one line and one subject.
  int count = 1;
};

}  // namespace tegula::detail::gpu
