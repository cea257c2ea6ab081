// The concepts for the library's arguments, and the checks of their shapes.
#pragma once

#include <string>
#include <string_view>
#include <tegula/tegula.hpp>
#include <type_traits>

namespace tegula::kernels::detail {

template <class Holder>
using ElementOf = typename std::remove_cvref_t<Holder>::value_type;

/// A Tensor or a TensorView.
template <class Holder>
concept Readable = requires(const Holder& tensor) {
  { tensor.view() } -> std::same_as<TensorView<const ElementOf<Holder>>>;
};
/// A Tensor or a TensorView that is not const.
template <class Holder>
concept Writable = requires(Holder& tensor) {
  { tensor.view() } -> std::same_as<TensorView<ElementOf<Holder>>>;
};

template <class Holder>
concept OfIntegers = std::is_integral_v<ElementOf<Holder>> && !std::is_same_v<ElementOf<Holder>, bool>;
template <class Holder>
concept OfFloats = !std::is_integral_v<ElementOf<Holder>>;

template <class Holder>
concept ReadableFloats = Readable<Holder> && OfFloats<Holder>;
template <class Holder>
concept WritableFloats = Writable<Holder> && OfFloats<Holder>;
template <class Holder>
concept ReadableIntegers = Readable<Holder> && OfIntegers<Holder>;
template <class Holder>
concept WritableIntegers = Writable<Holder> && OfIntegers<Holder>;

/// Checks the arguments of one library function, and names it in each error.
class Arguments {
 public:
  explicit Arguments(std::string_view function) : function_(function) {}

  [[noreturn]] void refuse(const std::string& reason) const { throw Error(std::string(function_) + ": " + reason); }

  void need_shape(std::string_view name, const Shape& shape, const Shape& expected, std::string_view why) const {
    if (shape != expected)
      refuse(describe(name, shape) + ", but must be " + to_string(expected) + ", " + std::string(why));
  }
  /// `axes` is as in "[rows, columns]".
  void need_rank(std::string_view name, const Shape& shape, int least, int most, std::string_view axes) const {
    if (shape.rank() < least || shape.rank() > most)
      refuse(describe(name, shape) + ", but must be " + std::string(axes));
  }
  /// A launch checks its own arguments. This is for those that meet in no launch.
  template <class Output, class... Others>
  void need_apart(std::string_view name, const Output& output, const Others&... others) const {
    if ((may_share_memory(output, others) || ...))
      refuse(std::string(name) + " overlaps another argument; give it memory of its own");
  }

  static std::string describe(std::string_view name, const Shape& shape) {
    return std::string(name) + " is " + to_string(shape);
  }

 private:
  std::string_view function_;
};

}  // namespace tegula::kernels::detail
