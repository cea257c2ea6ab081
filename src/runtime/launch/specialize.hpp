// What compiled code may assume about a launch's tensors and options.
#pragma once

#include "ir/specialization.hpp"

namespace tegula::detail {

/// The options without what this grid rules out. Throws an Error for one that is out of range.
LaunchOptions options_in_effect(LaunchOptions options, const Shape& grid, int grid_rank);
TensorSpecialization specialization_of(const TensorData& tensor);

}  // namespace tegula::detail
