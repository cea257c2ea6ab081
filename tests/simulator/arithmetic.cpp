// The instructions that only compute.
#include <cmath>

#include "ir/evaluate.hpp"
#include "simulator/simulator.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tests::simulator {
namespace {

OpCode counterpart(const Step& step) {
  using enum Code;
  static const std::map<Code, OpCode> counterparts{{addi, OpCode::add},
                                                   {subi, OpCode::subtract},
                                                   {muli, OpCode::multiply},
                                                   {divi, OpCode::divide},
                                                   {remi, OpCode::remainder},
                                                   {mini, OpCode::minimum},
                                                   {maxi, OpCode::maximum},
                                                   {andi, OpCode::bit_and},
                                                   {ori, OpCode::bit_or},
                                                   {xori, OpCode::bit_xor},
                                                   {shli, OpCode::shift_left},
                                                   {shri, OpCode::shift_right},
                                                   {addf, OpCode::add},
                                                   {subf, OpCode::subtract},
                                                   {mulf, OpCode::multiply},
                                                   {divf, OpCode::divide},
                                                   {remf, OpCode::remainder},
                                                   {minf, OpCode::minimum},
                                                   {maxf, OpCode::maximum},
                                                   {negf, OpCode::negate},
                                                   {absf, OpCode::abs},
                                                   {fma, OpCode::fma},
                                                   {floor, OpCode::floor},
                                                   {ceil, OpCode::ceil},
                                                   {pow, OpCode::pow},
                                                   {atan2, OpCode::atan2},
                                                   {exp, OpCode::exp},
                                                   {exp2, OpCode::exp2},
                                                   {log, OpCode::log},
                                                   {log2, OpCode::log2},
                                                   {sqrt, OpCode::sqrt},
                                                   {rsqrt, OpCode::rsqrt},
                                                   {sin, OpCode::sin},
                                                   {cos, OpCode::cos},
                                                   {tan, OpCode::tan},
                                                   {sinh, OpCode::sinh},
                                                   {cosh, OpCode::cosh},
                                                   {tanh, OpCode::tanh},
                                                   {select, OpCode::select},
                                                   {bitcast, OpCode::bitcast},
                                                   {int_to_ptr, OpCode::bitcast},
                                                   {ptr_to_int, OpCode::bitcast},
                                                   {exti, OpCode::cast},
                                                   {trunci, OpCode::bitcast},
                                                   {ftof, OpCode::cast},
                                                   {ftoi, OpCode::cast},
                                                   {itof, OpCode::cast}};
  const Code code = step.instruction.code;
  if (code != cmpi && code != cmpf) return counterparts.at(code);
  step.require(code == cmpi || (step.number(1) == 0) == (step.number(0) == not_equal),
               "only C's comparisons are simulated");
  return static_cast<OpCode>(static_cast<u64>(OpCode::equal) + step.number(0));
}

DType dtype_with_sign(const Type& type, bool is_signed) {
  if (type.kind == Type::Kind::pointers) return DType::u64;
  const DType dtype = dtype_of(type.element);
  if (is_signed || !ir::is_signed(dtype)) return dtype;
  return static_cast<DType>(static_cast<int>(dtype) - static_cast<int>(DType::i8) + static_cast<int>(DType::u8));
}

void require_defined(const Step& step, DType from, DType to, const std::array<ir::Bits, 3>& x) {
  switch (step.instruction.code) {
    case Code::divi:
    case Code::remi:
      step.require(x[1] != 0, "a divisor is 0");
      return step.require(
          !ir::is_signed(from) || x[1] != UINT64_MAX || ir::integer_value(from, x[0]) != ir::lowest_integer(from),
          "a quotient overflows");
    case Code::shli:
    case Code::shri: return step.require(x[1] < u64{8} * size_of(from), "a shift's count is too large");
    case Code::ftoi: {
      const double value = std::trunc(ir::float_value(from, x[0]));
      return step.require(value >= static_cast<double>(ir::lowest_integer(to)) &&
                              value < static_cast<double>(ir::highest_integer(to) + 1),
                          "a float does not fit its integer");
    }
    case Code::ftof:
      return step.require(
          size_of(to) > 1 || !(std::fabs(ir::float_value(from, x[0])) > (to == DType::e4m3 ? 448 : 57344)),
          "a float does not fit in 8 bits");
    default: return;
  }
}

Elements elementwise(const Step& step) {
  using enum Code;
  const Code code = step.instruction.code;
  const int arity = count_of(step.instruction.operands);
  const bool has_sign = contains(std::array{divi, remi, mini, maxi, shri, exti, itof, ftoi}, code);
  const bool is_signed = code == cmpi ? step.number(1) != 0 : has_sign && step.number(0) != 0;
  const DType from = dtype_with_sign(step.type(arity - 1), is_signed), to = dtype_with_sign(step.result(), is_signed);
  for (int index = 0; index < arity; ++index) {
    const Type& last = step.type(arity - 1);
    step.require(step.type(index) == (code == select && index == 0 ? last.with(Element::i1) : last),
                 "its operands differ");
    step.require(last.shape == step.result().shape, "it does not broadcast");
  }
  const OpCode meaning = counterpart(step);
  Elements result(step.operand(0).size());
  std::array<const u64*, 3> operands{};
  for (int index = 0; index < arity; ++index) operands[index] = step.operand(index).data();
  const Element held = step.result().kind == Type::Kind::pointers ? Element::i64 : step.result().element;
  const u64 mask = low_bits(held, UINT64_MAX);
  std::array<ir::Bits, 3> x{};
  for (std::size_t position = 0; position < result.size(); ++position) {
    for (int index = 0; index < arity; ++index)
      x[index] = is_signed ? ir::wrap(from, operands[index][position]) : operands[index][position];
    require_defined(step, from, to, x);
    result[position] = ir::evaluate(meaning, from, to, x) & mask;
  }
  return result;
}

Elements restrided(const u64* source, const Shape& shape, const Shape& strides) {
  Elements result{0};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Elements longer;
    longer.reserve(result.size() * shape[axis]);
    for (const u64 start : result) {
      for (i64 at = 0, stride = strides[axis], end = shape[axis]; at < end; ++at) longer.push_back(start + at * stride);
    }
    result = std::move(longer);
  }
  for (u64& position : result) position = source[position];
  return result;
}

