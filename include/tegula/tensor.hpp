// Tensors on a device: the owner, its strided views, and an output split into pieces.
#pragma once

#include <iosfwd>
#include <tegula/detail/integer_argument.hpp>
#include <tegula/detail/transfer.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace tegula {

template <class T>
class TensorView;
template <class T>
class Partition;
template <class T>
class RaggedPartition;

namespace detail {

/// Reaches the untyped tensor of any of the public classes.
struct TensorAccess {
  template <class Holder>
  static const TensorData& data(const Holder& holder) {
    return holder.data_;
  }
  template <class Holder>
  static TensorData&& take(Holder& holder) {
    return std::move(holder.data_);
  }
  template <class Holder, class... Parts>
  static Holder make(Parts&&... parts) {
    return Holder(std::forward<Parts>(parts)...);
  }
};

/// What Tensor and TensorView share. A view taken through a const object is read-only.
template <class T>
class TensorBase {
 public:
  using value_type = std::remove_const_t<T>;
  using element_type = T;

  Device device() const { return data_.device(); }
  Shape shape() const { return data_.shape; }
  /// In elements.
  Shape strides() const { return data_.strides; }
  int rank() const { return data_.shape.rank(); }
  std::int64_t extent(Axis axis) const { return data_.shape[axis]; }
  std::int64_t size() const { return data_.size(); }
  /// Whether the elements lie side by side in row-major order.
  bool is_contiguous() const { return data_.is_contiguous(); }

  /// Every `step`-th position from `begin` up to, but without, `end`.
  [[nodiscard]] TensorView<T> slice(Axis axis, Count begin, Count end, Count step = 1) {
    return view_of<T>(data_.slice(axis, begin, end, step));
  }
  [[nodiscard]] TensorView<const T> slice(Axis axis, Count begin, Count end, Count step = 1) const {
    return view_of<const T>(data_.slice(axis, begin, end, step));
  }

  /// Disjoint parts along `axis`, whose extents differ by 1 at most, the longer ones first.
  [[nodiscard]] std::vector<TensorView<T>> split(Axis axis, Count parts) {
    return views_of<T>(data_.split(axis, parts));
  }
  [[nodiscard]] std::vector<TensorView<const T>> split(Axis axis, Count parts) const {
    return views_of<const T>(data_.split(axis, parts));
  }

  /// Axis `i` of the result is axis `order[i]` of this tensor.
  [[nodiscard]] TensorView<T> permute(const Shape& order) { return view_of<T>(data_.permute(order)); }
  [[nodiscard]] TensorView<const T> permute(const Shape& order) const { return view_of<const T>(data_.permute(order)); }

  /// The same elements in another shape. The tensor must be contiguous.
  [[nodiscard]] TensorView<T> reshape(const Shape& shape) { return view_of<T>(data_.reshape(shape)); }
  [[nodiscard]] TensorView<const T> reshape(const Shape& shape) const { return view_of<const T>(data_.reshape(shape)); }

  /// Any strides from this tensor's first element, so long as they do not reach past its last.
  [[nodiscard]] TensorView<T> as_strided(const Shape& shape, const Shape& strides) {
    return view_of<T>(data_.as_strided(shape, strides));
  }
  [[nodiscard]] TensorView<const T> as_strided(const Shape& shape, const Shape& strides) const {
    return view_of<const T>(data_.as_strided(shape, strides));
  }

  /// The same bits as another type of the same size. Neither may be bool, whose bytes must stay 0 or 1.
  template <class U>
  auto reinterpret() {
    return view_of<std::conditional_t<std::is_const_v<T>, const U, U>>(data_.reinterpret(dtype_of<U>));
  }
  template <class U>
  TensorView<const U> reinterpret() const {
    return view_of<const U>(data_.reinterpret(dtype_of<U>));
  }

  TensorView<T> view() { return view_of<T>(data_); }
  TensorView<const T> view() const { return view_of<const T>(data_); }

  /// Splits the tensor into pieces of shape `tile`, one for each program of a launch.
  [[nodiscard]] Partition<value_type> partition(const Shape& tile) {
    static_assert(!std::is_const_v<T>, "tegula: a const tensor cannot be an output");
    data_.check_partition(tile);
    return TensorAccess::make<Partition<value_type>>(data_, tile);
  }
  [[nodiscard]] Partition<value_type> partition(const Shape&) const {
    static_assert(sizeof(T) == 0, "tegula: a const tensor cannot be an output");
  }

  /// The same, but `axis` is first cut into segments, and no piece crosses from one to the next. Segment `i` runs from
  /// `offsets[i]` up to `offsets[i + 1]`. They are read on the device, each time that the launch runs.
  template <class Offset>
  [[nodiscard]] RaggedPartition<value_type> partition(const Shape& tile, Axis axis, const TensorBase<Offset>& offsets) {
    static_assert(!std::is_const_v<T>, "tegula: a const tensor cannot be an output");
    static_assert(dtype_of<Offset> == DType::i32 || dtype_of<Offset> == DType::i64,
                  "tegula: the offsets of a ragged partition must be int32_t or int64_t");
    return TensorAccess::make<RaggedPartition<value_type>>(data_, tile,
                                                           Segments(data_, tile, axis, TensorAccess::data(offsets)));
  }

