// Operations that make, fill, copy and read tensors. Like every operation, they do nothing until they are run.
#pragma once

#include <span>
#include <tegula/control_flow.hpp>
#include <tegula/kernel.hpp>
#include <tegula/math.hpp>
#include <tegula/random.hpp>
#include <tegula/shaping.hpp>

namespace tegula {
namespace detail {

template <class T>
Operation<Tensor<T>> as_tensor(NodePtr node) {
  return Operation<TensorData>(std::move(node)).map([](TensorData data) {
    return TensorAccess::make<Tensor<T>>(std::move(data));
  });
}

inline constexpr std::int64_t flat_tile = 1024;

/// A new tensor, written by the operation that `write` makes from a flat partition of it.
template <class T, class Write>
Operation<Tensor<T>> generated(Device device, const Shape& shape, Write write) {
  return as_tensor<T>(transfer::allocate(device, dtype_of<T>, shape, transfer::Contents::unspecified))
      .then([write](Tensor<T> tensor) {
        const Launch launch = write(tensor.reshape({tensor.size()}).partition({flat_tile}));
        return launch.returning(std::move(tensor));
      });
}

template <class T>
Tile<std::int64_t, 1> positions(const Out<T, 1>& z) {
  return z.index(0) * flat_tile + iota(flat_tile);
}

template <class T>
using WideOf = std::conditional_t<Floating<T>, double, std::int64_t>;

/// With one rounding, so that every device agrees.
template <class T>
Tile<T, 1> multiply_add(const Tile<T, 1>& a, const Scalar<T>& b, const Scalar<T>& c) {
  if constexpr (Floating<T>) {
    return fma(a, b, c);
  } else {
    return a * b + c;
  }
}

inline double step_from(double begin, std::int64_t steps, double step) {
  return begin + static_cast<double>(steps) * step;
}
inline std::int64_t step_from(std::int64_t begin, std::int64_t steps, std::int64_t step) {
  using Bits = std::uint64_t;
  return static_cast<std::int64_t>(Bits(begin) + Bits(steps) * Bits(step));
}

/// `(end - begin) / divisor`, whatever the caller's floating-point environment.
double span_over(double begin, double end, double divisor);

/// Both refuse a step of 0, ends that are not finite, and more elements than a tensor can have.
std::int64_t count_steps(double begin, double end, double step);
std::int64_t count_steps(std::int64_t begin, std::int64_t end, std::int64_t step);

/// A generic lambda is not asked, since its body may not compile for const elements.
template <class Function, class T>
concept OnlyReads = requires {
  &Function::operator();
}
&&std::is_invocable_v<Function&, std::span<const T>>;

template <class T>
using RandomOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// Throws unless the number is finite, and fits the type.
void require_fit(const char* operation, Literal number, DType dtype);

}  // namespace detail

namespace ops {

/// Its elements are unspecified until they are written.
template <class T>
Operation<Tensor<T>> empty(Device device, const Shape& shape) {
  using namespace detail;
  return as_tensor<T>(transfer::allocate(device, dtype_of<T>, shape, transfer::Contents::unspecified));
}

template <class T>
Operation<Tensor<T>> zeros(Device device, const Shape& shape) {
  using namespace detail;
  return as_tensor<T>(transfer::allocate(device, dtype_of<T>, shape, transfer::Contents::zeros));
}

/// Sets every element of a tensor or view to `value`, which must fit.
template <class Destination>
Operation<> fill(Destination&& to, detail::Literal value) {
  return Operation<>(detail::transfer::fill(detail::written(to), value));
}

template <class T>
Operation<Tensor<T>> full(Device device, const Shape& shape, detail::Literal value) {
  return empty<T>(device, shape).then([value](Tensor<T> tensor) {
    return fill(tensor, value).returning(std::move(tensor));
  });
}

template <class T>
Operation<Tensor<T>> ones(Device device, const Shape& shape) {
  return full<T>(device, shape, T(1));
}

/// From row-major `elements`, which the operation keeps.
template <class T>
Operation<Tensor<T>> from(Device device, std::vector<T> elements, const Shape& shape) {
  using namespace detail;
  std::shared_ptr<transfer::HostElements<T>> held;
  if constexpr (std::is_same_v<T, bool>) {
    held = std::make_shared<transfer::HostElements<T>>(elements.begin(), elements.end());
  } else {
    held = std::make_shared<transfer::HostElements<T>>(std::move(elements));
  }
  return as_tensor<T>(transfer::upload(device, dtype_of<T>, held->data(), held->size(), shape, held));
}

/// `begin`, `begin + step` and so on, up to but without `end`. Each is computed in i64 or f64, then cast.
template <class T>
Operation<Tensor<T>> arange(Device device, detail::WideOf<T> begin, detail::WideOf<T> end, detail::WideOf<T> step = 1) {
  using Wide = detail::WideOf<T>;
  static const Kernel kernel{"arange", [](Out<T, 1> z, Scalar<Wide> first, Scalar<Wide> stride) {
                               z.store(cast<T>(detail::multiply_add(cast<Wide>(detail::positions(z)), stride, first)));
                             }};
  const std::int64_t count = detail::count_steps(begin, end, step);
  if (count > 0) {
    detail::require_fit("arange", begin, dtype_of<T>);
    detail::require_fit("arange", detail::step_from(begin, count - 1, step), dtype_of<T>);
  }
  return detail::generated<T>(device, {count}, [=](const Partition<T>& z) { return kernel(z, begin, step); });
}
template <class T>
Operation<Tensor<T>> arange(Device device, detail::WideOf<T> end) {
  return arange<T>(device, 0, end);
}

template <detail::Integer T, class... Numbers>
requires(std::is_floating_point_v<Numbers> ||
         ...) void arange(Device, Numbers...) = delete;  // integers need integer ends and steps

/// `count` evenly spaced numbers, from `first` to `last`, both included.
template <detail::Floating T>
Operation<Tensor<T>> linspace(Device device, double first, double last, detail::Count points) {
  static const Kernel kernel{"linspace", [](Out<T, 1> z, Scalar<double> from, Scalar<double> to, Scalar<double> step) {
                               const auto at = detail::positions(z);
                               const auto is_last = (at > 0) & (at == z.extent(0) - 1);
                               z.store(cast<T>(where(is_last, to, fma(cast<double>(at), step, from))));
                             }};
  const std::int64_t count = points;
  for (const double end : {first, last}) detail::require_fit("linspace", end, dtype_of<T>);
  const double step = count > 1 ? detail::span_over(first, last, static_cast<double>(count - 1)) : 0;
  detail::require_fit("linspace's step", step, DType::f64);
  return detail::generated<T>(device, {count}, [=](const Partition<T>& z) { return kernel(z, first, last, step); });
}

/// Ones on the main diagonal, and zeros elsewhere.
template <class T>
Operation<Tensor<T>> eye(Device device, detail::Count row_count, detail::Count column_count) {
  const std::int64_t rows = row_count, columns = column_count;
  return zeros<T>(device, {rows, columns}).then([=](Tensor<T> tensor) {
    const Operation<> ones = fill(tensor.as_strided({rows < columns ? rows : columns}, {columns + 1}), T(1));
    return ones.returning(std::move(tensor));
  });
}
template <class T>
Operation<Tensor<T>> eye(Device device, detail::Count size) {
  return eye<T>(device, size, size);
}

/// Element `i`, in row-major order, is `low + (high - low) * random_uniform(seed, i)`, in f32 or for f64 in f64.
template <detail::Floating T>
Operation<Tensor<T>> uniform(Device device, const Shape& shape, detail::Seed seed, double low = 0, double high = 1) {
  using Wide = detail::RandomOf<T>;
  static const Kernel kernel{"uniform",
                             [](Out<T, 1> z, Scalar<std::uint64_t> key, Scalar<Wide> from, Scalar<Wide> size) {
                               z.store(cast<T>(fma(cast<Wide>(random_uniform(key, detail::positions(z))), size, from)));
                             }};
  for (const double end : {low, high}) detail::require_fit("uniform", end, dtype_of<T>);
  const double width = detail::span_over(low, high, 1);
  detail::require_fit("uniform's width", width, dtype_of<Wide>);
  return detail::generated<T>(device, shape,
                              [=](const Partition<T>& z) { return kernel(z, std::uint64_t{seed}, low, width); });
}

/// Element `i` is `mean + deviation * random_normal(seed, i)`, likewise.
template <detail::Floating T>
Operation<Tensor<T>> normal(Device device, const Shape& shape, detail::Seed seed, double mean = 0,
                            double deviation = 1) {
  using Wide = detail::RandomOf<T>;
  static const Kernel kernel{
      "normal", [](Out<T, 1> z, Scalar<std::uint64_t> key, Scalar<Wide> centre, Scalar<Wide> scale) {
        z.store(cast<T>(fma(cast<Wide>(random_normal(key, detail::positions(z))), scale, centre)));
      }};
  for (const double figure : {mean, deviation}) detail::require_fit("normal", figure, dtype_of<Wide>);
  return detail::generated<T>(device, shape,
                              [=](const Partition<T>& z) { return kernel(z, std::uint64_t{seed}, mean, deviation); });
}

/// Between any two tensors or views of one shape and element type, on any devices. They may share no memory.
template <class Destination, class T>
Operation<> copy(Destination&& to, const detail::TensorBase<T>& from) {
  static_assert(dtype_of<typename std::remove_cvref_t<Destination>::value_type> == dtype_of<T>,
                "tegula: wrong element type: copy needs equal ones; use tg::ops::convert");
  return Operation<>(detail::transfer::copy(detail::written(to), detail::TensorAccess::data(from)));
}

/// A contiguous copy, on `device`.
template <class T>
auto clone(const detail::TensorBase<T>& tensor, Device device) {
  using Element = std::remove_const_t<T>;
  return empty<Element>(device, tensor.shape()).then([from = tensor.view()](Tensor<Element> to) {
    return copy(to, from).returning(std::move(to));
  });
}
template <class T>
auto clone(const detail::TensorBase<T>& tensor) {
  return clone(tensor, tensor.device());
}

/// A contiguous copy, with each element cast to U.
template <class U, class T>
Operation<Tensor<U>> convert(const detail::TensorBase<T>& tensor) {
  using Element = std::remove_const_t<T>;
  static const Kernel kernel{"convert", [](Out<U, 1> z, In<Element, 1> x) { z.store(cast<U>(x.load_like(z))); }};
  const auto from_contiguous = [](const detail::TensorBase<std::remove_const_t<T>>& x) {
    return detail::generated<U>(x.device(), x.shape(),
                                [flat = x.reshape({x.size()})](const Partition<U>& z) { return kernel(z, flat); });
  };
  if (!tensor.is_contiguous()) return clone(tensor).then(from_contiguous);
  return from_contiguous(detail::TensorAccess::make<TensorView<Element>>(detail::TensorAccess::data(tensor)));
}

/// The elements, in row-major order. What follows this operation is called once they have arrived.
template <class T>
auto to_vector(const detail::TensorBase<T>& tensor) {
  using Element = std::remove_const_t<T>;
  return Operation<std::vector<Element>>(detail::transfer::to_vector<Element>(detail::TensorAccess::data(tensor)));
}

/// Calls `function` with a std::span of a contiguous tensor that is on a CPU device or pinned, in its turn among the
/// work that uses the tensor. It only reads if the tensor is const, or it names a span of const elements. It may not
/// run operations itself.
template <class Source, class Function>
Operation<> on_host(Source&& tensor, Function function) {
  using Given = typename decltype(tensor.view())::element_type;
  using Element = std::conditional_t<detail::OnlyReads<Function, Given>, const Given, Given>;
  auto held = std::make_shared<Function>(std::move(function));
  const auto count = static_cast<std::size_t>(tensor.size());
  return Operation<>(detail::transfer::on_host(
      detail::TensorAccess::data(tensor), !std::is_const_v<Element>,
      [held, count](void* first) { (*held)(std::span<Element>(static_cast<Element*>(first), count)); }));
}

}  // namespace ops
}  // namespace tegula
