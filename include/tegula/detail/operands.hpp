// The compile-time rules for mixing tiles and host numbers in one operation.
#pragma once

#include <tegula/detail/integer_argument.hpp>
#include <tegula/detail/trace.hpp>
#include <type_traits>
#include <utility>

namespace tegula {

namespace detail {

template <class...>
inline constexpr bool never = false;

template <class T>
struct OperandTraits {
  using Element = void;  // a literal has no type of its own
  static constexpr int rank = 0;
};
template <class T, int Rank>
struct OperandTraits<Tile<T, Rank>> {
  using Element = T;
  static constexpr int rank = Rank;
};

template <class T>
using ElementOf = typename OperandTraits<T>::Element;
template <class T>
concept Traced = !std::is_void_v<ElementOf<T>>;
template <class T>
concept TileOrNumber = Traced<T> || HostNumber<T>;
template <class... Ts>
concept TileOperands = (TileOrNumber<Ts> && ...) && (Traced<Ts> || ...);

template <class... Operands>
inline constexpr int broadcast_rank = [] {
  int rank = 0;
  ((rank = OperandTraits<Operands>::rank > rank ? OperandTraits<Operands>::rank : rank), ...);
  return rank;
}();

template <class A, class B>
constexpr auto promote() {
  if constexpr (std::is_void_v<B> || std::is_same_v<A, B>) {
    return std::type_identity<A>{};
  } else if constexpr (std::is_void_v<A>) {
    return std::type_identity<B>{};
  } else {
    static_assert(Integer<A> && Integer<B> && std::is_signed_v<A> == std::is_signed_v<B>,
                  "tegula: the element types differ; convert one operand with tg::cast");
    // After that error, the float is the likelier intent, and so leads to no more of them.
    constexpr bool takes_b = Floating<A> != Floating<B> ? Floating<B> : sizeof(B) > sizeof(A);
    return std::type_identity<std::conditional_t<takes_b, B, A>>{};
  }
}

template <class... Operands>
struct Promotion {
  using type = void;
};
template <class First, class... Rest>
struct Promotion<First, Rest...> : decltype(promote<ElementOf<First>, typename Promotion<Rest...>::type>()) {};
template <class... Operands>
using Promoted = typename Promotion<Operands...>::type;

/// Reaches the variable inside a Tile.
struct TileAccess {
  template <class T, int Rank>
  static Tile<T, Rank> adopt(trace::Variable variable) {
    return Tile<T, Rank>(variable, nullptr);
  }
  template <class T, int Rank>
  static trace::Variable variable(const Tile<T, Rank>& tile) {
    return tile.variable_;
  }
};

template <class T, int Rank>
Tile<T, Rank> adopt(trace::Variable variable) {
  return TileAccess::adopt<T, Rank>(variable);
}
template <class T, int Rank>
trace::Variable variable_of(const Tile<T, Rank>& tile) {
  return TileAccess::variable(tile);
}

template <TileOrNumber Value>
trace::Operand operand(const Value& value) {
  if constexpr (Traced<Value>) {
    return variable_of(value);
  } else {
    return trace::watched(value);
  }
}

/// An operand that must be a literal or have element type T.
template <class T, class Value>
trace::Operand operand_of_type(const Value& value) {
  if constexpr (Traced<Value>) {
    static_assert(dtype_of<ElementOf<Value>> == dtype_of<T>, "tegula: wrong element type; convert it with tg::cast");
  }
  if constexpr (TileOrNumber<Value>) {
    return operand(value);
  } else {
    static_assert(never<Value>, "tegula: expected a tile or a number; load a tensor first, or pick one part of a pair");
    return operand(0);
  }
}

enum class Wants { anything, numbers, integers, bits, floats, booleans };

template <Wants Kind, class T>
constexpr void check_element() {
  static_assert(Kind != Wants::numbers || !std::is_same_v<T, bool>,
                "tegula: bool has no arithmetic; convert it with tg::cast");
  static_assert(Kind != Wants::booleans || std::is_same_v<T, bool>,
                "tegula: this operation needs bool; compare with 0");
  static_assert(Kind != Wants::integers || Integer<T>, "tegula: this operation needs integers");
  static_assert(Kind != Wants::bits || !Floating<T>, "tegula: this operation needs integers or bool");
  static_assert(Kind != Wants::floats || Floating<T>,
                "tegula: this operation needs floating-point elements; convert them with tg::cast");
}

/// Records an element-wise operation. The result has the operands' common type, or bool for a comparison.
template <OpCode Code, Wants Kind, class... Operands>
auto apply(SourceLocation where, const Operands&... operands) {
  using T = Promoted<Operands...>;
  check_element<Kind, T>();
  constexpr bool compares = Code >= OpCode::equal && Code <= OpCode::less_equal;
  return adopt<std::conditional_t<compares, bool, T>, broadcast_rank<Operands...>>(
      trace::elementwise(Code, dtype_of<T>, {operand(operands)...}, where));
}

/// The same for a function that is made of other operations.
template <trace::Derived Function, Wants Kind, class... Operands>
auto derive(SourceLocation where, const Operands&... operands) {
  using T = Promoted<Operands...>;
  check_element<Kind, T>();
  constexpr bool tests = Function >= trace::Derived::isnan && Function <= trace::Derived::signbit;
  return adopt<std::conditional_t<tests, bool, T>, broadcast_rank<Operands...>>(
      trace::elementwise(Function, dtype_of<T>, {operand(operands)...}, where));
}

/// An operator cannot have default arguments, so its operand's conversion to this class notes the caller's line.
template <class T>
struct Located {
  Located(T& operand, SourceLocation location = here()) : value(operand), where(location) {}
  T& value;
  SourceLocation where;
};

/// One index for each axis of a tensor, and the rank that they broadcast to.
template <std::size_t Count, int Rank>
struct Indices {
  static constexpr int rank = Rank;
  const std::array<trace::Operand, Count> operands;
};

/// An operand that keeps its present value, whatever is assigned to its tile later.
template <TileOrNumber Value>
trace::Operand snapshot(const Value& value) {
  if constexpr (Traced<Value>) {
    return variable_of(Value(value, trace::origin_of(variable_of(value))));
  } else {
    return operand(value);
  }
}

template <TileOrNumber... Values>
auto make_indices(const Values&... values) {
  static_assert(((!Traced<Values> || Integer<ElementOf<Values>>)&&...), "tegula: an index must be an integer");
  return Indices<sizeof...(Values), broadcast_rank<Values...>>{{snapshot(values)...}};
}

/// A tensor of one axis takes its index tile bare.
template <int TensorRank, class Value>
auto as_indices(const Value& index) {
  if constexpr (TileOrNumber<Value>) {
    return as_indices<TensorRank>(make_indices(index));
  } else if constexpr (requires { index.operands; }) {
    static_assert(std::tuple_size_v<decltype(index.operands)> == TensorRank,
                  "tegula: wrong tile rank: give one index for each axis of the tensor, with tg::indices(...)");
    return index;
  } else {
    static_assert(never<Value>, "tegula: an index is an integer tile, or tg::indices(...) of one for each axis");
    return []<int... Each>(std::integer_sequence<int, Each...>) { return make_indices(Each...); }
    (std::make_integer_sequence<int, TensorRank>());
  }
}

/// The rank of a gather, scatter or atomic.
template <class AnyIndices, class... Operands>
inline constexpr int indexed_rank = broadcast_rank<Tile<bool, AnyIndices::rank>, Operands...>;

/// The right operand of ==, for a left one with elements of type T.
template <class T, int Rank>
struct Comparand {
  template <TileOrNumber Value, std::enable_if_t<OperandTraits<Value>::rank == Rank, int> = 0>
  Comparand(const Value& right) : value(operand(right)), dtype(dtype_of<Promoted<Tile<T, 0>, Value>>) {}

