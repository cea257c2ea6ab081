// What matmul and attention share: a description of the card, and the passing of a user's function.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <tegula/kernels/detail/tiling.hpp>
#include <tegula/kernels/tile_place.hpp>

namespace tegula::kernels::detail::matmuls {

using Integer = Scalar<std::int64_t>;

struct Card {
  int multiprocessors;
  bool has_wgmma;
  bool is_cpu = false;      // and `multiprocessors` counts its threads
  bool is_tile_ir = false;  // which rounds a tile's extents up to powers of two
  bool is_vulkan = false;   // whose operands pass through registers, into little shared memory

  friend bool operator==(const Card&, const Card&) = default;
};

/// The interpreter gets an H100's tiles, so that it checks the programs that a GPU would run.
// Not inlined, since g++ 12 then warns that an empty optional is read.
[[gnu::noinline]] inline Card card_of(Device device, const std::optional<LaunchOptions>& options) {
  const bool is_forced = options && options->force_mma_sync;
  if (device == Device::check()) return {132, !is_forced};
  if (!device.is_gpu()) return {device.multiprocessors(), false, true};
  const bool is_tile_ir = tegula::detail::generator_of(device) == tegula::detail::Generator::tile_ir;
  return {std::max(device.multiprocessors(), 1), device.compute_capability() == 90 && (is_tile_ir || !is_forced), false,
          is_tile_ir, is_vulkan(device)};
}

/// Drops a tile's leading axes, which have extent 1.
template <class T, int Rank>
Tile<T, 2> as_matrix(const Tile<T, Rank>& tile) {
  return reshape(tile, {tile.extent(Rank - 2), tile.extent(Rank - 1)});
}

template <class... Types>
struct TypeList {};

/// The parameters of a user's function after its tile and its place. They become the kernel's last parameters.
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

  template <class Result, class Values, class... Rest>
  static std::remove_cvref_t<Values> first_of(Result (Function::*)(Values, Rest...) const);
  /// Whether its tile is a matrix of T.
  template <class T>
  static constexpr bool takes = std::is_same_v<decltype(first_of(&Function::operator())), Tile<T, 2>>;
};

/// An argument for one of those parameters, in a form that an operation can keep.
template <class Argument>
auto kept(const Argument& argument) {
  if constexpr (Readable<Argument>) {
    return argument.view();
  } else {
    return argument;
  }
}

template <class T>
struct Unchanged {
  Tile<T, 2> operator()(const Tile<T, 2>& tile, const TilePlace&) const { return tile; }
};

}  // namespace tegula::kernels::detail::matmuls
