// What matmul and attention share: the card that they choose tiles for, and the passing of a user's function.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <tegula/kernels/tile_place.hpp>

namespace tegula::kernels::detail::products {

using Integer = Scalar<std::int64_t>;

struct Card {
  int multiprocessors = 132;
  bool has_wgmma = true;
};

inline Card card_of(Device, const std::optional<LaunchOptions>& options) {
  Card card;
  card.has_wgmma = card.has_wgmma && !(options && options->force_mma_sync);
  return card;
}

constexpr std::int64_t tiles_in(std::int64_t extent, std::int64_t tile) { return (extent + tile - 1) / tile; }

/// One matrix of a tile whose leading axes have extent 1.
template <class T, int Rank>
Tile<T, 2> as_matrix(const Tile<T, Rank>& tile) {
  return reshape(tile, {tile.extent(Rank - 2), tile.extent(Rank - 1)});
}

template <class... Types>
struct TypeList {};

/// The parameters of a user's function after its tile and its place. They become the kernel's last.
template <class Function>
struct ExtrasOf {
  static_assert(std::is_empty_v<Function> && std::is_default_constructible_v<Function>,
                "tegula: pass a lambda that captures nothing; give it further parameters for what it needs, and their "
                "arguments after it");
  static_assert(
      requires { &Function::operator(); }, "tegula: the function must name its parameters' types, not auto");

  template <class Result, class Values, class Place, class... Extras>
  static TypeList<std::remove_cvref_t<Extras>...> deduce(Result (Function::*)(Values, Place, Extras...) const);
  using type = decltype(deduce(&Function::operator()));
};

template <class T>
struct Unchanged {
  Tile<T, 2> operator()(const Tile<T, 2>& tile, const TilePlace&) const { return tile; }
};

}  // namespace tegula::kernels::detail::products
