#include "trace/trace_kernel.hpp"

#include "ir/verifier.hpp"
#include "trace/tracer.hpp"

namespace tegula::detail::trace {

namespace {

ir::Function run_body(const ir::Function& signature, const KernelBody& body, Listener& listener, Tracer::Mode mode,
                      bool is_for_gradients) {
  std::vector<u64> numbers;
  for (const ir::Parameter& parameter : signature.parameters) numbers.push_back(parameter.bits);
  Tracer tracer(signature, listener, mode, is_for_gradients);
  // C++ leaves the order of a call's arguments open, so Scalars are recorded here, in the parameters' order.
  for (int index = 0; index < count_of(numbers); ++index) {
    const ir::Parameter& parameter = signature.parameters[index];
    if (parameter.kind != ParameterKind::scalar) continue;
    ir::Op op = make_op(OpCode::argument, {}, signature.where);
    op.parameter = index;
    numbers[index] = tracer.declare(tracer.append(op, {parameter.dtype, {}}), signature.where).index;
  }
  body.call(body.function, numbers);
  return tracer.finish();
}

}  // namespace

Trace trace_kernel(const ir::Function& signature, const KernelBody& body, bool is_for_gradients) {
  TranscriptWriter writer;
  writer.transcript.kernel = signature.name;
  writer.transcript.is_for_gradients = is_for_gradients;
  ir::Function function = run_body(signature, body, writer, Tracer::Mode::record, is_for_gradients);
  ir::verify(function);
  for (const Route& route : routes_through(writer.transcript)) retrace(signature, body, writer.transcript, route);
  return {std::move(function), std::move(writer.transcript)};
}

void retrace(const ir::Function& signature, const KernelBody& body, const Transcript& transcript, const Route& route) {
  TranscriptChecker checker(transcript, route);
  run_body(signature, body, checker, Tracer::Mode::compare, transcript.is_for_gradients);
}

void watch(const void* address, std::size_t size) {
  if (Tracer* tracer = Tracer::active()) tracer->listener().watch(address, size);
}

Parameter parameter(int index) { return Tracer::current({}).handle(index); }

Variable scalar_argument(std::uint64_t number) { return {parameter(0).trace, static_cast<std::uint32_t>(number)}; }

}  // namespace tegula::detail::trace
