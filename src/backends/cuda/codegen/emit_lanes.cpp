// Gathers, scatters and atomics: accesses in which each lane has an address of its own.
#include "backends/cuda/codegen/emitter.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

/// Writes the function that makes one lane's access with its order and scope.
class Instruction {
 public:
  Instruction(const Op& op, DType dtype) : op_(op), dtype_(dtype), bits_(8 * size_of(dtype)) {
    constexpr std::array scopes{"cta", "gpu", "sys"};
    semantics_ = text("{}.{}", describe(op.memory_order), scopes.at(static_cast<std::size_t>(op.scope)));
  }

  std::string name() const {
    const std::string_view kind = op_.code == OpCode::atomic ? describe(op_.atomic) : "";
    return identifier(text("{}_{}_{}_{}", info(op_.code).name, kind, dtype_, semantics_));
  }

  /// Every thread calls it. Where it is not `inside`, it touches nothing and returns `padding`.
  std::string definition() const {
    return text(
        "DEVICE {0} {1}(bool inside, {0} padding, const {0}* at, {0} value = {{}}, {0} expected = {{}}) {{\n"
        "  {2} old = to_word(padding), operand = to_word(value), guess = to_word(expected);\n{3}"
        "  return from_word<{0}>(old);\n}}\n",
        dtype_, name(),
        bits_ <= 16   ? "u16"
        : bits_ == 32 ? "u32"
                      : "u64",
        body());
  }

 private:
  std::string assembly(const std::string& instruction) const {
    return text(
        "asm volatile(IF_INSIDE(\"%4\", \"{0}\") : \"+{1}\"(old) : \"l\"(at), \"{1}\"(operand), \"{1}\"(guess), "
        "\"r\"(u32(inside)) : \"memory\");\n",
        instruction,
        bits_ <= 16   ? 'h'
        : bits_ == 32 ? 'r'
                      : 'l');
  }

  /// The operation and type of an `atom` that does the whole job, or nothing.
  std::string native() const {
    const bool is_wide_integer = is_integer(dtype_) && bits_ >= 32;
    switch (op_.atomic) {
      case AtomicKind::add:
        if (dtype_ == DType::f32 || dtype_ == DType::f64) return text("add.{}", dtype_);
        return is_wide_integer ? text("add.u{}", bits_) : "";
      case AtomicKind::min:
      case AtomicKind::max:
        return is_wide_integer
                   ? text("{}.{}{}", describe(op_.atomic).substr(0, 3), is_signed(dtype_) ? 's' : 'u', bits_)
                   : "";
      case AtomicKind::exchange: return bits_ >= 32 ? text("exch.b{}", bits_) : "";
      default:
        return is_wide_integer ? text("{}.b{}", describe(op_.atomic).substr(std::string_view("bit_").size()), bits_)
                               : "";
    }
  }

  std::string body() const {
    if (op_.code == OpCode::gather) return "  " + assembly(text("ld.{}.global.u{} %0, [%1]", semantics_, bits_));
    if (op_.code == OpCode::scatter) return "  " + assembly(text("st.{}.global.u{} [%1], %2", semantics_, bits_));
    const std::string swap = assembly(text("atom.{}.global.cas.b{} %0, [%1], %3, %2", semantics_, bits_));
    if (op_.atomic == AtomicKind::compare_exchange) return "  " + swap;
    if (!native().empty()) return "  " + assembly(text("atom.{}.global.{} %0, [%1], %2", semantics_, native()));
    std::string updated = "value";
    if (const auto combiner = combiner_of(op_.atomic)) {
      const std::string before = text("from_word<{}>(guess)", dtype_);
      updated = is_narrow(dtype_)
                    ? text("narrow<{}>({})", dtype_,
                           binary_expression(*combiner, DType::f32, text("widen({})", before), "widen(value)"))
                    : binary_expression(*combiner, dtype_, before, "value");
    }
    // The warp stays in the loop together. On Hopper, lanes that left it early ran on past the others, into shuffles
    // and barriers that ptxas 13.0 had compiled for a whole warp, and hung.
    return text(
        "  do {{\n    guess = old, operand = to_word({}({}));\n    {}    inside = inside && old != guess;\n"
        "  }} while (__any_sync(~0u, inside));\n",
        dtype_, updated, swap);
  }

  const Op& op_;
  DType dtype_;
  int bits_;
  std::string semantics_;
};

}  // namespace

void emit_lane_access(Emitter& emitter, const Op& op) {
  const LaneOperands lanes = lane_operands(emitter.function, op);
  const Layout& layout = emitter.layouts.of_operands(op);
  const auto& [dtype, shape] = emitter.type(op.results.empty() ? lanes.values[0] : op.result());
  const auto element = [&](Value value) { return emitter.get(value, layout).at("i"); };

  // Copies of a lane could see different values if each made an atomic access of its own.
  const bool is_ordered = op.memory_order != unsafe::Order::weak;
  std::vector<std::string> conditions =
      is_ordered || writes_memory(op.code) ? sole_copy(layout, shape) : layout.within_conditions(shape, "i");
  conditions.push_back(element(lanes.mask));
  std::vector<std::string> terms{op.parameter >= 0
                                     ? parameter_name(op.parameter) + ".data"
                                     : text("reinterpret_cast<{}*>({})", dtype, element(lanes.indices[0]))};
  for (int axis = 0; op.parameter >= 0 && axis < count_of(lanes.indices); ++axis) {
    const std::string tensor = parameter_name(op.parameter);
    const std::string position =
        sum_of({piece_start(emitter, op, axis), text("u64({})", element(lanes.indices[axis]))});
    const bool is_unit = axis == emitter.facts.tensors[op.parameter].unit_axis;
    terms.push_back(grouped(product_of(position, is_unit ? "1" : text("{}.stride[{}]", tensor, axis))));
  }
  const std::string address = sum_of(terms);
  std::vector<std::string> arguments{address};
  for (const Value value : lanes.values) arguments.push_back(element(value));
  order_after_earlier_accesses(emitter, op);

  Fragment result;
  if (!op.results.empty()) result = emitter.declare(op.result(), layout);
  const std::string padding = literal(dtype, op.bits);
  if (is_ordered) {
    const Instruction instruction(op, dtype);
    emitter.needs.helpers[instruction.name()] = instruction.definition();
    const std::string call =
        text("{}({}, {}, {})", instruction.name(), all_of(conditions), padding, join(arguments, ", "));
    if (op.results.empty()) return emitter.for_each(layout, call);
    emitter.for_each(layout, text("{} = {}", result.at("i"), call));
    if (layout.has_copies() && !emitter.uses.users(op.result()).empty())
      result = emit_conversion(emitter, op.result(), result, layout);
  } else if (op.code == OpCode::gather) {
    emitter.for_each(layout, text("load<1>(&{}, {}, {}, {})", result.at("i"), address, all_of(conditions), padding));
  } else {
    return emitter.for_each(layout, text("store_one({}, {}, {})", address, arguments[1], all_of(conditions)));
  }
  emitter.bind(op.result(), result);
}

}  // namespace tegula::detail::cuda
