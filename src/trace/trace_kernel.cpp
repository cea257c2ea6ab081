#include "trace/trace_kernel.hpp"

#include "ir/verifier.hpp"
#include "trace/tracer.hpp"

namespace tegula::detail::trace {

ir::Function trace_kernel(const ir::Function& signature, const KernelBody& body, LoopPasses passes) {
  std::vector<u64> numbers;
  for (const ir::Parameter& parameter : signature.parameters) numbers.push_back(parameter.bits);
  Tracer tracer(signature, passes);
  // C++ leaves the order of a call's arguments open, so Scalars are recorded here, in the parameters' order.
  for (int index = 0; index < count_of(numbers); ++index) {
    const ir::Parameter& parameter = signature.parameters[index];
    if (parameter.kind != ParameterKind::scalar) continue;
    ir::Op op = make_op(OpCode::argument, {}, signature.where);
    op.parameter = index;
    numbers[index] = tracer.declare(tracer.append(op, {parameter.dtype, {}}), signature.where).index;
  }
  body.call(body.function, numbers);
  ir::Function function = tracer.finish();
  ir::verify(function);
  return function;
}

Parameter parameter(int index) { return Tracer::current({}).handle(index); }

Variable scalar_argument(std::uint64_t number) { return {parameter(0).trace, static_cast<std::uint32_t>(number)}; }

}  // namespace tegula::detail::trace
