// Overloads that exist only to turn a call that matches nothing else into one line on what to write.
#pragma once

#include <array>
#include <tegula/parameters.hpp>
#include <tegula/tile.hpp>
#include <vector>

namespace tegula {
namespace detail {

// Every argument reaches these by a user-defined conversion, so an overload that takes the tile itself always wins.
struct AnyArgument {
  template <class... Values>
  AnyArgument(const Values&...) {}
};
struct AnyTile {
  template <class T, int Rank>
  AnyTile(const Tile<T, Rank>&) {}
  template <class T, int Rank, std::size_t Count>
  AnyTile(const std::array<Tile<T, Rank>, Count>&) {}
  template <class T, int Rank>
  AnyTile(const std::vector<Tile<T, Rank>>&) {}
};
struct AnyTensor {
  template <class T, int Rank>
  AnyTensor(const TensorParameter<T, Rank>&) {}
};

}  // namespace detail

// The result is a number because nearly everything takes one, and so no second error follows.
#define TEGULA_USAGE(name, usage)                                                                                 \
  template <class Unused = void>                                                                                  \
  auto name(detail::AnyTile, detail::AnyArgument = {}, detail::AnyArgument = {}, detail::AnyArgument = {},        \
            detail::AnyArgument = {}) {                                                                           \
    static_assert(detail::never<Unused>, "tegula: these arguments do not fit " #name "; write tg::" #name usage); \
    return 0;                                                                                                     \
  }

TEGULA_USAGE(argmax, "(x) or tg::argmax(x, axis), for one axis")
TEGULA_USAGE(argmin, "(x) or tg::argmin(x, axis), for one axis")
TEGULA_USAGE(broadcast_to, "(x, {extents...})")
TEGULA_USAGE(cast, "<float>(x)")
TEGULA_USAGE(concatenate, "(a, b, axis) or tg::concatenate({a, b, c}, axis)")
TEGULA_USAGE(cumsum, "(x, axis, tg::reverse), where the last is optional")
TEGULA_USAGE(expand_dims, "(x, axis)")
TEGULA_USAGE(maximum, "(a, b), or for two bounds tg::clip")
TEGULA_USAGE(minimum, "(a, b), or for two bounds tg::clip")
TEGULA_USAGE(mma, "(a, b) or tg::mma(a, b, accumulator), where all are tiles")
TEGULA_USAGE(permute, "(x, {axes...})")
TEGULA_USAGE(reduce, "(x, axis, identity, function), where the identity is optional")
TEGULA_USAGE(reshape, "(x, {extents...})")
TEGULA_USAGE(scan, "(x, axis, function), with no identity")
TEGULA_USAGE(squeeze, "(x, axis)")
TEGULA_USAGE(transpose, "(x), or for two of several axes tg::swapaxes")

namespace qualified {

TEGULA_USAGE(argsort, "(x, axis, tg::descending), where the last two are optional")
TEGULA_USAGE(bincount, "(x, bins)")
TEGULA_USAGE(clip, "(x, low, high), or for one bound tg::maximum or tg::minimum")
TEGULA_USAGE(cumprod, "(x, axis, tg::reverse), where the last is optional")
TEGULA_USAGE(extract_at, "(x, {extents...}, tg::indices(offsets...))")
TEGULA_USAGE(flip, "(x, axis), once for each axis")
TEGULA_USAGE(mean, "(x, axis, tg::keepdims), where the last two are optional")
TEGULA_USAGE(repeat, "(x, count, axis)")
TEGULA_USAGE(roll, "(x, shift, axis), once for each axis, with a number as the shift")
TEGULA_USAGE(slice, "(x, axis, begin, end)")
TEGULA_USAGE(sort, "(x, axis, tg::descending), where the last two are optional")
TEGULA_USAGE(split, "<count>(x, axis)")
TEGULA_USAGE(stack, "(a, b, axis) or tg::stack({a, b, c}, axis)")
TEGULA_USAGE(stochastic_round, "<T>(x, bits), with uint32_t bits as from tg::random_bits")
TEGULA_USAGE(take, "(x, index_tile, axis)")
TEGULA_USAGE(take_along_axis, "(x, index_tile, axis)")
TEGULA_USAGE(topk, "(x, k, axis, tg::ascending), where the last two are optional")
TEGULA_USAGE(unstack, "<count>(x, axis)")
TEGULA_USAGE(update_at, "(x, tile, tg::indices(offsets...)); for one value, use tg::where")
TEGULA_USAGE(var, "(x, axis, tg::keepdims), where the last two are optional")

}  // namespace qualified

#undef TEGULA_USAGE

// For the functions that a first kernel is likeliest to call on a parameter.
#define TEGULA_TAKES_A_TILE(name)                                                                                  \
  template <class Unused = void>                                                                                   \
  auto name(detail::AnyTensor, detail::AnyArgument = {}, detail::AnyArgument = {}) {                               \
    static_assert(detail::never<Unused>, "tegula: " #name " takes a tile; load one, as with x.load_like(output)"); \
    return 0;                                                                                                      \
  }

TEGULA_TAKES_A_TILE(abs)
TEGULA_TAKES_A_TILE(argmax)
TEGULA_TAKES_A_TILE(cast)
TEGULA_TAKES_A_TILE(cumsum)
TEGULA_TAKES_A_TILE(exp)
TEGULA_TAKES_A_TILE(log)
TEGULA_TAKES_A_TILE(max)
TEGULA_TAKES_A_TILE(maximum)
TEGULA_TAKES_A_TILE(min)
TEGULA_TAKES_A_TILE(minimum)
TEGULA_TAKES_A_TILE(mma)
TEGULA_TAKES_A_TILE(sqrt)
TEGULA_TAKES_A_TILE(sum)
TEGULA_TAKES_A_TILE(tanh)
TEGULA_TAKES_A_TILE(transpose)

namespace qualified {

TEGULA_TAKES_A_TILE(mean)
TEGULA_TAKES_A_TILE(sigmoid)
TEGULA_TAKES_A_TILE(sort)
TEGULA_TAKES_A_TILE(topk)
TEGULA_TAKES_A_TILE(zeros_like)

}  // namespace qualified

#undef TEGULA_TAKES_A_TILE

#define TEGULA_MAKER_USAGE(name, arguments)                                                                    \
  template <std::size_t Rank>                                                                                  \
  auto name(detail::ExtentList<Rank>, detail::AnyArgument = {}) {                                              \
    static_assert(Rank == 0, "tegula: " #name " needs an element type, as in tg::" #name "<float>" arguments); \
    return 0;                                                                                                  \
  }                                                                                                            \
  template <class T = void, std::integral Number>                                                              \
  auto name(Number, detail::AnyArgument = {}) {                                                                \
    static_assert(detail::never<T>, "tegula: a shape stands in braces, as in tg::" #name "<float>" arguments); \
    return 0;                                                                                                  \
  }

TEGULA_MAKER_USAGE(zeros, "({4})")
TEGULA_MAKER_USAGE(full, "({4}, value)")

namespace qualified {

TEGULA_MAKER_USAGE(ones, "({4})")

}  // namespace qualified

#undef TEGULA_MAKER_USAGE

}  // namespace tegula
