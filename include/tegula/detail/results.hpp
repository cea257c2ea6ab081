// How the results of operations are passed on, shared and gathered.
#pragma once

#include <tegula/detail/node.hpp>
#include <tegula/tensor.hpp>
#include <tuple>

namespace tegula::detail {

/// std::is_copy_constructible is true of every vector, even of move-only elements.
template <class T>
inline constexpr bool is_copyable = std::is_copy_constructible_v<T>;
template <class T>
inline constexpr bool is_copyable<std::vector<T>> = is_copyable<T>;
template <class... T>
inline constexpr bool is_copyable<std::tuple<T...>> = (is_copyable<T> && ...);

/// What each user of a shared result gets: a copy, in which every Tensor has become a view.
template <class T>
struct Sharing {
  static_assert(is_copyable<T>,
                "tegula: share() and result() need a result that can be copied, or that is made of tensors");
  using type = T;
  static type of(const T& value) { return value; }
};
template <>
struct Sharing<void> {
  using type = void;
};
template <class T>
struct Sharing<Tensor<T>> {
  using type = TensorView<T>;
  static type of(Tensor<T>& tensor) { return tensor.view(); }
};
template <class... T>
struct Sharing<std::tuple<T...>> {
  using type = std::tuple<typename Sharing<T>::type...>;
  static type of(std::tuple<T...>& parts) {
    return std::apply([](T&... part) { return type(Sharing<T>::of(part)...); }, parts);
  }
};
template <class T>
requires(!is_copyable<T>) struct Sharing<std::vector<T>> {
  using type = std::vector<typename Sharing<T>::type>;
  static type of(std::vector<T>& items) {
    type shared;
    for (T& item : items) shared.push_back(Sharing<T>::of(item));
    return shared;
  }
};

template <class Function, class T>
inline constexpr bool takes_parts = false;
template <class Function, class... T>
inline constexpr bool takes_parts<Function, std::tuple<T...>> = std::is_invocable_v<Function&, T...>;

/// Calls `function` with the result, with the elements of a tuple result, or with nothing: whichever it accepts.
template <class T, class Function>
auto pass(Function& function, const Box& value) {
  if constexpr (std::is_invocable_v<Function&, T>) {
    return function(unbox<T>(value));
  } else if constexpr (takes_parts<Function, T>) {
    return std::apply(function, unbox<T>(value));
  } else {
    static_assert(std::is_invocable_v<Function&>,
                  "tegula: this function must take the operation's result, the parts of a tuple, or nothing");
    return function();
  }
}

/// A tuple of the result, or an empty one.
template <class T>
auto unbox_as_tuple(const Box& value) {
  if constexpr (std::is_void_v<T>) {
    return std::tuple<>();
  } else {
    return std::tuple<T>(unbox<T>(value));
  }
}

}  // namespace tegula::detail
