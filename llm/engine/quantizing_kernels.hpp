// To and from the form of Quantized. Each program takes one group of some rows.
#pragma once

#include "engine/kernel_parts.hpp"
#include "engine/matrix.hpp"

namespace tegula::llm {

/// Rounds to nearest. The integers span the group's range, and one of them is exactly 0.
template <class T>
void quantize_groups(Out<uint8_t, 2> bytes, Out<uint8_t, 2> zeros, Out<T, 2> scales, In<T, 2> matrix,
                     Const<Packing> packing, Const<int64_t> group) {
  const int64_t rows = bytes.tile_extent(0);
  const auto weights = cast<float>(matrix.tiled({rows, group}, T{}).load(bytes.index(0), bytes.index(1)));
  const auto low = minimum(min(weights, 1, keepdims), 0.f), high = maximum(max(weights, 1, keepdims), 0.f);
  const float steps = packing == Packing::int4 ? 15 : 255;
  const auto scale = cast<T>(packing == Packing::fp8 ? maximum(high, -low) / 448 : (high - low) / steps);
  const auto unit = where(cast<float>(scale) == 0, 1.f, cast<float>(scale));
  scales.store(scale);
  if (packing == Packing::fp8) return bytes.store(bitcast<uint8_t>(cast<e4m3>(weights / unit)));
  const auto zero = clip(rint(-low / unit), 0.f, steps);
  const auto numbers = cast<uint8_t>(clip(rint(weights / unit) + zero, 0.f, steps));
  zeros.store(cast<uint8_t>(zero));
  if (packing == Packing::int8) return bytes.store(numbers);
  const auto [even, odd] = unstack<2>(reshape(numbers, {rows, group.value() / 2, 2}), 2);
  bytes.store(even | (odd << 4));
}

/// Widens the experts that any token has chosen. The tensors are [experts, rows, columns].
template <class T>
void dequantize_experts(Out<T, 3> matrices, In<uint8_t, 3> bytes, In<uint8_t, 3> zeros, In<T, 3> scales,
                        In<int, 1> times_chosen, Const<Packing> packing) {
  return_if(times_chosen.gather(matrices.index(0)) == 0);
  const int64_t rows = matrices.tile_extent(1), group = matrices.tile_extent(2);
  const auto load = [&]<class U>(const In<U, 3>& x, int64_t width) {
    return x.tiled({1, rows, width}, U{}).load(matrices.index(0), matrices.index(1), matrices.index(2));
  };
  const auto numbers = [&] {
    if (packing == Packing::fp8) return cast<float>(bitcast<e4m3>(load(bytes, group)));
    const auto stored = load(bytes, packing == Packing::int4 ? group / 2 : group);
    const auto whole_numbers =
        packing == Packing::int4 ? reshape(stack(stored & 15, stored >> 4, 3), matrices.tile_shape()) : stored;
    return cast<float>(whole_numbers) - cast<float>(load(zeros, 1));
  };
  matrices.store(cast<T>(numbers() * cast<float>(load(scales, 1))));
}

/// From GPTQ's words of four 8-bit numbers: the transpose, with `offset` added. In the weights a word has four rows,
/// and in the zeros four columns.
inline void unpack_gptq_bytes(Out<uint8_t, 2> bytes, In<int, 2> words, Const<bool> has_rows, Const<int> offset) {
  const auto column = bytes.offset(0) + iota({bytes.tile_extent(0), 1}, 0);
  const auto row = bytes.offset(1) + iota({1, bytes.tile_extent(1)}, 1);
  const auto word = words.gather(has_rows ? indices(row / 4, column) : indices(row, column / 4), bytes.valid(), 0);
  bytes.store(cast<uint8_t>(((word >> cast<int>(8 * ((has_rows ? row : column) % 4))) + offset.value()) & 255));
}

}  // namespace tegula::llm
