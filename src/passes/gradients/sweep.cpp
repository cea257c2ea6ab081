#include "passes/gradients/sweep.hpp"

#include "support/text.hpp"

namespace tegula::detail::passes::gradients {

int Sweep::add_parameter(const ir::Parameter& parameter, const Argument& argument, const Source& source) {
  function.parameters.push_back(parameter);
  arguments.push_back(argument);
  sources.push_back(source);
  return count_of(sources) - 1;
}

Value Sweep::size(Writer& write, i64 number) {
  const auto is_same = [&](const Source& old) { return old.kind == Source::Kind::number && old.index == number; };
  auto parameter = static_cast<int>(std::ranges::find_if(sources, is_same) - sources.begin());
  if (parameter == count_of(sources)) {
    if (parameter >= ir::max_parameters) return write.index(number);
    add_parameter({ParameterKind::scalar, DType::i64, 0, {}}, {{}, {}, Literal(number)},
                  {Source::Kind::number, number});
    known_scalars |= 1U << parameter;
  }
  return write.query(OpCode::argument, parameter, -1);
}

Value Sweep::position(Writer& write, int axis) const {
  return grid[axis] > 1 ? write.query(OpCode::program_id, -1, axis) : write.index(0);
}

Source Derivation::add_temporary(const ir::Type& type) {
  plan.temporaries.push_back(type);
  return {Source::Kind::temporary, count_of(plan.temporaries) - 1};
}

void Derivation::remark(SourceLocation where, const std::string& message) {
  const std::string line = text("{}: {}", describe(where), message);
  if (!contains(plan.remarks, line)) plan.remarks.push_back(line);
}

void refuse(const ir::Function& function, SourceLocation where, const std::string& reason) {
  fail_at(where, "cannot differentiate {}: {}", quote(function.name), reason);
}

}  // namespace tegula::detail::passes::gradients
