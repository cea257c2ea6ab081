// Turns the 4-bit tensors of GPTQ and AWQ checkpoints into what `quantized_matmul` takes. In both, the scales need only
// a transpose.
#pragma once

#include <tegula/kernels/detail/tiling.hpp>

namespace tegula::kernels {

/// What `checkpoint_format` in a GPTQ model's configuration says: "gptq" stores each zero less one, and "gptq_v2" as it
/// is.
enum class GptqFormat : std::uint8_t { gptq, gptq_v2 };

namespace detail {

/// How eight numbers of a [K or groups, N] matrix lie in each word, from its low bits up.
enum class WordOrder : std::uint8_t {
  down,         // eight rows
  across,       // eight columns
  interleaved,  // columns 0, 2, 4, 6, 1, 3, 5 and 7
};

/// `bytes` is the transpose, with two numbers in each byte if it `is_packed`.
inline void repack_program(Out<std::uint8_t, 2> bytes, In<std::int32_t, 2> words, Const<WordOrder> order,
                           Const<bool> is_packed, Const<int> offset) {
  const auto column = bytes.offset(0) + iota({bytes.tile_extent(0), 1}, 0);
  const auto number_at = [&](const Tile<std::int64_t, 2>& row) {
    const bool is_down = order == WordOrder::down;
    const auto word = words.gather(is_down ? indices(row / 8, column) : indices(row, column / 8), bytes.valid(), 0);
    const auto place = is_down ? row % 8 : order == WordOrder::across ? column % 8 : column % 2 * 4 + column % 8 / 2;
    return ((word >> cast<int>(4 * place)) + offset.value()) & 15;
  };
  const auto byte = bytes.offset(1) + iota({1, bytes.tile_extent(1)}, 1);
  bytes.store(cast<std::uint8_t>(is_packed ? number_at(2 * byte) | (number_at(2 * byte + 1) << 4) : number_at(byte)));
}

inline void check_group_order(In<std::int32_t, 1> groups, Scalar<std::int64_t> size) {
  const auto tiles = groups.tiled({1024}, 0);
  assert_that(
      (tiles.load(program_id(0)) == (program_id(0) * 1024 + iota(1024)) / size) | !tiles.valid(program_id(0)),
      "repack_gptq: g_idx is not in order, as it is with desc_act; sort K by g_idx first, in the weights and in "
      "the layer's input");
}

inline Operation<> repack(const Arguments& arguments, TensorView<std::uint8_t> weights, TensorView<std::uint8_t> zeros,
                          const TensorView<const std::int32_t>& qweight, const TensorView<const std::int32_t>& qzeros,
                          bool is_awq, int zero_offset) {
  arguments.need_rank("weights", weights.shape(), 2, 2, "[N, K / 2]");
  arguments.need_rank("zeros", zeros.shape(), 2, 2, "[N, groups]");
  const std::int64_t columns = weights.extent(0), depth = 2 * weights.extent(1), groups = zeros.extent(1);
  if (columns % 8 != 0 || depth % 8 != 0 || groups == 0 || depth % groups != 0) {
    arguments.refuse("N is " + std::to_string(columns) + " and K " + std::to_string(depth) + ", in " +
                     std::to_string(groups) + " groups, but both must be multiples of 8, and the groups equal");
  }
  arguments.need_shape("zeros", zeros.shape(), {columns, groups}, "a row for each row of weights");
  arguments.need_shape("qweight", qweight.shape(), is_awq ? Shape{depth, columns / 8} : Shape{depth / 8, columns},
                       "with 8 numbers of 4 bits in each word");
  arguments.need_shape("qzeros", qzeros.shape(), {groups, columns / 8}, "with 8 numbers of 4 bits in each word");
  const auto& kernel = kernel_for<repack_program>("repack");
  return kernel(weights.partition({32, 32}), qweight, is_awq ? WordOrder::interleaved : WordOrder::down, true, 0)
      .then(kernel(zeros.partition({32, 32}), qzeros, is_awq ? WordOrder::interleaved : WordOrder::across, false,
                   zero_offset));
}

}  // namespace detail

/// `weights` is [N, K / 2] and `zeros` [N, groups]. A checkpoint whose `g_idx` is out of order fails the operation.
inline Operation<> repack_gptq(TensorView<std::uint8_t> weights, TensorView<std::uint8_t> zeros,
                               const TensorView<const std::int32_t>& qweight,
                               const TensorView<const std::int32_t>& qzeros,
                               const TensorView<const std::int32_t>& g_idx, GptqFormat format = GptqFormat::gptq) {
  using namespace detail;
  const Arguments arguments("repack_gptq");
  const Operation<> work =
      repack(arguments, weights, zeros, qweight, qzeros, false, format == GptqFormat::gptq ? 1 : 0);
  const std::int64_t depth = 2 * weights.extent(1);
  arguments.need_shape("g_idx", g_idx.shape(), {depth}, "the group of each number along K");
  return kernel_for<check_group_order>("repack_check")(g_idx, depth / zeros.extent(1))
      .grid({count_tiles(depth, 1024)})
      .then(work);
}

/// The same for AWQ's GEMM layout.
inline Operation<> repack_awq(TensorView<std::uint8_t> weights, TensorView<std::uint8_t> zeros,
                              const TensorView<const std::int32_t>& qweight,
                              const TensorView<const std::int32_t>& qzeros) {
  return detail::repack(detail::Arguments("repack_awq"), weights, zeros, qweight, qzeros, true, 0);
}

}  // namespace tegula::kernels
