// Inputs are made and results compared with copies alone, so that neither relies on the compiler that is measured.
#include "bench/general/problem.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "support/text.hpp"

namespace bench::general {
namespace {

namespace transfer = tg::detail::transfer;
using tg::detail::TensorData;

template <class Stored, class Widen>
void compare_elements(const Operand& operand, const std::byte* actual, const std::byte* expected, Widen widen) {
  const auto at = [&](const std::byte* bytes, i64 index) {
    Stored stored;
    std::memcpy(&stored, bytes + index * i64{sizeof(Stored)}, sizeof(Stored));
    return static_cast<double>(widen(stored));
  };
  const i64 size = operand.data.size(), width = operand.data.shape[-1];
  std::vector<double> squares(size / width);
  double total = 0;
  for (i64 row = 0; row < size / width; ++row) {
    double sum = 0;
    for (i64 i = row * width; i < (row + 1) * width; ++i) {
      const double value = at(expected, i);
      if (!std::isfinite(value)) tg::detail::fail("element {} of {} is {}", i, operand.name, value);
      sum += value * value;
    }
    total += squares[row] = sum;
  }
  if (actual == expected || std::memcmp(actual, expected, operand.bytes()) == 0) return;
  for (i64 row = 0; row < size / width; ++row) {
    const double slack = operand.bound.of_scale * (std::sqrt(squares[row] / static_cast<double>(width)) +
                                                   std::sqrt(total / static_cast<double>(size)));
    for (i64 i = row * width; i < (row + 1) * width; ++i) {
      const double ours = at(actual, i), theirs = at(expected, i);
      if (std::fabs(ours - theirs) <= operand.bound.relative * std::fabs(theirs) + slack) continue;
      tg::detail::fail("element {} of {} is {}, not {}", i, operand.name, ours, theirs);
    }
  }
}

void compare_operand(const Operand& operand, const std::byte* actual, const std::byte* expected) {
  switch (operand.data.dtype) {
    case tg::DType::f64: return compare_elements<double>(operand, actual, expected, std::identity());
    case tg::DType::f32: return compare_elements<float>(operand, actual, expected, std::identity());
    case tg::DType::i32: return compare_elements<int>(operand, actual, expected, std::identity());
    case tg::DType::bf16:
      return compare_elements<std::uint16_t>(operand, actual, expected,
                                             [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case tg::DType::f16: return compare_elements<tg::f16>(operand, actual, expected, std::identity());
    default: tg::detail::bug("outputs of {} cannot be compared", operand.data.dtype);
  }
}

}  // namespace

void Operand::download(void* to) const { tg::detail::sync(transfer::download(data, to, nullptr)); }

Problem::Problem(const Case& which, tg::Device device, Size size, Inputs inputs)
    : device_(device), size_(size), inputs_(inputs) {
  which.define(*this);
}

double Problem::amount() const {
  if (flops_ > 0) return 1e-12 * static_cast<double>(flops_);
  if (bytes_ > 0) return 1e-9 * static_cast<double>(bytes_);
  i64 bytes = 0;
  for (const Operand& operand : operands_) bytes += operand.bytes();
  return 1e-9 * static_cast<double>(bytes);
}

void Problem::reset() const {
  for (const Operand& operand : operands_) {
    if (operand.role == Operand::Role::input) continue;
    const int size = tg::size_of(operand.data.dtype);
    const tg::DType integer = size == 2 ? tg::DType::i16 : size == 4 ? tg::DType::i32 : tg::DType::i64;
    // All ones is NaN in every float type.
    tg::detail::sync(transfer::fill(operand.data.reinterpret(integer), operand.role == Operand::Role::output ? -1 : 0));
  }
}

Results Problem::results() const {
  Results results;
  for (const Operand& operand : operands_) {
    if (operand.role != Operand::Role::input) operand.download(results.emplace_back(operand.bytes()).data());
  }
  return results;
}

Results Problem::run(const tg::Launch& launch) const {
  reset();
  launch.sync();
  return results();
}

void Problem::compare(const Results& actual, const Results& expected) const {
  std::size_t index = 0;
  for (const Operand& operand : operands_) {
    if (operand.role == Operand::Role::input) continue;
    compare_operand(operand, actual.at(index).data(), expected.at(index).data());
    ++index;
  }
}

std::vector<int> Problem::random_indices(i64 count, i64 end) {
  std::vector<int> indices(count);
  for (int& index : indices) index = static_cast<int>(engine_() % end);
  return indices;
}

void Problem::add_tiles(const std::vector<tg::Shape>& tiles,
                        const std::function<tg::Launch(const tg::Shape&)>& launch) {
  for (const tg::Shape& tile : tiles) add(tg::detail::join(tile, "x"), launch(tile));
}

TensorData Problem::allocate(tg::DType dtype, const tg::Shape& shape) const {
  return tg::detail::unbox<TensorData>(
      tg::detail::sync(transfer::allocate(device_, dtype, shape, transfer::Contents::unspecified)));
}

void Problem::fill_last(const void* elements, i64 count) const {
  const i64 size = operands_.back().data.size();
  const TensorData flat = operands_.back().data.reshape({size});
  const auto first = tg::detail::unbox<TensorData>(
      tg::detail::sync(transfer::upload(device_, flat.dtype, elements, count, {count}, nullptr)));
  tg::detail::sync(transfer::copy(flat.slice(0, 0, count, 1), first));
  for (i64 done = count; done < size; done *= 2) {
    const i64 more = std::min(done, size - done);
    tg::detail::sync(transfer::copy(flat.slice(0, done, done + more, 1), flat.slice(0, 0, more, 1)));
  }
}

}  // namespace bench::general
