#include "backends/check/tile_ops.hpp"

#include <cmath>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::check {
namespace {

using namespace ir;

/// A tile of `shape` whose element at each position is `source[position . strides]`.
Elements restride(const Bits* source, const Shape& shape, const Shape& strides) {
  Elements result;
  result.reserve(element_count(shape));
  Shape position = filled_shape(shape.rank(), 0);
  do {
    result.push_back(source[dot(position, strides)]);
  } while (advance(position, shape));
  return result;
}

/// Sums in double or in wrapping 64-bit integers, and rounds once: closer to the exact product than any device is.
template <class Number, class Decode, class Encode>
Elements multiply(const Shape& a_shape, i64 columns, const std::array<const Elements*, 3>& tiles, Decode decode,
                  Encode encode) {
  std::array<std::vector<Number>, 3> numbers;
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    for (const Bits bits : *tiles[i]) numbers[i].push_back(decode(static_cast<int>(i), std::ssize(numbers[i]), bits));
  }
  auto& [a, b, sums] = numbers;
  const i64 depth = a_shape[-1];
  for (i64 row = 0; row < element_count(a_shape) / depth; ++row) {
    for (i64 k = 0; k < depth; ++k) {
      const Number factor = a[row * depth + k];
      const Number* b_row = &b[(row / a_shape[-2] * depth + k) * columns];
      for (i64 column = 0; column < columns; ++column) sums[row * columns + column] += factor * b_row[column];
    }
  }
  Elements result;
  for (const Number sum : sums) result.push_back(encode(sum));
  return result;
}

class TileOp {
 public:
  TileOp(const Function& function, const Op& op, const std::vector<Elements>& values)
      : function_(function), op_(op), values_(values), result_(function.type(op.result())) {}

  Elements compute() const {
    switch (op_.code) {
      case OpCode::iota: return iota();
      case OpCode::broadcast: return broadcast();
      case OpCode::reshape: return operand(0);
      case OpCode::permute:
        return restride(operand(0).data(), result_.shape, permuted(row_major_strides(type(0).shape), op_.order));
      case OpCode::extract: return extract();
      case OpCode::concatenate: return concatenate();
      case OpCode::take: return take();
      case OpCode::sort: return sort();
      case OpCode::bincount: return bincount();
      case OpCode::inline_ptx: return values_[op_.operands.back()];
      case OpCode::mma:
      case OpCode::mma_scaled: return mma();
      case OpCode::pack:
      case OpCode::unpack: return repack();
      default: return elementwise();
    }
  }

 private:
  const Elements& operand(int index) const { return values_[op_.operands[index]]; }
  const Type& type(int index) const { return function_.type(op_.operands[index]); }

  Elements iota() const {
    const i64 stride = row_major_strides(result_.shape)[op_.axis];
    Elements result(element_count(result_.shape));
    for (i64 i = 0; i < std::ssize(result); ++i) {
      result[i] = convert(DType::i64, result_.dtype, i / stride % result_.shape[op_.axis]);
    }
    return result;
  }

  Elements elementwise() const {
    const int arity = count_of(op_.operands);
    const DType from = type(arity - 1).dtype;
    Elements result(operand(0).size());
    std::array<Bits, 3> operands{};
    for (std::size_t i = 0; i < result.size(); ++i) {
      for (int j = 0; j < arity; ++j) operands[j] = operand(j)[i];
      result[i] = evaluate(op_.code, from, result_.dtype, operands);
    }
    return result;
  }

  Elements broadcast() const {
    if (operand(0).size() == 1) return Elements(element_count(result_.shape), operand(0)[0]);
    Shape strides = row_major_strides(type(0).shape);
    for (int axis = 0; axis < strides.rank(); ++axis) {
      if (type(0).shape[axis] == 1) strides[axis] = 0;
    }
    return restride(operand(0).data(), result_.shape, strides);
  }

  Elements extract() const {
    const Shape& from = type(0).shape;
    Shape origin = from;
    for (int axis = 0; axis < from.rank(); ++axis) {
      origin[axis] =
          std::min(static_cast<i64>(operand(1 + axis)[0]) * result_.shape[axis], from[axis] - result_.shape[axis]);
    }
    return restride(&operand(0)[dot(origin, row_major_strides(from))], result_.shape, row_major_strides(from));
  }

  Elements concatenate() const {
    const i64 stride = row_major_strides(result_.shape)[op_.axis];
    Elements result;
    for (i64 line = 0; std::ssize(result) < element_count(result_.shape); ++line) {
      for (const int part : {0, 1}) {
        const i64 length = type(part).shape[op_.axis] * stride;
        result.insert(result.end(), operand(part).begin() + line * length, operand(part).begin() + (line + 1) * length);
      }
    }
    return result;
  }

