// Arithmetic on shapes.
#pragma once

#include <optional>
#include <tegula/shape.hpp>

#include "support/integers.hpp"

namespace tegula::detail {

/// The product of the extents, which must not be negative; nothing if it exceeds `limit`. Zeros count as ones
/// against the limit, so that the strides of an empty shape are in range too.
std::optional<i64> element_count_within(const Shape& shape, i64 limit);
/// For a shape that is known to be in range.
i64 element_count(const Shape& shape);

Shape filled_shape(int rank, i64 extent);
Shape row_major_strides(const Shape& shape);
bool is_permutation(const Shape& order, int rank);
/// Entry `i` of the result is entry `order[i]` of `shape`.
Shape permuted(const Shape& shape, const Shape& order);
Shape inverse_permutation(const Shape& order);
Shape with_extent(Shape shape, int axis, i64 extent);
/// With an axis of `extent` before `axis`, which may be the rank.
Shape with_axis(const Shape& shape, int axis, i64 extent);
Shape without_axis(const Shape& shape, int axis);

/// Steps `index` to the next position of `shape` in row-major order. After the last, it returns false.
bool advance(Shape& index, const Shape& shape);
i64 dot(const Shape& index, const Shape& strides);

}  // namespace tegula::detail
