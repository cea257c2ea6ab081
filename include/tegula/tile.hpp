// The values that a kernel computes with, and their operators.
#pragma once

#include <initializer_list>
#include <tegula/detail/operands.hpp>
#include <tuple>

namespace tegula {

// Each operator is declared twice: for a tile on the left, and for a host number on the left.
#define TEGULA_OPERATOR(symbol, code, wants, ...)                                              \
  template <detail::TileOrNumber Right>                                                        \
  friend auto operator symbol(detail::Located<const Tile> tile, const Right& right) {          \
    const Tile& left = tile.value;                                                             \
    return detail::apply<detail::OpCode::code, detail::Wants::wants>(tile.where, __VA_ARGS__); \
  }                                                                                            \
  template <detail::HostNumber Left>                                                           \
  friend auto operator symbol(const Left& left, detail::Located<const Tile> tile) {            \
    const Tile& right = tile.value;                                                            \
    return detail::apply<detail::OpCode::code, detail::Wants::wants>(tile.where, __VA_ARGS__); \
  }

#define TEGULA_OPERATOR_WITH_ASSIGNMENT(symbol, code, wants)                                                      \
  TEGULA_OPERATOR(symbol, code, wants, left, right)                                                               \
  template <detail::TileOrNumber Right>                                                                           \
  friend Tile& operator symbol##=(detail::Located<Tile> tile, const Right& right) {                               \
    return tile.value = detail::apply<detail::OpCode::code, detail::Wants::wants>(tile.where, tile.value, right); \
  }

// C++20 also tries == with its operands swapped, and would find that no worse than the form above. When both operands
// are converted and nothing is a template, the order as written wins; so there is one for each rank on the right.
#define TEGULA_EQUAL(other)                                                                     \
  friend auto operator==(detail::Located<const Tile> tile, detail::Comparand<T, other> right) { \
    return right.template equals<Rank>(detail::operand(tile.value), tile.where);                \
  }

