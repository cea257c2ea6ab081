// Launches in sequence, and the temporaries between them.
#pragma once

#include <tegula/tegula.hpp>

namespace tegula::kernels {

template <class = void>
struct [[nodiscard]] Operation {
  Operation() = default;
  Operation(const Launch& launch) : launches{launch} {}
  Operation then(const Operation& next) const {
    Operation both = *this;
    both.launches.insert(both.launches.end(), next.launches.begin(), next.launches.end());
    return both;
  }
  void sync() const {
    for (const Launch& launch : launches) launch.sync();
  }
  std::vector<Launch> launches;
};

namespace detail {

template <class T, class Use>
Operation<> with_temporary(Device device, const Shape& shape, Use use) {
  return use(Tensor<T>::zeros(device, shape).view());
}
template <class T, class Use>
Operation<> with_zeros(Device device, const Shape& shape, Use use) {
  return use(Tensor<T>::zeros(device, shape).view());
}

}  // namespace detail
}  // namespace tegula::kernels
