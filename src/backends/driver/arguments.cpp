#include "backends/driver/arguments.hpp"

#include <cstring>

#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

TensorMap encode(const Driver& driver, const gpu::thread::TensorMap& spec, const TensorData& tensor) {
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
  std::ranges::transform(spec.box, box.begin(), [](i64 extent) { return static_cast<std::uint32_t>(extent); });
  TensorMap map{};
  driver.check(
      driver.tensor_map_encode(&map, spec.rounds_to_tf32 ? tensor_map_tf32 : tensor_map_type(size), spec.axes.rank(),
                               address_of(tensor), extents.data(), &strides[1], box.data(), steps.data(), 0,
                               spec.is_swizzled ? tensor_map_swizzle(static_cast<int>(spec.box[0]) * size) : 0,
                               tensor_map_l2_promotion_128, 0),
      "describe a tensor to the GPU's copy engine");
  return map;
}

}  // namespace

u64 value_of(const tileir::Input& input, const PreparedLaunch& launch, std::span<const Argument> arguments,
             std::span<const ir::Bits> numbers, const FailureSlot* failure) {
  using enum tileir::Input::Kind;
  const TensorData& tensor = arguments[input.parameter].tensor;
  switch (input.kind) {
    // No queue of an empty tensor is on, but even so its pointers may not wrap.
    case address: return tensor.size() > 0 ? reinterpret_cast<std::uintptr_t>(address_of(tensor)) : u64{1} << 40;
    case extent: return tensor.shape[input.axis];
    case step:
      return tensor.size() > 0 && tensor.shape[input.axis] > 1 ? tensor.strides[input.axis] : widest_access_bytes;
    case stride: return tensor.strides[input.axis];
    case number: return numbers[input.parameter];
    case grid_extent: return launch.grid[input.axis];
    case programs: return launch.programs;
    case failure_claim: return reinterpret_cast<std::uintptr_t>(failure->claim);
    case failure_record: return reinterpret_cast<std::uintptr_t>(failure->record);
    case failure_tag: return failure->tag;
    case failure_node: return failure->node;
  }
  bug("a Tile IR kernel has no input {}", static_cast<int>(input.kind));
}

std::exception_ptr error_in(const FailureRecord& record, const ir::Function& function) {
  if (record.check == 0) return nullptr;
  return error_of(function, {static_cast<int>(record.check - 1), record.index, record.count});
}

[[gnu::hot]] KernelArguments::KernelArguments(const Driver& driver, const BoundLaunch& launch,
                                              const KernelInterface& kernel, const FailureSlot* failure) {
  if (kernel.generator == Generator::tile_ir) {
    for (std::size_t index = 0; index < kernel.inputs.size(); ++index)
      pointers_[index] = &(
          words_[index] = value_of(kernel.inputs[index], launch.prepared(), launch.arguments, launch.numbers, failure));
    return;
  }
  const std::vector<gpu::thread::TensorMap>& tensor_maps = kernel.generated.tensor_maps;
  const PreparedLaunch& prepared = launch.prepared();
  const ir::Function& function = prepared.kernel->function();
  u64* word = words_.data();
  void** pointer = pointers_.data();
  const auto append = [&](const Shape& shape) {
    std::memcpy(word, shape.begin(), max_rank * sizeof(i64));  // a fixed size is faster, and the rest is overwritten
    word += std::max(shape.rank(), 1);
  };

  *pointer++ = word;
  append(prepared.grid);
  *word++ = 0;
  *word++ = static_cast<u64>(prepared.programs);
  // The kernels of convention cuda-1 take the grid only up to here.
  std::memcpy(word, prepared.reciprocals.data(), sizeof prepared.reciprocals);
  word += max_rank;
  if (kernel.can_fail) {
    failure_ = *failure;
    *pointer++ = &failure_;
  }
  for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
    const ir::Parameter& parameter = function.parameters[index];
    if (parameter.kind == ParameterKind::constant) continue;
    *pointer++ = word;
    if (parameter.is_tensor()) {
      const TensorData& tensor = launch.arguments[index].tensor;
      *word++ = reinterpret_cast<std::uintptr_t>(address_of(tensor));
      append(tensor.shape);
      append(tensor.strides);
    } else {
      *word++ = launch.numbers[index];  // the driver takes the low bytes that the type needs
    }
  }
  if (count_of(tensor_maps) > max_tensor_maps) {
    fail("cannot launch {}: it copies {} kinds of tile by TMA, but the limit is {}", quote(function.name),
         tensor_maps.size(), max_tensor_maps);
  }
  if (tensor_maps.empty()) return;
  maps_.reserve(tensor_maps.size());
  for (const gpu::thread::TensorMap& spec : tensor_maps) {
    *pointer++ = &maps_.emplace_back(encode(driver, spec, launch.arguments[spec.parameter].tensor));
  }
}

}  // namespace tegula::detail::cuda
