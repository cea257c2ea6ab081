// What Tegula cannot check. A kernel that uses any of it is marked, and runs only through `unsafe::allow`. The `check`
// device reports the races, stray accesses and false assumptions that such a kernel commits.
#pragma once

#include <tegula/atomic.hpp>
#include <tegula/foreign.hpp>
#include <tegula/launch.hpp>
#include <tegula/math.hpp>
#include <tegula/tensor.hpp>

namespace tegula::detail {

/// The text of `inline_ptx`, and the line that gave it.
struct Ptx {
  template <std::convertible_to<std::string_view> Text>
  Ptx(const Text& text, SourceLocation location = here()) : code(text), where(location) {}
  std::string_view code;
  SourceLocation where;
};

}  // namespace tegula::detail

namespace tegula::unsafe {

/// Says that the caller answers for this launch. A library returns the result from a function that checks its
/// arguments.
inline Launch allow(Launch launch) {
  detail::LaunchAccess::settings(launch).allows_unsafe = true;
  return launch;
}

struct Semantics {
  Order order = Order::weak;
  Scope scope = Scope::device;
};

/// A tile of addresses. Adding integers moves them by elements. Every element that a mask turns on must point at an
/// element of one of the launch's tensors.
template <class T, int Rank>
class Pointer {
  using Element = std::remove_const_t<T>;
  template <class... Operands>
  static constexpr int rank_with = detail::broadcast_rank<Tile<bool, Rank>, Operands...>;

 public:
  explicit Pointer(const Tile<std::uint64_t, Rank>& addresses) : addresses_(addresses) {}
  const Tile<std::uint64_t, Rank>& addresses() const { return addresses_; }

  template <detail::Integer Offset, int OffsetRank>
  auto operator+(const Tile<Offset, OffsetRank>& offset) const {
    const SourceLocation where = detail::trace::origin_of(detail::variable_of(offset));
    using namespace detail;
    const auto bytes = apply<OpCode::multiply, Wants::integers>(where, cast<std::uint64_t>(offset, where), sizeof(T));
    return Pointer<T, rank_with<Tile<Offset, OffsetRank>>>(
        apply<OpCode::add, Wants::integers>(where, addresses_, bytes));
  }
  Pointer operator+(detail::Count offset) const { return *this + Scalar<std::int64_t>(std::int64_t{offset}); }

  template <class Mask = bool>
  auto load(const Mask& mask = true, detail::trace::Padding padding = {}, Semantics semantics = {},
            SourceLocation where = here()) const {
    const detail::trace::Operand index = detail::operand(addresses_);
    return detail::adopt<Element, rank_with<Mask>>(
        detail::trace::gather(indexed(index, mask, semantics), padding, where));
  }

  template <class Value, class Mask = bool>
  void store(const Value& value, const Mask& mask = true, Semantics semantics = {},
             SourceLocation where = here()) const {
    static_assert(!std::is_const_v<T>, "tegula: an In is read-only; declare the parameter as tg::Out");
    const detail::trace::Operand index = detail::operand(addresses_);
    detail::trace::scatter(indexed(index, mask, semantics), detail::operand_of_type<Element>(value), where);
  }

#define TEGULA_ATOMIC_ON_POINTER(name)                                                                    \
  template <class Value, class Mask = bool>                                                               \
  auto atomic_##name(const Value& value, const Mask& mask = true, Semantics semantics = {Order::relaxed}, \
                     SourceLocation where = here()) const {                                               \
    return update<detail::AtomicKind::name>(mask, semantics, where, value);                               \
  }
  TEGULA_DETAIL_EACH_ATOMIC(TEGULA_ATOMIC_ON_POINTER)
#undef TEGULA_ATOMIC_ON_POINTER

  template <class Expected, class Value, class Mask = bool>
  auto atomic_compare_exchange(const Expected& expected, const Value& value, const Mask& mask = true,
                               Semantics semantics = {Order::relaxed}, SourceLocation where = here()) const {
    return update<detail::AtomicKind::compare_exchange>(mask, semantics, where, value, expected);
  }

 private:
  template <class Mask>
  static detail::trace::Indexed indexed(const detail::trace::Operand& index, const Mask& mask, Semantics semantics) {
    return {nullptr, dtype_of<T>, {&index, 1}, detail::mask_operand(mask), semantics.order, semantics.scope};
  }

  template <detail::AtomicKind Kind, class Mask, class... Values>
  auto update(const Mask& mask, Semantics semantics, SourceLocation where, const Values&... values) const {
    static_assert(!std::is_const_v<T>, "tegula: an In is read-only; declare the parameter as tg::Atomic");
    detail::check_atomic<Kind, Element>();
    const detail::trace::Operand index = detail::operand(addresses_);
    return detail::adopt<Element, rank_with<Mask, Values...>>(detail::trace::atomic(
        Kind, indexed(index, mask, semantics), {detail::operand_of_type<Element>(values)...}, where));
  }

  Tile<std::uint64_t, Rank> addresses_;
};

/// To the first element of the whole tensor, for an Out too.
template <class T, int Rank>
Pointer<T, 0> pointer(const detail::TensorParameter<T, Rank>& tensor, SourceLocation where = here()) {
  return Pointer<T, 0>(detail::adopt<std::uint64_t, 0>(detail::trace::address(parameter_of(tensor), where)));
}
template <class T, int Rank>
Pointer<const T, 0> pointer(const In<T, Rank>& tensor, SourceLocation where = here()) {
  return Pointer<const T, 0>(detail::adopt<std::uint64_t, 0>(detail::trace::address(parameter_of(tensor), where)));
}

/// In elements.
template <class T, int Rank>
Scalar<std::int64_t> stride(const detail::TensorParameter<T, Rank>& tensor, detail::Axis axis,
                            SourceLocation where = here()) {
  return detail::adopt<std::int64_t, 0>(detail::trace::stride(parameter_of(tensor), axis, where));
}

/// The same tiles, whose `load` and `store` check no index and mask no edge: each must lie wholly inside the tensor.
template <class T, int Rank, template <class, int> class Tiles>
requires std::same_as<Tiles<T, Rank>, InTiles<T, Rank>> || std::same_as<Tiles<T, Rank>, OutTiles<T, Rank>>
    Tiles<T, Rank> unchecked(const Tiles<T, Rank>& tiles) {
  detail::trace::Tiling tiling = tiling_of(tiles);
  tiling.addressing = detail::Addressing::unchecked;
  return Tiles<T, Rank>(tiling);
}

/// Lets the compiler take the condition for granted from here on, and drop the checks that it settles.
inline void assume(const Scalar<bool>& condition, SourceLocation where = here()) {
  detail::trace::assume(detail::variable_of(condition), where);
}

/// Applies PTX to each element: %0 is the result, and %1 onwards the operands, which broadcast. It must be a pure
/// function. `equivalent(operands...)` computes the same in the tile language, for devices that cannot run PTX.
template <class Equivalent, detail::Traced... Tiles>
auto inline_ptx(detail::Ptx ptx, const Equivalent& equivalent, const Tiles&... operands) {
  const auto same = equivalent(operands...);
  using Result = std::remove_const_t<decltype(same)>;
  return detail::adopt<typename Result::value_type, detail::broadcast_rank<Result, Tiles...>>(
      detail::trace::inline_ptx(ptx.code, detail::variable_of(same), {detail::variable_of(operands)...}, ptx.where));
}

}  // namespace tegula::unsafe