Elements rearranged(const Step& step) {
  const Shape &from = step.type(0).shape, &to = step.result().shape;
  Shape strides = row_major_strides(from);
  i64 first = 0;
  step.require(from.rank() == to.rank(), "it keeps the rank");
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (step.instruction.code == Code::permute) {
      strides[axis] = row_major_strides(from)[static_cast<int>(step.number(axis))];
    } else if (step.instruction.code == Code::extract) {
      step.require(step.operand(1 + axis)[0] < static_cast<u64>(from[axis] / to[axis]), "there is no such part");
      first += static_cast<i64>(step.operand(1 + axis)[0]) * to[axis] * strides[axis];
    } else if (from[axis] != to[axis]) {
      step.require(from[axis] == 1, "only an extent of 1 stretches");
      strides[axis] = 0;
    }
  }
  return restrided(&step.operand(0)[first], to, strides);
}

Elements concatenated(const Step& step) {
  step.require(step.type(0) == step.type(1), "its operands differ");
  const int axis = static_cast<int>(step.number(0));
  const i64 run = step.type(0).shape[axis] * row_major_strides(step.type(0).shape)[axis];
  Elements result;
  for (i64 at = 0; at < std::ssize(step.operand(0)); at += run) {
    for (const int side : {0, 1})
      result.insert(result.end(), step.operand(side).begin() + at, step.operand(side).begin() + at + run);
  }
  return result;
}

Elements product(const Step& step) {
  const bool floats = step.instruction.code != Code::mmai;
  step.require(step.type(0).element == step.type(1).element, "its factors differ");
  std::array<std::vector<double>, 3> numbers;
  for (int index = 0; index < 3; ++index) {
    const DType dtype = dtype_with_sign(step.type(index), floats || index == 2 || step.number(index) != 0);
    for (const u64 bits : step.operand(index))
      numbers[index].push_back(floats ? ir::float_value(dtype, bits)
                                      : static_cast<double>(static_cast<i64>(ir::wrap(dtype, bits))));
  }
  auto& [a, b, sums] = numbers;
  const i64 rows = step.type(0).shape[-2], depth = step.type(0).shape[-1], columns = step.type(1).shape[-1];
  for (int side = 0; step.instruction.code == Code::mmaf_scaled && side < 2; ++side) {
    const i64 block = depth / step.type(3 + side).shape[-1 - side], stride = side == 0 ? 1 : columns;
    for (i64 at = 0; at < std::ssize(numbers[side]); ++at) {
      const u64 bits = step.operand(3 + side).at(at / stride / block * stride + at % stride);
      const double scale = ir::float_value(dtype_of(step.type(3 + side).element), bits);
      step.require(!(scale < 0), "a scale is negative");
      numbers[side][at] *= scale;
    }
  }
  for (i64 at = 0; at < std::ssize(a); ++at) {
    const double* b_row = &b[(at / depth / rows * depth + at % depth) * columns];
    double* row = &sums[at / depth * columns];
    for (i64 column = 0; column < columns; ++column) row[column] += a[at] * b_row[column];
  }
  Elements result;
  for (const double sum : sums) {
    result.push_back(floats
                         ? ir::float_bits(dtype_of(step.result().element), sum)
                         : static_cast<std::uint32_t>(static_cast<i64>(std::clamp<double>(sum, INT32_MIN, INT32_MAX))));
  }
  return result;
}

