#include "harness/array.hpp"

#include <numeric>

#include "ir/number.hpp"
#include "runtime/device/buffer.hpp"
#include "support/shapes.hpp"

namespace tests {
namespace {

using namespace tg::detail;

std::byte sentinel_of(tg::DType dtype) { return std::byte(dtype == tg::DType::boolean ? 1 : 0xff); }

}  // namespace

UntypedArray::UntypedArray(tg::Device device, tg::DType dtype, const tg::Shape& shape, Arrangement arrangement) {
  constexpr i64 margin = 64;
  const int rank = shape.rank();
  std::vector<int> fastest_first(rank);
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  if (arrangement == Arrangement::transposed && rank >= 2) std::swap(fastest_first[0], fastest_first[1]);
  const bool unaligned = arrangement == Arrangement::unaligned;
  tg::Shape strides = shape;
  i64 stride = arrangement == Arrangement::strided ? 2 : 1;
  for (const int axis : fastest_first) {
    strides[axis] = stride;
    stride *= shape[axis] + 1;
    if (axis == fastest_first[0]) stride = unaligned ? stride | 1 : round_up(stride, 16);
  }
  const std::vector<std::byte> bytes((stride + 2 * margin) * size_of(dtype), sentinel_of(dtype));
  view_ = {buffer_of(device, bytes), dtype, 0, {stride + 2 * margin}, {1}};
  view_ = view_.slice(0, margin + (unaligned ? 1 : 0), view_.shape[0], 1).as_strided(shape, strides);
}

std::vector<i64> UntypedArray::offsets() const {
  std::vector<i64> found;
  if (view_.size() == 0) return found;
  tg::Shape index = filled_shape(view_.shape.rank(), 0);
  do {
    found.push_back((view_.offset + dot(index, view_.strides)) * size_of(view_.dtype));
  } while (advance(index, view_.shape));
  return found;
}

void UntypedArray::fill(const Numbers& values) {
  const std::vector<i64> places = offsets();
  ASSERT_EQ(values.size(), places.size());
  std::vector<std::byte> bytes(view_.buffer->bytes(), sentinel_of(view_.dtype));
  for (std::size_t i = 0; i < places.size(); ++i) {
    ir::write_element(view_.dtype, &bytes[places[i]],
                      ir::convert(tg::DType::f64, view_.dtype, Literal(values[i]).bits));
  }
  overwrite(view_.buffer, bytes);
}

Numbers UntypedArray::values() const {
  std::vector<std::byte> bytes = bytes_of(view_.buffer);
  Numbers found;
  for (const i64 at : offsets()) {
    found.push_back(
        std::bit_cast<double>(ir::convert(view_.dtype, tg::DType::f64, ir::read_element(view_.dtype, &bytes[at]))));
    std::fill_n(&bytes[at], size_of(view_.dtype), sentinel_of(view_.dtype));
  }
  EXPECT_TRUE(bytes == std::vector(bytes.size(), sentinel_of(view_.dtype))) << "a byte outside the view was written";
  return found;
}

Numbers counting(i64 count, double first) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace tests
