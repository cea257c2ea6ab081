// A kernel's parameters and a launch's arguments, with their C++ types erased.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <tegula/detail/literal.hpp>
#include <tegula/detail/tensor_data.hpp>
#include <tegula/source_location.hpp>
#include <vector>

namespace tegula::detail {

enum class ParameterKind : std::uint8_t { in, out, atomic, scalar, constant };

struct ParameterType {
  ParameterKind kind = ParameterKind::in;
  DType dtype = DType::f32;
  int rank = 0;
};

struct Argument {
  // Not an aggregate, which g++ would first clear by a slow instruction.
  Argument() = default;
  Argument(TensorData&& data, const Shape& tile) : tensor(std::move(data)), piece(tile) {}
  Argument(const TensorData& data, const Shape& tile, Literal value,
           std::shared_ptr<const std::atomic<std::uint64_t>> bits = nullptr)
      : tensor(data), piece(tile), number(value), variable(std::move(bits)) {}

  TensorData tensor;                                           // for In, Out and Atomic
  Shape piece;                                                 // for Out
  Literal number;                                              // for Scalar and Const
  std::shared_ptr<const std::atomic<std::uint64_t>> variable;  // if any, it has the number's bits
};

/// The user's function, and a thunk that knows its type and calls it with fresh handles.
/// `numbers` has one entry a parameter: a Const's bits, or a Scalar's variable.
struct KernelBody {
  void (*function)() = nullptr;
  void (*call)(void (*function)(), std::span<const std::uint64_t> numbers) = nullptr;
};

class KernelState;
std::shared_ptr<KernelState> define_kernel(std::string name, std::vector<ParameterType> parameters, KernelBody body,
                                           SourceLocation where);

}  // namespace tegula::detail
