// Arithmetic. Narrow floats have been widened, so they appear only in casts, bitcasts, selects and pairs.
#include <cmath>

#include "backends/cuda/printer/printer.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::cuda {
namespace {

using gpu::thread::Code;
using gpu::thread::Query;

std::string_view infix(OpCode code) {
  switch (code) {
    case OpCode::equal: return "==";
    case OpCode::not_equal: return "!=";
    case OpCode::less: return "<";
    case OpCode::less_equal: return "<=";
    case OpCode::bit_and: return "&";
    case OpCode::bit_or: return "|";
    case OpCode::bit_xor: return "^";
    case OpCode::add: return "+";
    case OpCode::subtract: return "-";
    case OpCode::multiply: return "*";
    case OpCode::divide: return "/";
    case OpCode::remainder: return "%";
    case OpCode::shift_left: return "<<";
    case OpCode::shift_right: return ">>";
    default: return "";
  }
}

std::string cast_expression(DType from, DType to, const std::string& x) {
  if (ir::is_narrow(from)) return text("widen({})", x);
  if (ir::is_narrow(to)) return text("narrow<{}>({})", to, x);
  if (to == DType::boolean) return text("{} != 0", x);
  if (ir::is_float(from) && ir::is_integer(to)) return text("to_integer<{}>({})", to, x);
  return text("{}({})", to, x);
}

DType bits_of(DType dtype) { return gpu::thread::unsigned_of(8 * size_of(dtype)); }

std::string bitcast_expression(DType from, DType to, const std::string& x) {
  if (from == to) return x;
  if (from == DType::f32) return bitcast_expression(DType::u32, to, text("__float_as_uint({})", x));
  if (from == DType::f64) return bitcast_expression(DType::i64, to, text("__double_as_longlong({})", x));
  if (to == DType::f32) return text("__uint_as_float(u32({}))", x);
  return to == DType::f64 ? text("__longlong_as_double(i64({}))", x) : text("{}({})", to, x);
}

}  // namespace

std::string literal(DType dtype, ir::Bits bits) {
  std::string digits = ir::describe_number(dtype, bits);
  if (dtype == DType::boolean) return digits;
  if (ir::is_narrow(dtype)) return text("{}({:#x})", dtype, bits);
  if (ir::is_integer(dtype)) {
    const i128 value = ir::integer_value(dtype, bits);
    const bool plain = value >= -INT32_MAX && value <= INT32_MAX;
    return plain ? text("{}({})", dtype, digits) : text("{}({:#x}ull)", dtype, bits);
  }
  const double value = ir::float_value(dtype, bits);
  const bool single = dtype == DType::f32;
  if (value != 0 && !(single ? std::isnormal(static_cast<float>(value)) : std::isnormal(value))) {
    return text("bitcast<{}>({:#x}{})", dtype, bits, single ? "u" : "ull");
  }
  const std::string number = single ? digits + "f" : digits;
  return std::signbit(value) ? "(" + number + ")" : number;
}

std::string Printer::query(const Op& op) const {
  const auto in_program = [&](const std::string& in_block, int count) {
    return program_.program_blocks > 1 ? text("(blockIdx.y * {} + {})", count / program_.program_blocks, in_block)
                                       : in_block;
  };
  switch (op.query) {
    case Query::thread: return in_program("threadIdx.x", program_.threads);
    case Query::warp: return in_program("warp", program_.threads / target_.warp_size);
    case Query::block: return "blockIdx.x";
    case Query::blocks: return "gridDim.x";
    case Query::multiprocessors: return "multiprocessors()";
    case Query::grid_extent: return text("grid.extent[{}]", op.index);
    case Query::grid_multiplier: return text("grid.reciprocal[{}].multiplier", op.index);
    case Query::grid_shift: return text("grid.reciprocal[{}].shift", op.index);
    case Query::first_program: return "grid.first";
    case Query::programs: return "grid.programs";
    case Query::data: return text("u64({}.data)", parameter_name(op.parameter));
    case Query::extent: return text("{}.extent[{}]", parameter_name(op.parameter), op.index);
    case Query::stride: return text("{}.stride[{}]", parameter_name(op.parameter), op.index);
    case Query::scalar: return parameter_name(op.parameter);
    default: return text("shared_address({})", program_.buffers[op.index].offset);
  }
}

void Printer::follow_parameters(const Op& op) {
  const auto count = [&](Origin origin) {
    return std::ranges::count(op.operands, origin, [&](Value value) { return origins_[value]; });
  };
  const bool shifts = op.code == Code::compute &&
                      contains(std::array{OpCode::cast, OpCode::bitcast, OpCode::add, OpCode::subtract}, op.arithmetic);
  if (op.code == Code::constant) origins_[op.result()] = Origin::constant;
  if ((op.code == Code::query && op.query >= Query::grid_extent && op.query <= Query::scalar) ||
      (shifts && count(Origin::parameter) == 1 && count(Origin::other) == 0))
    origins_[op.result()] = Origin::parameter;
}

/// Where ptxas 13 sees a choice between two parameters of 64 bits by the order of their low halves, it may keep only 16
/// bits of the result. NVRTC can make that of any minimum of two extents, so neither is shown such a comparison.
std::optional<std::string> Printer::ordering_of_parameters(const Op& op) const {
  const DType type = dtype(op.operands[0]);
  const auto is_parameter = [&](Value value) { return origins_[value] == Origin::parameter; };
  if (op.operands.size() != 2 || !ir::is_integer(type) || size_of(type) < 4 ||
      !std::ranges::all_of(op.operands, is_parameter))
    return {};
  const std::string a = operand(op, 0), b = operand(op, 1);
  switch (op.arithmetic) {
    case OpCode::less: return text("is_less<{}>({}, {})", type, a, b);
    case OpCode::less_equal: return text("!is_less<{}>({}, {})", type, b, a);
    case OpCode::minimum: return text("is_less<{2}>({0}, {1}) ? {0} : {1}", a, b, type);
    case OpCode::maximum: return text("is_less<{2}>({0}, {1}) ? {1} : {0}", a, b, type);
    default: return {};
  }
}

