// Views that bring tensors of any rank to the three axes that the library's kernels take.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <tegula/kernels/detail/arguments.hpp>
#include <tuple>

namespace tegula::kernels::detail {

inline Shape without_last(const Shape& shape, int count = 1) {
  return Shape(std::span(shape.begin(), shape.end() - count));
}

inline Shape with_last(Shape shape, std::int64_t extent) {
  shape.push_back(extent);
  return shape;
}

/// With one more axis, of extent 1, at the end.
template <class T>
TensorView<T> as_column(TensorView<T> tensor) {
  return tensor.as_strided(with_last(tensor.shape(), 1), with_last(tensor.strides(), 1));
}

/// With one more axis, of extent 1, at the start.
template <class T>
TensorView<T> as_batch_of_one(TensorView<T> tensor) {
  Shape shape{1}, strides{0};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    shape.push_back(tensor.extent(axis));
    strides.push_back(tensor.strides()[axis]);
  }
  return tensor.as_strided(shape, strides);
}

/// A view with no elements, on `other`'s device, for a parameter that a Const tells the program not to read.
template <class T, class Other>
TensorView<const T> absent(const TensorView<Other>& other, int rank) {
  using tegula::detail::TensorAccess;
  Shape zeros;
  while (zeros.rank() < rank) zeros.push_back(0);
  return TensorAccess::make<TensorView<const T>>(
      tegula::detail::TensorData{TensorAccess::data(other).buffer, dtype_of<T>, 0, zeros, zeros});
}

template <class T, class Other>
TensorView<const T> or_absent(const std::optional<TensorView<const T>>& given, const TensorView<Other>& other,
                              int rank) {
  return given ? *given : absent<T>(other, rank);
}

/// Repeated along new axes and those of extent 1, as NumPy broadcasts.
template <class T>
TensorView<T> broadcast_view(const Arguments& arguments, std::string_view name, TensorView<T> tensor,
                             const Shape& shape) {
  Shape strides = shape;
  bool fits = tensor.rank() <= shape.rank();
  for (int axis = -1; axis >= -shape.rank(); --axis) {
    const bool repeats = axis < -tensor.rank() || tensor.extent(axis) == 1;
    strides[axis] = repeats ? 0 : tensor.strides()[axis];
    fits = fits && (repeats || tensor.extent(axis) == shape[axis]);
  }
  if (!fits) {
    arguments.refuse(Arguments::describe(name, tensor.shape()) + ", which does not broadcast to the output's " +
                     to_string(shape));
  }
  return tensor.as_strided(shape, strides);
}

/// Views of the tensors with three axes each. The last `kept` axes stay as they are. The tensors have equal extents on
/// the other axes, which are merged wherever every tensor's strides allow it.
template <class... Ts>
std::tuple<TensorView<Ts>...> with_three_axes(const Arguments& arguments, int kept, TensorView<Ts>... tensors) {
  const Shape leading = without_last(std::array{tensors.shape()...}[0], kept);
  const std::array strides{tensors.strides()...};
  const bool is_empty = std::count(leading.begin(), leading.end(), 0) > 0;
  Shape extents;    // of the merged axes
  Shape innermost;  // the axis whose stride each of them takes
  for (int axis = 0; axis < leading.rank(); ++axis) {
    if (leading[axis] == 1) continue;
    const auto continues = [&](const Shape& of) {
      return is_empty || of[static_cast<int>(innermost[-1])] == of[axis] * leading[axis];
    };
    if (extents.rank() > 0 && std::all_of(strides.begin(), strides.end(), continues)) {
      extents[-1] *= leading[axis];
      innermost[-1] = axis;
    } else {
      extents.push_back(leading[axis]);
      innermost.push_back(axis);
    }
  }
  if (extents.rank() + kept > 3) {
    std::string listed;
    for (const Shape& each : strides) listed += (listed.empty() ? "" : " and ") + to_string(each);
    arguments.refuse("strides of " + listed + " leave more than 3 axes that cannot be merged; pass contiguous tensors");
  }
  const auto merged = [&](auto& tensor) {
    Shape shape{1, 1, 1};
    Shape steps{0, 0, 0};
    for (int axis = -1; axis >= -kept; --axis) {
      shape[axis] = tensor.extent(axis);
      steps[axis] = tensor.strides()[axis];
    }
    for (int axis = -1; axis >= -extents.rank(); --axis) {
      shape[axis - kept] = extents[axis];
      steps[axis - kept] = tensor.strides()[static_cast<int>(innermost[axis])];
    }
    return tensor.as_strided(shape, steps);
  };
  return {merged(tensors)...};
}

}  // namespace tegula::kernels::detail
