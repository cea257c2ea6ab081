// Run-time checks, assumptions and printing.
#include "backends/cuda/codegen/emitter.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

void emit_lane_check(Emitter& emitter, const Op& op) {
  const Layout& layout = emitter.layouts.of(op.result());
  const Type& type = emitter.type(op.result());
  const Fragment mask = emitter.get(op.operands[2], layout);
  if (!emitter.facts.checks[op.check]) return emitter.bind(op.result(), mask);
  const Fragment indices = emitter.get(op.operands[0], layout);
  const std::string name = emitter.fresh_name("lanes");
  const std::string i = type.is_scalar() ? "0" : "i";
  std::vector<std::string> is_on = layout.within_conditions(type.shape, i);
  is_on.push_back(mask.at(i));
  emitter.out.line("LaneCheck {} = {{{}}};", name, emitter.scalar(op.operands[1]));
  emitter.bind(op.result(),
               emitter.define(op.result(), layout, text("{}.admit({}, {})", name, indices.at(i), all_of(is_on))));
  if (emitter.role == Role::consumer)
    emitter.out.line("if ({0}.failed) checks.fail_in_lane({1}, {0}.bad_index, {0}.count);", name, op.check);
}

void emit_print(Emitter& emitter, const Op& op) {
  const Fragment tile = emitter.get(op.operands[0]);
  const auto& [dtype, shape] = emitter.type(op.operands[0]);
  const auto repeated = [](int count, const std::string& item) { return join(std::vector(count, item), ", "); };
  std::vector<std::string> values;
  for (int axis = 0; axis < emitter.facts.grid_rank; ++axis) values.push_back(text("position.on[{}]", axis));
  values.push_back(quote(op.text));
  for (int axis = 0; axis < shape.rank(); ++axis) values.push_back(text("int({})", tile.layout.position(axis, "i")));
  const std::string element = is_narrow(dtype) ? text("widen({})", tile.at("i")) : tile.at("i");
  values.push_back(text("{}({})", is_float(dtype) ? "f64" : is_signed(dtype) ? "i64" : "u64", element));
  const std::string pattern = text("({}) %s{} = {}\n", repeated(emitter.facts.grid_rank, "%lld"),
                                   shape.rank() > 0 ? text("[{}]", repeated(shape.rank(), "%d")) : "",
                                   is_float(dtype)    ? text("%.{}g", printed_digits(dtype))
                                   : is_signed(dtype) ? "%lld"
                                                      : "%llu");
  emitter.for_each(tile.layout, text("printf({}, {})", quote(pattern), join(values, ", ")),
                   sole_copy(tile.layout, shape));
}

}  // namespace

// A producer or a scout reports nothing, since the consumers make the same checks.
void emit_check(Emitter& emitter, const Op& op) {
  if (op.code == OpCode::check_lanes) return emit_lane_check(emitter, op);
  const bool remains = emitter.facts.checks[op.check];
  const std::string subject = emitter.scalar(op.operands[0]);
  if (op.code == OpCode::check) {
    if (remains) emitter.out.line("if (!{}) checks.fail({});", subject, op.check);
    return;
  }
  if (!remains) return emitter.bind(op.result(), emitter.get(op.operands[0]));
  const std::string count = emitter.scalar(op.operands[1]);
  const std::string index = emitter.role != Role::consumer
                                ? text("confine({}, {})", subject, count)
                                : text("checks.check_index({}, {}, {})", op.check, subject, count);
  emitter.bind(op.result(), emitter.define(op.result(), emitter.layouts.of(op.result()), index));
}

std::string failure_condition(Emitter& emitter) {
  if (!emitter.facts.can_fail()) return "";
  for (int index = 0; index < count_of(emitter.facts.checks); ++index) {
    // Only the thread that holds a bad lane knows of it.
    if (emitter.facts.checks[index] && emitter.function.checks[index].kind == CheckKind::element_index) {
      ++emitter.needs.barriers;
      return text("in_any_thread<{}>(checks.failed)", emitter.plan.threads);
    }
  }
  return "checks.failed";
}

void emit_statement(Emitter& emitter, const Op& op) {
  if (op.code == OpCode::print) return emit_print(emitter, op);
  emitter.out.line("__builtin_assume({});", emitter.scalar(op.operands[0]));
}

}  // namespace tegula::detail::cuda
