// The instructions that touch only registers.
#include <cstdio>

#include "ir/evaluate.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"
#include "threads/machine.hpp"

namespace tests::threads {
namespace {

Bits field_of(Bits word, int index, int bits) { return word >> (index * bits) & (~Bits{0} >> (64 - bits)); }
Bits as_value_of(DType dtype, Bits bits) { return ir::is_integer(dtype) ? ir::wrap(dtype, bits) : bits; }

/// The printer spells these in plain C++, where wrapping would be undefined.
void require_exactness(const Op& op, DType from, DType to, std::span<const Bits> operands, Bits result) {
  const i128 a = ir::integer_value(from, operands.front()), b = ir::integer_value(from, operands.back());
  const i128 got = ir::is_integer(to) ? ir::integer_value(to, result) : 0;
  bool holds = true;
  switch (op.arithmetic) {
    case OpCode::add: holds = got == a + b; break;
    case OpCode::subtract: holds = got == a - b; break;
    case OpCode::multiply: holds = b == 0 || got / b == a; break;
    case OpCode::cast: holds = !ir::is_integer(to) || got == a; break;
    case OpCode::divide:
    case OpCode::remainder: holds = b > 0; break;
    case OpCode::shift_left:
    case OpCode::shift_right: holds = b >= 0 && b < 8 * size_of(from); break;
    default: break;
  }
  if (!holds) report(op, text("was thought exact, but is not for {} and {}", static_cast<i64>(a), static_cast<i64>(b)));
}

}  // namespace

Bits Machine::compute_lane(const Op& op, std::span<const Bits> operands) const {
  const DType from = dtype(op.operands.back()), to = dtype(op.result());
  Bits result = 0;
  switch (op.code) {
    case Code::compute:
      result = ir::evaluate(op.arithmetic, from, to, {operands[0], operands[1 % operands.size()], operands.back()});
      if (op.is_exact) require_exactness(op, from, to, operands, result);
      return result;
    case Code::pack:
      for (int index = 0; index < count_of(operands); ++index)
        result |= field_of(operands[index], 0, op.count) << (index * op.count);
      return as_value_of(to, result);
    case Code::extract: return as_value_of(to, field_of(operands[0], op.index, op.count));
    case Code::permute_bytes:
      for (int byte = 0; byte < 4; ++byte) {
        const auto selector = static_cast<int>(field_of(operands[2], byte, 4));
        const Bits picked = field_of(operands[0] | operands[1] << 32, selector % 8, 8);
        result |= (selector < 8 ? picked : picked / 128 * 255) << (8 * byte);
      }
      return result;
    case Code::and_or: return (operands[0] & operands[1]) | operands[2];
    case Code::narrow_pair:
      return ir::convert(DType::f32, op.dtype, operands[0]) | ir::convert(DType::f32, op.dtype, operands[1])
                                                                  << (8 * size_of(op.dtype));
    case Code::widen_pair:
      for (const int half : {0, 1})
        result |= ir::convert(DType::e4m3, DType::f16, field_of(operands[0], half, 8)) << (16 * half);
      return result;
    case Code::compute_pair:
      for (const int half : {0, 1})
        result |= ir::evaluate(op.arithmetic, op.dtype, op.dtype,
                               {field_of(operands[0], half, 16), field_of(operands[1], half, 16)})
                  << (16 * half);
      return result;
    default: return operands.back();
  }
}

void Machine::compute(Warp& warp, const Op& op, Mask mask) {
  Bits* results = at(warp, op.code == Code::set ? op.operands[0] : op.result());
  const auto give = [&](auto make) { for_lanes(mask, [&](int lane) { results[lane] = make(lane); }); };
  if ((op.code >= Code::shuffle && op.code <= Code::vote) || op.code == Code::elect) require_whole_warp(op, mask);
  switch (op.code) {
    case Code::constant: return give([&](int) { return op.bits; });
    case Code::query: return give([&](int lane) { return query(warp, op, lane); });
    case Code::shuffle:
      return give([&](int lane) { return operand(warp, op, 0)[operand(warp, op, 1)[lane] % lanes_]; });
    case Code::shuffle_xor: return give([&](int lane) { return operand(warp, op, 0)[lane ^ op.index]; });
    case Code::vote: return give([any = where(warp, op.operands[0], mask) != 0](int) { return any ? 1 : 0; });
    case Code::elect: return give([](int lane) { return lane == 0 ? 1 : 0; });
    case Code::divide_group:
      for (int index = 0, count = count_of(op.results); index < count; ++index) {
        results = at(warp, op.results[index]);
        give([&](int lane) {
          return ir::evaluate(OpCode::divide, DType::f32, DType::f32,
                              {operand(warp, op, index)[lane], operand(warp, op, count + index)[lane]});
        });
      }
      return;
    case Code::variable:
    case Code::undefined:
      return give([&](int) {
        return as_value_of(
            dtype(op.result()),
            field_of(~Bits{0}, 0, dtype(op.result()) == DType::boolean ? 1 : ir::packed_bits(dtype(op.result()))));
      });
    case Code::get:
    case Code::set:
    case Code::pin:
    case Code::inline_ptx: return give([values = at(warp, op.operands.back())](int lane) { return values[lane]; });
    default: break;
  }
  // Neighbouring lanes often have equal operands.
  std::array<Bits, 8> values{};
  std::array<const Bits*, 8> sources{};
  const std::size_t count = op.operands.size();
  for (std::size_t index = 0; index < count; ++index) sources.at(index) = operand(warp, op, index);
  bool is_known = false;
  Bits result = 0;
  give([&](int lane) {
    for (std::size_t index = 0; index < count; ++index)
      is_known &= std::exchange(values[index], sources[index][lane]) == sources[index][lane];
    if (!std::exchange(is_known, true)) result = compute_lane(op, std::span(values).first(count));
    return result;
  });
}

Bits Machine::query(const Warp& warp, const Op& op, int lane) const {
  using gpu::thread::Query;
  switch (op.query) {
    case Query::thread: return warp.number * lanes_ + lane;
    case Query::warp: return warp.number;
    case Query::block: return first_block_ + warp.block;
    case Query::blocks: return block_count_;
    case Query::multiprocessors: return 1;
    case Query::grid_extent: return launch_.grid[op.index];
    case Query::grid_multiplier: return launch_.reciprocals[op.index].multiplier;
    case Query::grid_shift: return launch_.reciprocals[op.index].shift;
    case Query::first_program: return 0;
    case Query::programs: return launch_.programs;
    case Query::data: return reinterpret_cast<u64>(address_of(launch_.arguments[op.parameter].tensor));
    case Query::extent: return launch_.arguments[op.parameter].tensor.shape[op.index];
    case Query::stride: return launch_.arguments[op.parameter].tensor.strides[op.index];
    case Query::scalar: return launch_.numbers[op.parameter];
    default: return program_.buffers[op.index].offset;
  }
}

void Machine::print(Warp& warp, const Op& op, int lane) const {
  std::string line;
  std::size_t next = 0;
  for (std::size_t position = 0; position < op.text.size(); ++position) {
    const bool is_escaped = op.text[position] == '%';
    if (is_escaped) ++position;
    if (!is_escaped || op.text[position] == '%') {
      line += op.text[position];
      continue;
    }
    const DType type = dtype(op.operands[next]);
    const Bits bits = operand(warp, op, next++)[lane];
    line += type == DType::f64 ? text("{:.{}g}", ir::float_value(type, bits), std::stoi(op.text.substr(position + 1)))
                               : ir::describe_number(type, bits);
    position = op.text.find_first_of("dug", position);
  }
  std::fputs(line.c_str(), stdout);
}

}  // namespace tests::threads
