// Moves an operation onto copies of the memory that it writes.
#pragma once

#include <map>
#include <tuple>

#include "tuning/interleaved.hpp"

namespace tegula::detail {

/// The operations of one sandbox share their copies, so they must run one at a time.
class Sandbox {
 public:
  /// The result's `reset` fills the copies from the originals. Throws if a step is foreign, and so cannot be moved.
  TimedWork isolate(const Operation<>& work);

 private:
  /// `original` is a range of one buffer, as bytes.
  TensorData copy_of(const TensorData& original, Device device);

  struct Copy {
    TensorData original;  // held, so that no other buffer takes its address
    TensorData copy;
  };
  std::map<std::tuple<const Buffer*, i64, i64>, Copy> copies_;
};

}  // namespace tegula::detail
