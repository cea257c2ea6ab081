#include "runtime/launch/kernel.hpp"

#include "passes/liveness.hpp"
#include "support/float_environment.hpp"

namespace tegula::detail {
namespace {

std::uint32_t scalars_in_checks(const ir::Function& function) {
  const auto is_root = [&](const ir::Op& op) {
    return (op.check >= 0 && !function.checks[op.check].is_settled()) || op.code == OpCode::assume;
  };
  return passes::scalars_in(passes::backward_slice(function, is_root));
}

trace::Trace finished_trace(const ir::Function& signature, KernelBody body) {
  trace::Trace trace = body.call != nullptr ? trace::trace_kernel(signature, body) : trace::Trace{signature, {}};
  passes::finish_trace(trace.function);
  return trace;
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

TracedKernel::Source::Source(const ir::Function& declared, KernelBody kernel_body, passes::Pipeline pipeline)
    : signature(declared),
      body(kernel_body),
      trace(finished_trace(signature, body)),
      watch(trace.transcript),
      first_unsafe(ir::first_unsafe(trace.function)),
      padding(pipeline.before_masks(trace.function)) {}

TracedKernel::TracedKernel(const std::shared_ptr<Source>& source, ir::Function function)
    : source_(source),
      function_(std::move(function)),
      launch_checks_(function_),
      checked_scalars_(scalars_in_checks(function_)) {
  source->variants.push_back(this);
}

TracedKernel::TracedKernel(const std::shared_ptr<Source>& source, passes::Pipeline pipeline)
    : TracedKernel(source, pipeline.after_masks(source->padding.unmasked())) {
  if (const auto& masked = source->padding.masked())
    masked_.reset(new TracedKernel(source, pipeline.after_masks(*masked)));
}

TracedKernel::TracedKernel(const ir::Function& signature, KernelBody body, passes::Pipeline pipeline)
    : TracedKernel(std::make_shared<Source>(signature, body, pipeline), pipeline) {}

TracedKernel::Choice TracedKernel::variant_for(const passes::LaunchSizes& sizes) const {
  const auto [is_needed, scalars] = source_->padding.need_of(sizes);
  const TracedKernel* chosen = is_needed ? masked_.get() : this;
  return {chosen, scalars | chosen->checked_scalars_};
}

void TracedKernel::retrace() const {
  if (source_->body.call == nullptr) return;
  const DefaultFloatEnvironment arithmetic;  // as the first trace had
  trace::retrace(source_->signature, source_->body, source_->trace.transcript);
}

const std::shared_ptr<KernelState>& KernelState::with_ragged(std::uint32_t outputs, int axis, DType offsets) {
  std::string key{static_cast<char>(axis), static_cast<char>(offsets)};
  append_bytes(key, outputs);
  return ragged_.get(key, [&] {
    ir::Function signature = signature_;
    for (int index = 0; index < ir::max_parameters; ++index) {
      if ((outputs >> index & 1) != 0) signature.parameters[index].ragged_axis = axis;
    }
    signature.parameters.push_back({ParameterKind::in, offsets, 1, {}});
    signature.parameters.push_back({ParameterKind::in, DType::i64, 2, {}});
    return std::make_shared<KernelState>(std::move(signature), body_, pipeline_);
  });
}

const std::shared_ptr<KernelState>& KernelState::own_copy_of(const KernelState& helper) {
  std::string key;
  append_bytes(key, reinterpret_cast<std::uintptr_t>(&helper));
  return helpers_.get(key, [&] {
    // Nothing else differs, so that all copies share their compiled code.
    ir::Function signature = helper.signature_;
    signature.prepares = {signature_.name, signature_.where};
    return std::make_shared<KernelState>(std::move(signature), helper.body_, helper.pipeline_);
  });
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
    return std::make_unique<const TracedKernel>(signature, body_, pipeline_);
  });
}

}  // namespace tegula::detail
