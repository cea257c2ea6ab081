// Traces loops, branches, and the statements that check or print.
#include "ir/op_table.hpp"
#include "support/text.hpp"
#include "trace/builder.hpp"

namespace tegula::detail::trace {

Variable grid_query(OpCode program_id_or_grid_extent, int axis, SourceLocation where) {
  const Builder build(ir::info(program_id_or_grid_extent).name, where);
  if (axis < 0 || axis >= max_rank) build.refuse(text("a grid's axes are 0 to {}, not {}", max_rank - 1, axis));
  ir::Op query = build.op(program_id_or_grid_extent);
  query.axis = axis;
  return build.declare(build.tracer().append(std::move(query), {DType::i64, {}}));
}

void assert_that(Variable condition, std::string_view message, SourceLocation where) {
  const Builder build("assert_that", where);
  const Value holds = build.read(reduce_all(OpCode::minimum, condition, where));
  build.check(holds, text("assertion failed: {}", message), ir::CheckKind::assertion);
}

void require(Variable condition, std::string_view message, SourceLocation where) {
  const Builder build("require", where);
  if (!build.tracer().is_at_top_level())
    build.refuse("it cannot stand inside a loop or branch, or after a return_if; use tg::assert_that there");
  build.check(build.read(condition), text("precondition failed: {}", message), ir::CheckKind::precondition);
}

void assume(Variable condition, SourceLocation where) {
  const Builder build("assume", where);
  build.tracer().append(build.op(OpCode::assume, {build.read(condition)}));
}

void print(std::string_view label, Variable value, SourceLocation where) {
  const Builder build("print", where);
  ir::Op op = build.op(OpCode::print, {build.read(value)});
  op.text = label.substr(0, label.find('\0'));
  build.tracer().append(std::move(op));
}

std::uint64_t open_loop(const Operand& begin, const Operand& end, const Operand& step, SourceLocation where) {
  const Builder build("range", where);
  std::vector<Value> bounds;
  for (const Operand* bound : {&begin, &end, &step}) bounds.push_back(build.read(*bound, DType::i64));
  build.check(build.apply(OpCode::not_equal, {bounds.back(), build.index(0)}), "range: the step is 0",
              ir::CheckKind::assertion);
  return build.tracer().open_loop(std::move(bounds), std::nullopt, where);
}

std::uint64_t open_while(Variable condition, SourceLocation where) {
  const Builder build("while_loop", where);
  return build.tracer().open_loop({build.index(0), build.index(INT64_MAX), build.index(1)}, condition, where);
}

Variable loop_index(std::uint64_t scope) { return Tracer::current({}).loop_index(scope); }

bool next_pass(std::uint64_t scope) { return Tracer::current({}).next_pass(scope); }

void end_body(std::uint64_t scope) { Tracer::current({}).end_body(scope); }

void jump_if(Jump jump, const Operand& condition, SourceLocation where) {
  const Builder build("a jump's condition", where);
  build.tracer().jump_if(jump, build.read(condition, DType::boolean), where);
}

std::uint64_t open_branch(Variable condition, SourceLocation where) {
  const Builder build("when", where);
  return build.tracer().open_branch(build.read(condition), where);
}

bool next_arm(std::uint64_t scope) { return Tracer::current({}).next_arm(scope); }

void close_branch(std::uint64_t scope) { Tracer::current({}).close_branch(scope); }

void leave(std::uint64_t scope) noexcept {
  if (Tracer* tracer = Tracer::active()) tracer->leave(scope);
}

}  // namespace tegula::detail::trace