  /// The elements in row-major order, once the work that writes them has finished.
  std::vector<value_type> to_vector() const {
    return unbox<std::vector<value_type>>(detail::sync(transfer::to_vector<value_type>(data_)));
  }

  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const TensorBase& tensor) {
    return out << tensor.data_.describe();
  }

 protected:
  explicit TensorBase(TensorData data) : data_(std::move(data)) {}

 private:
  friend struct TensorAccess;

  template <class U>
  static TensorView<U> view_of(TensorData data) {
    return TensorAccess::make<TensorView<U>>(std::move(data));
  }

  template <class U>
  static std::vector<TensorView<U>> views_of(const std::vector<TensorData>& parts) {
    std::vector<TensorView<U>> views;
    for (const TensorData& part : parts) views.push_back(view_of<U>(part));
    return views;
  }

  TensorData data_;
};

/// The untyped tensor of a destination.
template <class Destination>
const TensorData& written(Destination& tensor) {
  static_assert(!std::is_const_v<typename decltype(tensor.view())::element_type>,
                "tegula: a const tensor cannot be an output");
  return TensorAccess::data(tensor);
}

}  // namespace detail

/// As NumPy prints it, with the middle left out past 1,000 elements.
template <class T>
std::string to_string(const detail::TensorBase<T>& tensor) {
  return detail::TensorAccess::data(tensor).describe();
}

/// Owns row-major memory on a device. The memory is freed once no view, operation or work in flight needs it.
template <class T>
class Tensor : public detail::TensorBase<T> {
 public:
  // These run at once. tg::ops has lazy forms, and more.
  static Tensor zeros(Device device, const Shape& shape) {
    return made_by(detail::transfer::allocate(device, dtype_of<T>, shape, detail::transfer::Contents::zeros));
  }
  /// Copies row-major `elements` to the device.
  static Tensor from(Device device, const std::vector<T>& elements, const Shape& shape) {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> bytes(elements.begin(), elements.end());
      return made_by(detail::transfer::upload(device, dtype_of<T>, bytes.data(), bytes.size(), shape, nullptr));
    } else {
      return made_by(detail::transfer::upload(device, dtype_of<T>, elements.data(), elements.size(), shape, nullptr));
    }
  }
  /// Zeros on the CPU, in memory that `device` can copy to and from while the host does other work.
  static Tensor pinned(Device device, const Shape& shape) {
    return Tensor(detail::TensorData::pinned(device, dtype_of<T>, shape));
  }

  Tensor(const Tensor&) = delete;             // a Tensor cannot be copied: move it, or take a view()
  Tensor& operator=(const Tensor&) = delete;  // a Tensor cannot be copied: move it, or take a view()
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

 private:
  friend struct detail::TensorAccess;
  explicit Tensor(detail::TensorData data) : detail::TensorBase<T>(std::move(data)) {}
  static Tensor made_by(const detail::NodePtr& node) {
    return Tensor(detail::unbox<detail::TensorData>(detail::sync_or_record(node)));
  }
};

/// A copyable, strided window on a tensor's memory, which it keeps alive. `TensorView<const T>` is read-only.
template <class T>
class TensorView : public detail::TensorBase<T> {
  using Base = detail::TensorBase<T>;
  using Mutable = detail::TensorBase<std::remove_const_t<T>>;

 public:
  TensorView(Mutable& tensor) : Base(detail::TensorAccess::data(tensor)) {}
  TensorView(const Mutable& tensor) requires std::is_const_v<T> : Base(detail::TensorAccess::data(tensor)) {}
  TensorView(const TensorView&) = default;
  TensorView(TensorView&&) noexcept = default;
  // Assigning makes a view look elsewhere and copies no element, so `z.slice(...) = x` must not compile.
  TensorView& operator=(const TensorView&) & = default;
  TensorView& operator=(TensorView&&) & noexcept = default;
  ~TensorView() = default;

 private:
  friend struct detail::TensorAccess;
  explicit TensorView(detail::TensorData data) : Base(std::move(data)) {}
};

/// Whether two tensors or views have a byte in common. It is exact, but gives true for strides so tangled that a few
/// milliseconds do not settle it.
template <class A, class B>
bool may_share_memory(const detail::TensorBase<A>& a, const detail::TensorBase<B>& b) {
  return detail::TensorAccess::data(a).may_overlap(detail::TensorAccess::data(b));
}

/// An output split into disjoint pieces: the argument for an `Out` parameter.
template <class T>
class Partition {
 public:
  Shape tile_shape() const { return tile_; }

 private:
  friend struct detail::TensorAccess;
  Partition(detail::TensorData data, const Shape& tile) : data_(std::move(data)), tile_(tile) {}

  detail::TensorData data_;
  Shape tile_;
};

/// An output split into segments, and each of those into pieces.
template <class T>
class RaggedPartition {
 public:
  Shape tile_shape() const { return tile_; }

  friend const detail::Segments* segments_of(const RaggedPartition* partition) { return &partition->segments_; }

 private:
  friend struct detail::TensorAccess;
  RaggedPartition(detail::TensorData data, const Shape& tile, detail::Segments segments)
      : data_(std::move(data)), tile_(tile), segments_(std::move(segments)) {}

  detail::TensorData data_;
  Shape tile_;
  detail::Segments segments_;
};

}  // namespace tegula
