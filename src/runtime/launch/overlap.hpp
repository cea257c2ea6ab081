// An exact test of whether strided views share a byte.
#pragma once

#include <cstdint>
#include <tegula/shape.hpp>

namespace tegula::detail {

struct Footprint {
  std::uintptr_t address = 0;
  int element_size = 1;
  Shape shape;
  Shape strides;  // in elements, not negative
};

/// The problem is NP-hard, so the search has a work limit, of a few milliseconds. Past it, the answer is `unknown`.
enum class Overlap : std::uint8_t { no, yes, unknown };

Overlap overlap(const Footprint& a, const Footprint& b);
/// Whether two positions of one view are the same element.
Overlap self_overlap(const Footprint& view);

}  // namespace tegula::detail
