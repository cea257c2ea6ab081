// Prints a tensor in NumPy's layout.
#include <tegula/detail/transfer.hpp>

#include "ir/number.hpp"
#include "runtime/device/host_backend.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/float_environment.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

constexpr i64 max_printed_in_full = 1000;
constexpr i64 edge = 3;

/// Copies `tensor` to `kept`. Along an axis where `kept` is shorter, it copies only the first and last elements.
void copy_edges(const TensorData& kept, const TensorData& tensor, std::vector<NodePtr>& copies) {
  for (int axis = 0; axis < kept.shape.rank(); ++axis) {
    const i64 extent = tensor.shape[axis];
    if (kept.shape[axis] == extent) continue;
    copy_edges(kept.slice(axis, 0, edge, 1), tensor.slice(axis, 0, edge, 1), copies);
    copy_edges(kept.slice(axis, edge, 2 * edge, 1), tensor.slice(axis, extent - edge, extent, 1), copies);
    return;
  }
  copies.push_back(transfer::copy(kept, tensor));
}

class Printer {
 public:
  Printer(const TensorData& kept, const Shape& full_shape) : kept_shape_(kept.shape), full_shape_(full_shape) {
    for (i64 at = 0; at < kept.size(); ++at) {
      words_.push_back(
          ir::describe_number(kept.dtype, ir::read_element(kept.dtype, address_of(kept) + at * size_of(kept.dtype))));
      width_ = std::max(width_, words_.back().size());
    }
  }

  std::string print(int axis = 0) {
    const int rank = kept_shape_.rank();
    if (axis == rank) return text("{:>{}}", words_[next_++], width_);
    const std::string gap = axis == rank - 1 ? " " : std::string(rank - 1 - axis, '\n') + std::string(axis + 1, ' ');
    std::string list = "[";
    for (i64 at = 0; at < kept_shape_[axis]; ++at) {
      if (at > 0) list += gap;
      if (at == edge && kept_shape_[axis] < full_shape_[axis]) list += "..." + gap;
      list += print(axis + 1);
    }
    return list + "]";
  }

 private:
  Shape kept_shape_;
  Shape full_shape_;
  std::vector<std::string> words_;
  std::size_t width_ = 0;
  std::size_t next_ = 0;
};

}  // namespace

std::string TensorData::describe() const {
  const Device host = device().is_gpu() ? cpu_backend().device() : device();
  if (size() == 0) return "[]";
  Shape kept_shape = shape;
  for (int axis = 0; axis < shape.rank() && size() > max_printed_in_full; ++axis) {
    kept_shape[axis] = std::min(shape[axis], 2 * edge);
  }
  const auto kept =
      unbox<TensorData>(sync(transfer::allocate(host, dtype, kept_shape, transfer::Contents::unspecified)));
  std::vector<NodePtr> copies;
  copy_edges(kept, *this, copies);
  for (const NodePtr& copy : copies) sync(copy);
  const DefaultFloatEnvironment arithmetic;
  return Printer(kept, shape).print();
}

}  // namespace tegula::detail
