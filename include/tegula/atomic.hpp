// A tensor that all programs update together, through atomic operations alone.
#pragma once

#include <tegula/parameters.hpp>

// Calls X(name) for each operation that takes one value.
#define TEGULA_DETAIL_EACH_ATOMIC(X) X(add) X(min) X(max) X(bit_and) X(bit_or) X(bit_xor) X(exchange)

namespace tegula {
namespace detail {

template <AtomicKind Kind, class T>
constexpr void check_atomic() {
  static_assert(sizeof(T) >= 2, "tegula: atomics need elements of 2 bytes or more");
  constexpr bool on_bits = Kind >= AtomicKind::bit_and && Kind <= AtomicKind::bit_xor;
  check_element<on_bits ? Wants::integers : Wants::numbers, T>();
}

template <class T, int Rank, class = Axes<Rank>>
class TileUpdater;

template <class T, int Rank, int... Each>
class TileUpdater<T, Rank, std::integer_sequence<int, Each...>> : public TileGrid<Rank> {
 public:
  using TileGrid<Rank>::TileGrid;

#define TEGULA_ATOMIC_ON_TILE(name)                                                                              \
  template <class Value>                                                                                         \
  Tile<T, Rank> name(const Value& value, IndexOnAxis<Each>... index, SourceLocation where = here()) const {      \
    check_atomic<AtomicKind::name, T>();                                                                         \
    return adopt<T, Rank>(trace::atomic_tile(AtomicKind::name, tiling_of(*this), stored_operand<T, Rank>(value), \
                                             operands_of(index...), where));                                     \
  }
  TEGULA_DETAIL_EACH_ATOMIC(TEGULA_ATOMIC_ON_TILE)
#undef TEGULA_ATOMIC_ON_TILE

  template <class Value>
  void store(const Value& value, IndexOnAxis<Each>... index, SourceLocation where = here()) const {
    trace::store_atomic_tile(tiling_of(*this), stored_operand<T, Rank>(value), operands_of(index...), where);
  }
};

}  // namespace detail

/// An Atomic seen as a grid of tiles: `add(value, index...)` and its like. Elements past a ragged edge are dropped.
template <class T, int Rank>
class AtomicTiles : public detail::TileUpdater<T, Rank> {
 public:
  using detail::TileUpdater<T, Rank>::TileUpdater;
};

/// Each operation is `add(index, value, mask)` or its like, with `index` as for `gather`. It updates the elements that
/// the optional `mask` turns on, each in one indivisible step, and returns what they held before; 0 in the others. The
/// order among programs is unspecified, and no program may wait for another.
template <class T, int Rank>
class Atomic : public detail::TensorParameter<T, Rank> {
 public:
  using detail::TensorParameter<T, Rank>::TensorParameter;

#define TEGULA_ATOMIC_ON_ELEMENTS(name)                                                                             \
  template <class Value, class Index, class Mask = bool>                                                            \
  auto name(const Index& index, const Value& value, const Mask& mask = true, SourceLocation where = here()) const { \
    return update<detail::AtomicKind::name>(index, mask, where, value);                                             \
  }
  TEGULA_DETAIL_EACH_ATOMIC(TEGULA_ATOMIC_ON_ELEMENTS)
#undef TEGULA_ATOMIC_ON_ELEMENTS

  /// Stores `value` where the element has the very bits of `expected`.
  template <class Expected, class Value, class Index, class Mask = bool>
  auto compare_exchange(const Index& index, const Expected& expected, const Value& value, const Mask& mask = true,
                        SourceLocation where = here()) const {
    return update<detail::AtomicKind::compare_exchange>(index, mask, where, value, expected);
  }

  /// Stores elements of any size, and reads nothing back. Where indices repeat, in one program or in several, each
  /// element gets one of the values.
  template <class Value, class Index, class Mask = bool>
  void store(const Index& index, const Value& value, const Mask& mask = true, SourceLocation where = here()) const {
    using namespace detail;
    const auto position = as_indices<Rank>(index);
    const trace::Parameter tensor = parameter_of(*this);
    trace::scatter({&tensor, dtype_of<T>, position.operands, mask_operand(mask), unsafe::Order::relaxed},
                   operand_of_type<T>(value), where);
  }
  /// Calling this is a compile error, which says what to use instead.
  template <class Value>
  void store(const Value& value) const {
    scatter(value);
  }
  template <class... Arguments>
  void scatter(const Arguments&...) const {
    static_assert(detail::never<Arguments...>, "tegula: write to an Atomic with store(index, value)");
  }
  template <class... Arguments>
  Scalar<T> gather(const Arguments&...) const {
    static_assert(detail::never<Arguments...>,
                  "tegula: an Atomic cannot be read while programs write it; read it as a tg::In in the next launch");
    return T();
  }
  template <class... Arguments>
  Scalar<T> load(const Arguments&... arguments) const {
    return gather(arguments...);
  }

  AtomicTiles<T, Rank> tiled(const TileShape<Rank>& tile, SourceLocation where = here()) const {
    return AtomicTiles<T, Rank>(detail::trace::tiled(parameter_of(*this), tile, 0, where));
  }

 private:
  template <detail::AtomicKind Kind, class Index, class Mask, class... Values>
  auto update(const Index& index, const Mask& mask, SourceLocation where, const Values&... values) const {
    using namespace detail;
    check_atomic<Kind, T>();
    const auto position = as_indices<Rank>(index);
    const trace::Parameter tensor = parameter_of(*this);
    const trace::Indexed indexed{&tensor, dtype_of<T>, position.operands, mask_operand(mask), unsafe::Order::relaxed};
    return adopt<T, indexed_rank<decltype(position), Mask, Values...>>(
        trace::atomic(Kind, indexed, {operand_of_type<T>(values)...}, where));
  }
};

}  // namespace tegula
