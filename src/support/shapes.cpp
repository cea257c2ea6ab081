#include "support/shapes.hpp"

#include <numeric>

#include "support/text.hpp"

namespace tegula {

[[gnu::hot]] void Shape::push_back(std::int64_t extent) {
  if (rank_ == max_rank) detail::fail("a shape has at most {} axes; merge some of them", max_rank);
  extents_[static_cast<std::size_t>(rank_++)] = extent;
}

void detail::check_rank(const Shape& shape, int rank) {
  if (shape.rank() != rank) fail("shape {} is given for a tile of rank {}", shape, rank);
}

void Shape::refuse_axis(int axis) const { detail::fail("axis {} does not exist in shape {}", axis, *this); }

std::string to_string(const Shape& shape) {
  const auto describe = [](std::int64_t extent) { return extent == whole ? "whole" : std::to_string(extent); };
  return "[" + detail::join(shape, ", ", describe) + "]";
}

namespace detail {

std::optional<i64> element_count_within(const Shape& shape, i64 limit) {
  i64 count = 1;
  for (const i64 extent : shape) {
    if (__builtin_mul_overflow(count, std::max<i64>(extent, 1), &count) || count > limit) return std::nullopt;
  }
  return contains(shape, 0) ? 0 : count;
}

i64 element_count(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies()); }

Shape filled_shape(int rank, i64 extent) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(extent);
  return shape;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  i64 stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<i64>(shape[axis], 1);
  }
  return strides;
}

bool is_permutation(const Shape& order, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(order, axis)) return false;
  }
  return order.rank() == rank;
}

Shape permuted(const Shape& shape, const Shape& order) {
  Shape result;
  for (const i64 axis : order) result.push_back(shape[static_cast<int>(axis)]);
  return result;
}

Shape inverse_permutation(const Shape& order) {
  Shape inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
  return inverse;
}

Shape with_extent(Shape shape, int axis, i64 extent) {
  shape[axis] = extent;
  return shape;
}

Shape with_axis(const Shape& shape, int axis, i64 extent) {
  std::vector<i64> extents(shape.begin(), shape.end());
  extents.insert(extents.begin() + axis, extent);
  return extents;
}

Shape without_axis(const Shape& shape, int axis) {
  Shape result;
  for (int other = 0; other < shape.rank(); ++other) {
    if (other != axis) result.push_back(shape[other]);
  }
  return result;
}

bool advance(Shape& index, const Shape& shape) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

i64 dot(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), i64{0});
}

}  // namespace detail
}  // namespace tegula
