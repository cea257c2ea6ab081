// A matrix of weights on a device, dense or quantised.
#pragma once

#include <optional>
#include <tegula/tegula.hpp>

namespace tegula::llm {

/// How numbers lie in bytes. With 4 bits, the first of each two is in the low half.
enum class Packing : uint8_t { int4, int8, fp8 };

/// Each weight is (number - zero) * scale, with a zero and a scale for each group of a row's numbers. A group is a
/// multiple of 32 numbers. For fp8, the zeros are not read.
template <class T>
struct Quantized {
  TensorView<uint8_t> bytes, zeros;
  TensorView<T> scales;
  Packing packing;

  int64_t width() const { return bytes.extent(1) * (packing == Packing::int4 ? 2 : 1); }
  int64_t group() const { return width() / scales.extent(1); }
  Quantized slice(int64_t begin, int64_t end) {
    return {bytes.slice(0, begin, end), zeros.slice(0, begin, end), scales.slice(0, begin, end), packing};
  }
};

/// It has exactly one of the two.
template <class T>
struct Matrix {
  std::optional<TensorView<const T>> dense;
  std::optional<Quantized<T>> quantized = {};

  int64_t rows() const { return dense ? dense->extent(0) : quantized->bytes.extent(0); }
  int64_t width() const { return dense ? dense->extent(1) : quantized->width(); }
  int64_t bytes() const {
    if (dense) return dense->size() * int64_t{sizeof(T)};
    return quantized->bytes.size() +
           quantized->scales.size() * (int64_t{sizeof(T)} + (quantized->packing == Packing::fp8 ? 0 : 1));
  }
  Matrix slice(int64_t begin, int64_t end) {
    return dense ? Matrix{dense->slice(0, begin, end)} : Matrix{std::nullopt, quantized->slice(begin, end)};
  }
};

}  // namespace tegula::llm
