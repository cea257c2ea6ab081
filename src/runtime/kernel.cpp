#include "runtime/kernel.hpp"

#include <sstream>

#include "ir/printer.hpp"
#include "passes/liveness.hpp"
#include "support/text.hpp"
#include "trace/trace_kernel.hpp"

namespace tegula::detail {
namespace {

std::uint32_t scalars_in_checks(const ir::Function& function) {
  const auto is_root = [&](const ir::Op& op) {
    return (op.check >= 0 && !function.checks[op.check].is_settled()) || op.code == OpCode::assume;
  };
  std::uint32_t scalars = 0;
  for (const ir::Op* op : passes::backward_slice(function, is_root).ops) {
    if (op->code == OpCode::argument) scalars |= 1U << op->parameter;
  }
  return scalars;
}

}  // namespace

std::shared_ptr<KernelState> define_kernel(std::string name, std::vector<ParameterType> parameters, KernelBody body,
                                           SourceLocation where) {
  // Kernels are often globals, where an exception would end the process, so mistakes wait for the first launch.
  ir::Function signature;
  signature.name = std::move(name);
  signature.where = where;
  for (const ParameterType& type : parameters) signature.parameters.push_back({type.kind, type.dtype, type.rank, {}});
  return std::make_shared<KernelState>(std::move(signature), body);
}

TracedKernel::TracedKernel(ir::Function signature, KernelBody body, passes::Pipeline pipeline)
    : signature_(std::move(signature)),
      body_(body),
      as_traced_(trace::trace_kernel(signature_, body_, trace::LoopPasses::once)),
      first_unsafe_(ir::first_unsafe(as_traced_)),
      function_(pipeline(as_traced_)),
      launch_checks_(function_),
      checked_scalars_(scalars_in_checks(function_)) {}

void TracedKernel::audit() const {
  std::istringstream before(ir::print(as_traced_));
  std::istringstream after(ir::print(trace::trace_kernel(signature_, body_, trace::LoopPasses::twice)));
  std::string old_line;
  std::string new_line;
  while (std::getline(before, old_line) && std::getline(after, new_line)) {
    if (old_line == new_line) continue;
    fail_at(signature_.where,
            "kernel {} gives different code when traced again. Its C++ runs once, not once a trip or a launch, so it "
            "must not change a host variable inside tg::range or read a global that changes; keep such a value in a "
            "tg::Scalar, or pass it as an argument.\n  first: {}\n  again: {}",
            quote(signature_.name), old_line, new_line);
  }
}

const TracedKernel& KernelState::traced(std::span<const Argument> arguments, std::span<const ir::Bits> numbers) {
  std::string key;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (signature_.parameters[index].kind == ParameterKind::constant) append_bytes(key, numbers[index]);
    for (const i64 extent : arguments[index].piece) append_bytes(key, extent);
  }
  return *traces_.get(key, [&] {
    ir::Function signature = signature_;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      ir::Parameter& parameter = signature.parameters[index];
      parameter.piece = arguments[index].piece;
      if (parameter.kind == ParameterKind::constant) parameter.bits = numbers[index];
    }
    return std::make_unique<const TracedKernel>(std::move(signature), body_, pipeline_);
  });
}

}  // namespace tegula::detail
