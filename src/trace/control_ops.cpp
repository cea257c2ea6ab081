// Traces loops and branches.
#include "trace/builder.hpp"

namespace tegula::detail::trace {

std::uint64_t open_loop(const Operand& begin, const Operand& end, const Operand& step, SourceLocation where) {
  const Builder build("range", where);
  std::vector<Value> bounds;
  for (const Operand* bound : {&begin, &end, &step}) bounds.push_back(build.read(*bound, DType::i64));
  build.check(build.apply(OpCode::not_equal, {bounds.back(), build.index(0)}), "range: the step is 0");
  return build.tracer().open_loop(std::move(bounds), where);
}

Variable loop_index(std::uint64_t scope) { return Tracer::current({}).loop_index(scope); }

bool finish_pass(std::uint64_t scope) { return Tracer::current({}).finish_pass(scope); }

std::uint64_t open_branch(Variable condition, SourceLocation where) {
  const Builder build("when", where);
  return build.tracer().open_branch(build.read(condition), where);
}

void open_else(std::uint64_t scope) { Tracer::current({}).open_else(scope); }

void close_branch(std::uint64_t scope) { Tracer::current({}).close_branch(scope); }

void leave(std::uint64_t scope) noexcept {
  if (Tracer* tracer = Tracer::active()) tracer->leave(scope);
}

}  // namespace tegula::detail::trace
