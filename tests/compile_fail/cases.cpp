// A correct program, to which each macro adds one statement: nearly always a mistake.
#include <cstdint>
#include <tegula/tegula.hpp>

namespace tg = tegula;

const tg::Kernel copy{"copy", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                        const auto tile = x.load_like(z);
                        const auto is_first = z.index(0) < 1;
                        tg::when(is_first, [&] { z.store(tile); });
#if defined(STORE_TO_AN_INPUT)
                        x.store(tile);
#elif defined(STORE_TO_AN_INPUTS_TILE)
                        x.tiled({4}).store(tile, 0);
#elif defined(STORE_TO_ANOTHER_PIECE)
                        z.store(tile, z.index(0) + 1);
#elif defined(STORE_OF_WRONG_TYPE)
                        z.store(tg::cast<int>(tile));
#elif defined(OPERANDS_OF_MIXED_TYPES)
                        z.store(tile + z.index(0));
#elif defined(STORE_OF_WRONG_RANK)
                        z.store(tg::expand_dims(tile, 0));
#elif defined(TILE_SHAPE_OF_WRONG_RANK)
                        z.store(x.tiled({4, 4}).load(0));
#elif defined(NATIVE_IF)
                        if (is_first) z.store(tile);
#elif defined(NATIVE_CONDITIONAL)
                        z.store(is_first ? 1.0f : 2.0f);
#elif defined(NATIVE_AND)
                        z.store(is_first && is_first);
#elif defined(EQUALITY_EITHER_WAY_ROUND)
 z.store(tg::where((tile == 0) | (1 == tile) | (tile != 2) | (3 != tile) | (tile == tile), tile, 0));
#elif defined(SCATTER_TO_AN_INPUT)
 x.scatter(tg::iota(4), tile, true);
#elif defined(STORE_THROUGH_AN_INPUTS_POINTER)
 tg::unsafe::pointer(x).store(1.0f);
#elif defined(GATHER_OF_WRONG_RANK)
 z.store(x.gather(tg::indices(tg::iota(4), 0)));
#elif defined(MAX_AGAINST_A_NUMBER)
 z.store(tg::max(tile, 0.0f));
#elif defined(FRACTION_AS_AXIS)
 z.store(tg::cumsum(tile, 1.5));
#elif defined(LIST_AS_LOCATION)
 z.store(tg::cast<float>(tg::argmax(tile, {0, 2})));
#elif defined(EMPTY_LIST_OF_AXES)
 z.store(tg::sum(tile, {}));
#elif defined(LOAD_FROM_AN_INPUT)
 z.store(x.load(z.index(0)));
#elif defined(TRUE_FOR_KEEPDIMS)
 z.store(tg::max(tile, 0, true));
#elif defined(NUMBER_AS_MASK)
 z.store(x.gather(tg::iota(4), 0));
#elif defined(ASSIGNED_HANDLE)
 auto chosen = x;
 tg::when(is_first, [&] { chosen = x; });
#elif defined(ASSIGNED_TEMPORARY)
 z.load() = tile;
#elif defined(EXTENT_AT_RUN_TIME)
 z.store(x.tiled({x.extent(0)}).load(0));
#elif defined(SCALED_PRODUCT_OF_PACKED_BYTES)
 const auto scales = tg::zeros<tg::e4m3>({1, 1});
 z.store(tg::item(tg::mma_scaled(tg::zeros<std::uint8_t>({1, 8}), scales, tg::zeros<std::uint8_t>({8, 1}), scales)));
#elif defined(BITS_AS_BOOL)
                        z.store(tg::where(tg::bitcast<bool>(tg::cast<std::uint8_t>(tile)), tile, 0));
#endif
                      }};

void launch(tg::Tensor<float>& z, const tg::Tensor<float>& x) {
  copy(z.partition({4}), x).sync();
#if defined(CONST_TENSOR_AS_OUTPUT)
  copy(x.partition({4}), z).sync();
#elif defined(VIEW_OF_CONST_TENSOR_AS_OUTPUT)
  copy(x.slice(0, 0, 4).partition({4}), z).sync();
#elif defined(CONST_TENSOR_AS_ATOMIC)
  const tg::Kernel count{"count", [](tg::Atomic<float, 1> sums) { sums.add(0, 1, true); }};
  count(x).grid({1}).sync();
#elif defined(ASSIGNED_SLICE)
  z.slice(0, 0, 2) = z.slice(0, 2, 4);
#elif defined(FRACTION_AS_POSITION)
  copy(z.partition({4}), x.slice(0, 0, 4.5)).sync();
#elif defined(OUTPUT_WITHOUT_PARTITION)
  copy(z, x).sync();
#elif defined(TENSOR_OF_WRONG_TYPE)
  copy(z.partition({4}), tg::Tensor<int>::zeros(z.device(), {4})).sync();
#elif defined(WRONG_ARGUMENT_COUNT)
  copy(z.partition({4})).sync();
#elif defined(CAPTURING_LAMBDA)
  const tg::Kernel fill{"fill", [size = x.size()](tg::Out<float, 1> out) { out.store(size); }};
#elif defined(COPIED_TENSOR)
  const tg::Tensor<float> twin = x;
#elif defined(DROPPED_LAUNCH)
  copy(z.partition({4}), x);
#endif
}
