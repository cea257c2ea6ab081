#include "backends/cuda/arguments.hpp"

#include "runtime/tensor.hpp"

namespace tegula::detail::cuda {
namespace {

TensorMap encode(const Driver& driver, const TensorMapSpec& spec, const TensorData& tensor) {
  const int size = size_of(tensor.dtype);
  std::array<u64, max_rank> extents{};
  std::array<u64, max_rank> strides{};
  for (int i = 0; i < spec.axes.rank(); ++i) {
    const int axis = static_cast<int>(spec.axes[i]);
    extents[i] = static_cast<u64>(tensor.shape[axis]);
    strides[i] = tensor.shape[axis] > 1 ? static_cast<u64>(tensor.strides[axis] * size) : widest_access_bytes;
  }
  const std::array<std::uint32_t, max_rank> steps{1, 1, 1, 1, 1, 1};
  std::array<std::uint32_t, max_rank> box = steps;
  box[0] = spec.box_columns;
  box[1] = spec.box_rows;
  TensorMap map{};
  driver.check(driver.tensor_map_encode(&map, tensor_map_type(size), spec.axes.rank(), address_of(tensor),
                                        extents.data(), &strides[1], box.data(), steps.data(), 0,
                                        tensor_map_swizzle(spec.box_columns * size), tensor_map_l2_promotion_128, 0),
               "describe a tensor to the GPU's copy engine");
  return map;
}

}  // namespace

KernelArguments::KernelArguments(const Driver& driver, const PreparedLaunch& launch, const GeneratedKernel& kernel,
                                 DevicePointer failure) {
  // Reserved in full, so that pointers into them stay valid.
  words_.reserve((launch.arguments.size() + 2) * (2 * max_rank + 1));
  maps_.reserve(kernel.tensor_maps.size());
  const auto start_parameter = [&] { pointers_.push_back(words_.data() + words_.size()); };
  const auto append = [&](const Shape& shape) {
    words_.insert(words_.end(), shape.begin(), shape.end());
    if (shape.rank() == 0) words_.push_back(0);
  };

  start_parameter();
  append(launch.grid);
  words_.insert(words_.end(), {0, static_cast<u64>(launch.programs)});
  if (launch.facts.can_fail()) {
    start_parameter();
    const auto record = reinterpret_cast<std::uintptr_t>(failure);
    words_.insert(words_.end(), {record + offsetof(FailureRecord, claim), record, 1, 0});
  }
  for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
    const ir::Parameter& parameter = launch.kernel->function().parameters[index];
    if (parameter.kind == ParameterKind::constant) continue;
    start_parameter();
    if (parameter.is_tensor()) {
      const TensorData& tensor = launch.arguments[index].tensor;
      words_.push_back(reinterpret_cast<std::uintptr_t>(address_of(tensor)));
      append(tensor.shape);
      append(tensor.strides);
    } else {
      words_.push_back(launch.numbers[index]);  // the driver takes the low bytes that the type needs
    }
  }
  for (const TensorMapSpec& spec : kernel.tensor_maps) {
    pointers_.push_back(&maps_.emplace_back(encode(driver, spec, launch.arguments[spec.parameter].tensor)));
  }
}

}  // namespace tegula::detail::cuda