std::string Printer::computation(const Op& op) const {
  if (auto ordering = ordering_of_parameters(op)) return *std::move(ordering);
  const OpCode code = op.arithmetic;
  const DType from = dtype(op.operands.back()), to = dtype(op.result());
  const std::string_view name = ir::info(code).name;
  if (code == OpCode::select) return text("{} ? {} : {}", operand(op, 0), operand(op, 1), operand(op, 2));
  if (code == OpCode::cast) return cast_expression(from, to, operand(op, 0));
  if (code == OpCode::bitcast) return bitcast_expression(from, to, operand(op, 0));
  if (code == OpCode::bit_not) return text("{}{}", to == DType::boolean ? "!" : "~", operand(op, 0));
  if (op.is_approximate) return text("approximate_{}({})", name, list(op.operands));
  if (code == OpCode::minimum || code == OpCode::maximum) return text("{}({})", name, list(op.operands));
  if (!ir::is_float(from)) return integer_computation(op);
  if (code == OpCode::negate) return "-" + operand(op, 0);
  if (!infix(code).empty() && code != OpCode::remainder)
    return text("{} {} {}", operand(op, 0), infix(code), operand(op, 1));
  return text("{}{}({})",
              code == OpCode::abs         ? "fabs"
              : code == OpCode::remainder ? "fmod"
                                          : name,
              from == DType::f32 ? "f" : "", list(op.operands));
}

/// C++ leaves some results undefined, and the prelude has functions for those.
std::string Printer::integer_computation(const Op& op) const {
  const OpCode code = op.arithmetic;
  const DType type = dtype(op.operands[0]);
  const bool is_word = type == DType::u32 || type == DType::u64,
             wraps = code >= OpCode::add && code <= OpCode::multiply;
  const bool is_plain = ir::is_comparison(code) || (code >= OpCode::bit_and && code <= OpCode::bit_xor) ||
                        (wraps && is_word) || (op.is_exact && (code != OpCode::shift_left || is_word));
  if (is_plain && !infix(code).empty()) return text("{} {} {}", operand(op, 0), infix(code), operand(op, 1));
  if (wraps)
    return text("{0}({1}) {2} {0}({3})", size_of(type) == 8 ? "u64" : "u32", operand(op, 0), infix(code),
                operand(op, 1));
  return text("{}({})",
              code == OpCode::abs         ? "absolute"
              : code == OpCode::remainder ? "modulo"
                                          : ir::info(code).name,
              list(op.operands));
}

std::string Printer::packing(const Op& op) const {
  const DType to = dtype(op.result());
  const auto bits = [&](Value value) { return bitcast_expression(dtype(value), bits_of(dtype(value)), name(value)); };
  if (op.code == Code::permute_bytes || op.code == Code::and_or || op.code == Code::widen_pair)
    return text("{}({})", name_of(op.code), list(op.operands));
  if (op.code == Code::narrow_pair) return text("narrow_pair({}(), {})", op.dtype, list(op.operands));
  if (op.code == Code::compute_pair)
    return text("{}_pair({}(), {})", ir::info(op.arithmetic).name, op.dtype, list(op.operands));
  if (op.code == Code::extract) {
    const std::string word = bits(op.operands[0]);
    if (op.count == 16 && size_of(dtype(op.operands[0])) == 4) return text("{}(half_of<{}>({}))", to, op.index, word);
    if (to == DType::u8 && op.count == 8 && dtype(op.operands[0]) == DType::u32)
      return text("byte_of<{}>({})", op.index, word);
    return bitcast_expression(
        bits_of(to), to, text("{}({} >> {}{})", bits_of(to), word, op.index * op.count, op.count == 4 ? " & 15" : ""));
  }
  if (op.count == 16 && op.operands.size() == 2)
    return bitcast_expression(DType::u32, to, text("pack({}, {})", bits(op.operands[0]), bits(op.operands[1])));
  std::vector<std::string> fields;
  for (const Value field : op.operands)
    fields.push_back(text("{}({}{}) << {}", size_of(to) == 8 ? "u64" : "u32", bits(field), op.count == 4 ? " & 15" : "",
                          count_of(fields) * op.count));
  return bitcast_expression(bits_of(to), to, text("{}({})", bits_of(to), join(fields, " | ")));
}

/// The user's text stands only in a string literal.
void Printer::print_inline_ptx(const Op& op) {
  const auto held_as = [&](Value value) {
    const DType type = dtype(value);
    if (type == DType::f32 || type == DType::f64) return std::pair(type == DType::f32 ? 'f' : 'd', type);
    return std::pair(size_of(type) == 2 ? 'h' : size_of(type) == 4 ? 'r' : 'l', bits_of(type));
  };
  const std::string inputs = join(std::span(op.operands).first(op.operands.size() - 1), ", ", [&](Value value) {
    return text("\"{}\"({})", held_as(value).first,
                bitcast_expression(dtype(value), held_as(value).second, name(value)));
  });
  const auto [constraint, type] = held_as(op.result());
  const std::string raw = text("v{}", next_name_++);
  out.line("{0} {1}; asm({2} : \"={3}\"({1}) : {4});", type, raw, quote(op.text), constraint, inputs);
  define(op.result(), bitcast_expression(type, dtype(op.result()), raw));
}

}  // namespace tegula::detail::cuda
