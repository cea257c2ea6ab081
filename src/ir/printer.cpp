#include "ir/printer.hpp"

#include "ir/op_table.hpp"
#include "support/text.hpp"

namespace tegula::detail::ir {
namespace {

std::string describe_kind(const Parameter& parameter) {
  switch (parameter.kind) {
    case ParameterKind::in: return text("In<{}, {}>", parameter.dtype, parameter.rank);
    case ParameterKind::out: return text("Out<{}, {}>", parameter.dtype, parameter.rank);
    case ParameterKind::atomic: return text("Atomic<{}, {}>", parameter.dtype, parameter.rank);
    case ParameterKind::scalar: return text("Scalar<{}>", parameter.dtype);
    default: return text("Const<{}>", parameter.dtype);
  }
}

class Printer {
 public:
  Printer(const Function& function, const Annotator& annotate)
      : function_(function), annotate_(annotate), numbers_(function.types.size(), -1) {}

  std::string print() {
    output_ = text("kernel {} {{\n", quote(function_.name));
    for (int index = 0; index < count_of(function_.parameters); ++index) {
      const Parameter& parameter = function_.parameters[index];
      output_ += text("  @{}: {}", index + 1, describe_kind(parameter));
      if (parameter.kind == ParameterKind::out) output_ += text(" in pieces of {}", parameter.piece);
      if (parameter.ragged_axis >= 0) output_ += text(", ragged along axis {}", parameter.ragged_axis);
      if (parameter.kind == ParameterKind::constant)
        output_ += " = " + describe_number(parameter.dtype, parameter.bits);
      output_ += '\n';
    }
    for (const SameExtents& pair : function_.same_extents) {
      output_ += text("  requires extents(@{}) == extents(@{})\n", pair.input + 1, pair.output + 1);
    }
    print(function_.body, "  ");
    return output_ + "}\n";
  }

 private:
  /// Values are numbered as they appear, so that the text does not depend on what was made and dropped.
  std::string name(Value value) {
    if (numbers_[value] < 0) numbers_[value] = next_number_++;
    return text("%{}", numbers_[value]);
  }
  std::string names(const std::vector<Value>& values) {
    return join(values, ", ", [&](Value value) { return name(value); });
  }
  std::string declarations(const std::vector<Value>& values) {
    return join(values, ", ", [&](Value value) {
      return name(value) + ": " + describe(function_.type(value)) + (annotate_ ? annotate_(value) : "");
    });
  }

  void print(const Region& region, const std::string& indent) {
    for (const Op& op : region.ops) print(op, indent);
    if (!region.yields.empty()) output_ += text("{}yield {}\n", indent, names(region.yields));
  }

  void print(const Op& op, const std::string& indent) {
    std::string line = op.results.empty() ? indent : indent + declarations(op.results) + " = ";
    line += op.code == OpCode::extended ? op.extension->describe() : info(op.code).name;
    if (!op.operands.empty()) line += " " + names(op.operands);
    line += describe_attributes(op);
    if (op.code == OpCode::constant || op.bits != 0) {
      line += (op.code == OpCode::constant ? " " : " padding ") +
              describe_number(function_.type(op.result()).dtype, op.bits);
    }
    if (op.check >= 0) {
      constexpr std::array places{"", " (proved)", " (hoisted)", " (at launch)", " (in kernel)"};
      const Check& check = function_.checks[op.check];
      if (!check.is_index()) line += " " + quote(check.subject);
      line += places.at(static_cast<std::size_t>(check.place));
    }
    output_ += text("{:<79} // {}\n", line, detail::describe(op.where));
    for (const Region& inner : op.regions) {
      output_ += indent + (inner.arguments.empty() ? "{\n" : "{ (" + declarations(inner.arguments) + ")\n");
      print(inner, indent + "  ");
      output_ += indent + "}\n";
    }
  }

  const Function& function_;
  const Annotator& annotate_;
  std::vector<int> numbers_;
  int next_number_ = 0;
  std::string output_;
};

}  // namespace

std::string describe(const Type& type) {
  return type.is_scalar() ? text("{}", type.dtype) : text("{}{}", type.dtype, type.shape);
}

std::string_view describe(unsafe::Order order) {
  constexpr std::array names{"weak", "relaxed", "acquire", "release", "acq_rel"};
  return names.at(static_cast<std::size_t>(order));
}

std::string describe_parameter(const Parameter& parameter, int index) {
  return text("argument {} ({})", index + 1, describe_kind(parameter));
}

std::string describe_attributes(const Op& op) {
  std::string attributes;
  if (op.parameter >= 0) attributes += text(" @{}", op.parameter + 1);
  if (op.piece_of >= 0) attributes += text(" in piece of @{}", op.piece_of + 1);
  if ((op.code == OpCode::reduce || op.code == OpCode::scan) && op.regions.empty())
    attributes += text(" {}", info(op.combiner).name);
  if (op.axis >= 0) attributes += text(" axis {}", op.axis);
  if (op.tile_extent > 0) attributes += text(" by {}", op.tile_extent);
  if (op.code == OpCode::permute) attributes += text(" order {}", op.order);
  if (op.addressing != Addressing::tile)
    attributes += op.addressing == Addressing::element ? " by element" : " unchecked";
  if (op.code == OpCode::atomic) attributes += text(" {}", describe(op.atomic));
  if (op.memory_order != unsafe::Order::weak) {
    constexpr std::array scopes{"program", "device", "system"};
    attributes += text(" {} in {}", describe(op.memory_order), scopes.at(static_cast<std::size_t>(op.scope)));
  }
  if (op.is_approximate) attributes += " approximate";
  if (op.extension && op.code != OpCode::extended) attributes += " " + op.extension->describe();
  if (op.is_while) attributes += " while";
  if (!op.text.empty()) attributes += " " + quote(op.text);
  return attributes;
}

std::string print(const Function& function, const Annotator& annotate) { return Printer(function, annotate).print(); }

}  // namespace tegula::detail::ir