  template <int LeftRank>
  auto equals(const trace::Operand& left, SourceLocation where) const {
    return adopt<bool, (LeftRank > Rank ? LeftRank : Rank)>(
        trace::elementwise(OpCode::equal, dtype, {left, value}, where));
  }

  trace::Operand value;
  DType dtype;
};

/// A host integer, or an integer Scalar.
struct AnyInteger {
  template <TileOrNumber Value>
  AnyInteger(const Value& number) : value(operand(number)) {
    if constexpr (Traced<Value>) {
      static_assert(Integer<ElementOf<Value>> && OperandTraits<Value>::rank == 0,
                    "tegula: an index must be an integer Scalar");
    }
  }
  trace::Operand value;
};

/// A position along an axis.
struct Index : AnyInteger {
  template <TileOrNumber Value>
  Index(const Value& index) : AnyInteger(index) {
    if constexpr (Traced<Value>) {
      static_assert(dtype_of<ElementOf<Value>> != DType::u64,
                    "tegula: indices are int64_t; convert this one with tg::cast");
    }
  }
};

/// The axis of a reduction. It is a class so that `max(x, 0.0f)` cannot pass for a reduction along axis 0.
struct ReducedAxis {
  template <TileOrNumber Value>
  ReducedAxis(const Value& axis) {
    if constexpr (Traced<Value> || Floating<decltype(unwrapped(axis))>) {
      static_assert(
          never<Value>,
          "tegula: the second argument of a reduction is an axis; to compare elements, use tg::maximum or tg::minimum");
    } else {
      value = Axis(axis);
    }
  }
  int value = 0;
};

template <class Mask>
trace::Operand mask_operand(const Mask& mask) {
  static_assert(Traced<Mask> || std::is_same_v<decltype(unwrapped(mask)), bool>,
                "tegula: a mask must be a bool tile, or true");
  return operand_of_type<bool>(mask);
}

/// The base of handles that are not variables of the trace: assigned inside a branch, one would change on both arms.
struct Unassignable {
  Unassignable() = default;
  Unassignable(const Unassignable&) = default;
  Unassignable& operator=(const Unassignable&) = delete;  // assign tiles, not handles
  ~Unassignable() = default;
};

}  // namespace detail
}  // namespace tegula