Elements repacked(const Step& step) {
  const int from = bits_in(step.type(0).element), to = bits_in(step.result().element);
  step.require(step.type(0).shape.rank() == 1 && step.result().shape.rank() == 1, "it takes one axis");
  step.require(step.type(0).shape[0] * from == step.result().shape[0] * to, "the sizes differ");
  Elements result(step.result().shape[0]);
  for (i64 bit = 0; bit < std::ssize(result) * to; bit += 4)
    result[bit / to] |= (step.operand(0)[bit / from] >> bit % from & 15) << bit % to;
  return result;
}

Elements offsets(const Step& step) {
  Elements result = step.operand(0);
  step.require(step.type(0).shape == step.type(1).shape, "it does not broadcast");
  const int size = bits_in(step.result().element) / 8;
  for (std::size_t position = 0; position < result.size(); ++position) {
    const i128 bytes = i128{signed_value(step.type(1).element, step.operand(1)[position])} * size,
               address = result[position] + bytes;
    step.require(bytes == static_cast<i64>(bytes) && address == static_cast<u64>(address), "an address overflows");
    result[position] = static_cast<u64>(address);
  }
  return result;
}

Elements tensor_view(const Step& step) {
  Elements view{step.operand(0)[0]};
  const int rank = step.result().shape.rank();
  for (int field = 0, next = 1; field < 2 * rank; ++field) {
    const bool is_unit = step.result().unit_axis >= 0 && field == rank + step.result().unit_axis;
    view.push_back(is_unit ? 1 : step.operand(next++)[0]);
    step.require(view.back() > 0, "an extent or stride is 0");
  }
  return view;
}

}  // namespace

i64 signed_value(Element element, u64 bits) { return static_cast<i64>(ir::wrap(dtype_of(element), bits)); }

void Step::require(bool holds, std::string_view rule) const {
  if (!holds) bug("{}: {} is undefined: {}", describe(instruction.where), info(instruction.code).name, rule);
}

Elements compute(const Step& step) {
  const Type& type = step.result();
  for (const i64 extent : type.shape)
    step.require(std::has_single_bit(static_cast<u64>(extent)), "an extent is no power of two");
  switch (step.instruction.code) {
    case Code::constant:
    case Code::iota: {
      Elements elements(element_count(type.shape));
      const std::string& bytes = step.instruction.text;
      const DType dtype = dtype_of(type.element);
      if (std::ssize(bytes) == size_of(dtype))
        return Elements(elements.size(), low_bits(type.element, ir::read_element(dtype, bytes.data())));
      for (std::size_t position = 0; position < elements.size(); ++position)
        elements[position] =
            bytes.empty() ? position
                          : low_bits(type.element, ir::read_element(dtype, &bytes.at(position * size_of(dtype))));
      return elements;
    }
    case Code::assume: {
      const u64 bits = step.operand(0)[0];
      step.require(step.number(0) == divisible_by
                       ? bits % step.number(1) == 0
                       : signed_value(type.element, bits) >= static_cast<i64>(step.number(1)),
                   "it is false");
      return step.operand(0);
    }
    case Code::reshape:
      step.require(std::ssize(step.operand(0)) == element_count(type.shape), "the sizes differ");
      [[fallthrough]];
    case Code::make_partition_view: return step.operand(0);
    case Code::make_tensor_view: return tensor_view(step);
    case Code::broadcast:
    case Code::permute:
    case Code::extract: return rearranged(step);
    case Code::cat: return concatenated(step);
    case Code::pack:
    case Code::unpack: return repacked(step);
    case Code::mmaf:
    case Code::mmaf_scaled:
    case Code::mmai: return product(step);
    case Code::offset: return offsets(step);
    default: return elementwise(step);
  }
}

}  // namespace tests::simulator
