// A tensor for tests: a view in a chosen arrangement, surrounded by sentinels.
#pragma once

#include <array>

#include "harness/harness.hpp"

namespace tests {

enum class Arrangement {
  aligned,     // row-major, with every row on a 16-byte boundary
  unaligned,   // row-major, one element off, with an odd pitch
  transposed,  // aligned, with the last two axes swapped in memory
  strided,     // every second element
};
inline constexpr std::array every_arrangement{Arrangement::aligned, Arrangement::unaligned, Arrangement::transposed,
                                              Arrangement::strided};

/// The untyped part. Sentinel bytes are 0xff, which is NaN in every float type, so a stray read shows in the results.
class UntypedArray {
 public:
  UntypedArray(tg::Device device, tg::DType dtype, const tg::Shape& shape, Arrangement arrangement);

  const tg::detail::TensorData& data() const { return view_; }
  /// In row-major order. Each is cast to the element type.
  void fill(const Numbers& values);
  /// The elements in row-major order. It fails the test if a sentinel has changed.
  Numbers values() const;

 private:
  std::vector<i64> offsets() const;

  tg::detail::TensorData view_;
};

template <class T>
class Array : public UntypedArray {
 public:
  /// Without values, the elements are sentinels too, so that one left unwritten shows.
  Array(tg::Device device, const tg::Shape& shape, Arrangement arrangement = Arrangement::aligned)
      : UntypedArray(device, tg::dtype_of<T>, shape, arrangement) {}
  Array(tg::Device device, const tg::Shape& shape, const Numbers& elements,
        Arrangement arrangement = Arrangement::aligned)
      : Array(device, shape, arrangement) {
    fill(elements);
  }

  tg::TensorView<T> view() const { return tg::detail::TensorAccess::make<tg::TensorView<T>>(data()); }
  tg::Partition<T> partition(const tg::Shape& tile) const { return view().partition(tile); }
};

/// 0, 1, 2, ...
Numbers counting(i64 count, double first = 0);

}  // namespace tests