  Elements take() const {
    const Shape &from = type(0).shape, strides = row_major_strides(from);
    Elements result;
    Shape position = filled_shape(from.rank(), 0);
    do {
      Shape source = position;
      source[op_.axis] = static_cast<std::uint32_t>(operand(1)[result.size()]);
      for (int axis = 0; axis < from.rank(); ++axis) source[axis] = std::min(source[axis], from[axis] - 1);
      result.push_back(operand(0)[dot(source, strides)]);
    } while (advance(position, result_.shape));
    return result;
  }

  Elements sort() const {
    const i64 length = type(0).shape[op_.axis], count = result_.shape[op_.axis];
    const i64 stride = row_major_strides(result_.shape)[op_.axis];
    Elements result(element_count(result_.shape));
    for (i64 line = 0; line < std::ssize(result) / count; ++line) {
      Elements keys = restride(&operand(0)[line / stride * length * stride + line % stride], {length}, {stride});
      std::ranges::sort(keys);
      for (i64 place = 0; place < count; ++place)
        result[(line / stride * count + place) * stride + line % stride] = keys[place];
    }
    return result;
  }

  Elements bincount() const {
    Elements counts(result_.shape[0]);
    for (const Bits bin : operand(0)) {
      if (bin < counts.size()) ++counts[bin];
    }
    return counts;
  }

  /// Rows hold whole bytes and whole elements, so the tile is one stream of bits.
  Elements repack() const {
    const int from = packed_bits(type(0).dtype), to = packed_bits(result_.dtype), step = std::min(from, to);
    Elements result(element_count(result_.shape));
    for (i64 bit = 0; bit < std::ssize(result) * to; bit += step)
      result[bit / to] |= (operand(0)[bit / from] >> bit % from & ((1U << step) - 1)) << bit % to;
    for (Bits& bits : result) bits = wrap(result_.dtype, bits);
    return result;
  }

  /// What multiplies element `at` of a product's operand.
  double scale_of(int which, i64 at) const {
    if (op_.code != OpCode::mma_scaled || which == 2) return 1;
    const i64 block = type(0).shape[-1] / type(3).shape[-1];
    const i64 line = which == 0 ? 1 : result_.shape[-1];
    return std::fabs(float_value(type(3).dtype, operand(3 + which)[at / line / block * line + at % line]));
  }

  Elements mma() const {
    const std::array tiles{&operand(0), &operand(1), &operand(2)};
    const DType to = result_.dtype;
    if (!is_float(to)) {
      return multiply<u64>(
          type(0).shape, result_.shape[-1], tiles, [](int, i64, Bits bits) { return bits; },
          [&](u64 sum) { return wrap(to, sum); });
    }
    return multiply<double>(
        type(0).shape, result_.shape[-1], tiles,
        [&](int which, i64 at, Bits bits) { return float_value(type(which).dtype, bits) * scale_of(which, at); },
        [&](double sum) { return float_bits(to, sum); });
  }

  const Function& function_;
  const Op& op_;
  const std::vector<Elements>& values_;
  const Type& result_;
};

}  // namespace

std::vector<Elements> combine(const Function& function, const Op& op, const std::vector<Elements>& values,
                              const Combine& region) {
  const auto tiles = combined_tiles(op);
  const DType dtype = function.type(tiles[0]).dtype;
  const Shape& shape = function.type(tiles[0]).shape;
  // The built-in forms work in double, and round once.
  const DType working = op.regions.empty() && is_float(dtype) ? DType::f64 : dtype;
  const Combine built_in = [&](Elements& a, const Elements& b) {
    a[0] = evaluate(op.combiner, working, working, {a[0], b[0]});
  };
  const Combine& step = op.regions.empty() ? built_in : region;
  const i64 length = shape[op.axis];
  const i64 stride = row_major_strides(shape)[op.axis];
  std::vector<Elements> results(tiles.size(), Elements(element_count(function.type(op.result()).shape)));
  Elements total(tiles.size());
  Elements next(tiles.size());
  for (i64 line = 0; line < element_count(shape) / length; ++line) {
    for (i64 j = 0; j < length; ++j) {
      const i64 at = (line / stride * length + j) * stride + line % stride;
      for (std::size_t t = 0; t < tiles.size(); ++t)
        (j == 0 ? total : next)[t] = convert(dtype, working, values[tiles[t]][at]);
      if (j > 0) step(total, next);
      for (std::size_t t = 0; t < tiles.size(); ++t)
        results[t][op.code == OpCode::scan ? at : line] = convert(working, dtype, total[t]);
    }
  }
  return results;
}

Elements compute(const Function& function, const Op& op, const std::vector<Elements>& values) {
  return TileOp(function, op, values).compute();
}

}  // namespace tegula::detail::check
