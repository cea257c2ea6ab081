// What a kernel can say: preconditions, assertions and printing.
#pragma once

#include <string_view>
#include <tegula/tile.hpp>

namespace tegula {

/// Refuses the launch, with nothing written, unless the condition holds. It may depend on extents, the grid's extents
/// and integer arguments alone, and cannot stand inside a loop or branch.
inline void require(const Scalar<bool>& condition, std::string_view message, SourceLocation where = here()) {
  detail::trace::require(detail::variable_of(condition), message, where);
}

/// Fails the launch, as a bounds error does, unless every element is true.
template <int Rank>
void assert_that(const Tile<bool, Rank>& condition, std::string_view message, SourceLocation where = here()) {
  detail::trace::assert_that(detail::variable_of(condition), message, where);
}

/// Writes a line to standard output for each element, as in "(3, 0) label[1, 2] = 0.5", which starts with the program's
/// position. On a GPU, the lines come in any order.
template <class T, int Rank>
void print(std::string_view label, const Tile<T, Rank>& value, SourceLocation where = here()) {
  detail::trace::print(label, detail::variable_of(value), where);
}

}  // namespace tegula