// NumPy's and PyTorch's methods, which are functions here.
#define TEGULA_NO_METHOD(name, instead)                                                            \
  template <class Unused = void>                                                                   \
  Tile name(std::initializer_list<std::int64_t>) const {                                           \
    return name<Unused>();                                                                         \
  }                                                                                                \
  template <class Unused = void, class... Arguments>                                               \
  Tile name(const Arguments&...) const {                                                           \
    static_assert(detail::never<Unused>, "tegula: " #name " is not a method; write tg::" instead); \
    return *this;                                                                                  \
  }

/// An array with `Rank` axes, held by one program. Operators work on each element and broadcast as in NumPy.
/// A Tile object is an ordinary variable: it may be copied, and assigned inside `range` and `when`.
template <class T, int Rank>
class Tile {
  static_assert(detail::Element<T>, "tegula: this is not an element type");
  static_assert(Rank >= 0 && Rank <= max_rank, "tegula: a tile has at most 6 axes");

 public:
  using value_type = T;
  static constexpr int rank = Rank;

  /// A Scalar from a host number, which must fit.
  template <detail::HostNumber Number>
  requires(Rank == 0) Tile(const Number& number, SourceLocation where = here())
      : variable_(detail::trace::declare(dtype_of<T>, detail::trace::watched(number), where)) {}

  /// Integers of one signedness widen.
  template <detail::Integer U>
  requires(detail::Integer<T>&& std::is_signed_v<U> == std::is_signed_v<T> && sizeof(U) <= sizeof(T) &&
           !std::is_same_v<T, U>) Tile(const Tile<U, Rank>& narrower, SourceLocation where = here())
      : variable_(detail::trace::declare(dtype_of<T>, detail::variable_of(narrower), where)) {}

  // There is no move constructor: each object must be a variable of its own.
  Tile(const Tile& other, SourceLocation where = here())
      : variable_(detail::trace::declare(dtype_of<T>, other.variable_, where)) {}
  Tile& operator=(const Tile& other) & {  // NOLINT(bugprone-unhandled-self-assignment): it records a harmless write
    detail::trace::assign(variable_, other.variable_);
    return *this;
  }
  /// Fills the tile, which keeps its shape, with a number or a Scalar.
  template <detail::TileOrNumber Value>
  requires(Rank > 0 && detail::OperandTraits<Value>::rank == 0) Tile& operator=(const Value& value) & {
    using namespace detail;
    const SourceLocation where = trace::origin_of(variable_);
    trace::assign(variable_, trace::full(dtype_of<T>, shape(where), operand_of_type<T>(value), where));
    return *this;
  }
  ~Tile() = default;

  TileShape<Rank> shape(SourceLocation where = here()) const {
    return TileShape<Rank>::from(detail::trace::shape_of(variable_, where));
  }
  std::int64_t extent(detail::Axis axis, SourceLocation where = here()) const {
    return detail::trace::extent_of(shape(where), axis, where);
  }

  explicit operator bool() const {
    static_assert(detail::never<T>,
                  "tegula: a traced value has no truth value while the kernel is traced; use tg::when or tg::where "
                  "in place of if and ?:, and & and | in place of && and ||");
    return false;
  }
  template <class Number>
  requires(std::is_arithmetic_v<Number> && !std::is_same_v<Number, bool>) explicit operator Number() const {
    static_assert(detail::never<Number>,
                  "tegula: a traced value is not a host number; convert its elements with tg::cast<T>(x)");
    return {};
  }
  template <class Index>
  Tile operator[](const Index&) const {
    static_assert(detail::never<Index>,
                  "tegula: a tile has no [] or (); use tg::take(x, index, axis) or tg::slice(x, axis, begin, end)");
    return *this;
  }
  template <class... Indices>
  Tile operator()(const Indices&... index) const {
    return (*this)[std::tie(index...)];
  }
  TEGULA_NO_METHOD(astype, "cast<T>(x)")
  TEGULA_NO_METHOD(to, "cast<T>(x)")
  TEGULA_NO_METHOD(max, "max(x, axis)")
  TEGULA_NO_METHOD(mean, "mean(x, axis)")
  TEGULA_NO_METHOD(min, "min(x, axis)")
  TEGULA_NO_METHOD(sum, "sum(x, axis)")
  TEGULA_NO_METHOD(reshape, "reshape(x, {extents...})")
  TEGULA_NO_METHOD(transpose, "transpose(x)")

  TEGULA_OPERATOR_WITH_ASSIGNMENT(+, add, numbers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(-, subtract, numbers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(*, multiply, numbers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(/, divide, numbers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(%, remainder, numbers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(&, bit_and, bits)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(|, bit_or, bits)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(^, bit_xor, bits)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(<<, shift_left, integers)
  TEGULA_OPERATOR_WITH_ASSIGNMENT(>>, shift_right, integers)
  TEGULA_OPERATOR(!=, not_equal, anything, left, right)
  TEGULA_OPERATOR(<, less, anything, left, right)
  TEGULA_OPERATOR(<=, less_equal, anything, left, right)
  TEGULA_OPERATOR(>, less, anything, right, left)
  TEGULA_OPERATOR(>=, less_equal, anything, right, left)

  TEGULA_EQUAL(0)
  TEGULA_EQUAL(1)
  TEGULA_EQUAL(2)
  TEGULA_EQUAL(3)
  TEGULA_EQUAL(4)
  TEGULA_EQUAL(5)
  TEGULA_EQUAL(6)
  friend auto operator==(detail::Literal left, detail::Located<const Tile> tile) {
    return detail::Comparand<T, Rank>(tile.value).template equals<0>(left, tile.where);
  }

  friend Tile operator-(detail::Located<const Tile> tile) {
    return detail::apply<detail::OpCode::negate, detail::Wants::numbers>(tile.where, tile.value);
  }
  friend Tile operator~(detail::Located<const Tile> tile) {
    return detail::apply<detail::OpCode::bit_not, detail::Wants::bits>(tile.where, tile.value);
  }
  Tile operator!() const {
    static_assert(std::is_same_v<T, bool>, "tegula: ! needs bool elements; compare with 0");
    return detail::apply<detail::OpCode::bit_not, detail::Wants::bits>(detail::trace::origin_of(variable_), *this);
  }

 private:
  friend struct detail::TileAccess;
  Tile(detail::trace::Variable variable, std::nullptr_t) : variable_(variable) {}

  detail::trace::Variable variable_;
};

#undef TEGULA_NO_METHOD
#undef TEGULA_EQUAL
#undef TEGULA_OPERATOR_WITH_ASSIGNMENT
#undef TEGULA_OPERATOR

/// One number, the same throughout a program. As a kernel's parameter, it arrives at run time.
template <class T>
using Scalar = Tile<T, 0>;

// Argument-dependent lookup ignores a using-directive. So `tg::mean(x)` finds a function in here, while a plain
// `mean(x)` stays the user's own. Every new function on tiles belongs here.
namespace qualified {}
using namespace qualified;

}  // namespace tegula
