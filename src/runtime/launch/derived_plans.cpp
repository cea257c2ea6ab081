#include "runtime/launch/derived_plans.hpp"

#include "ir/printer.hpp"

namespace tegula::detail {
namespace {

using passes::gradients::Plan;
using passes::gradients::Request;

/// One trace of a kernel with its rules, and all that has been derived from it.
class Derivatives {
 public:
  explicit Derivatives(const TracedKernel& kernel)
      : kernel_(kernel),
        trace_(trace::trace_kernel(kernel.signature(), kernel.body(), true)),
        watch_(trace_.transcript),
        forward_(trace_.function) {}

  std::uint32_t steering_scalars() const { return forward_.steering_scalars(); }

  std::shared_ptr<const DerivedPlan> plan_for(const Request& request) {
    const DefaultFloatEnvironment arithmetic;
    // A rule may read a global too.
    if (watch_.is_retrace_due())
      watch_.run([&] { trace::retrace(kernel_.signature(), kernel_.body(), trace_.transcript); });
    const std::string key = key_of(request);
    std::unique_lock lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    lock.unlock();
    const auto derived = std::make_shared<DerivedPlan>(DerivedPlan{forward_.derive(request), {}});
    for (const Plan::Step& step : derived->plan.steps) {
      derived->kernels.push_back(kernels_.get(
          ir::print(step.function), [&] { return std::make_shared<KernelState>(step.function, KernelBody()); }));
    }
    lock.lock();
    if (plans_.size() >= PlanCache::max_plans) plans_.clear();
    return plans_[key] = derived;
  }

 private:
  static std::string key_of(const Request& request) {
    std::string key;
    append_bytes(key, request.multiprocessors), append_bytes(key, request.sizes.known_scalars);
    for (const i64 extent : request.sizes.grid) append_bytes(key, extent);
    for (int index = 0; index < count_of(request.given); ++index) {
      const Argument& argument = request.sizes.arguments[index];
      for (const i64 extent : argument.tensor.shape) append_bytes(key, extent);
      if ((request.sizes.known_scalars >> index & 1) != 0) append_bytes(key, argument.number.bits);
      key += static_cast<char>(request.given[index].value_or(DType::boolean));
    }
    for (const auto& [parameters, dtype] : request.wanted) append_bytes(key, parameters), append_bytes(key, dtype);
    return key;
  }

  const TracedKernel& kernel_;
  trace::Trace trace_;
  GlobalWatch watch_;
  passes::gradients::Forward forward_;
  OnceMap<std::shared_ptr<KernelState>> kernels_;  // by their IR, so that other sizes share their code
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const DerivedPlan>> plans_;
};

}  // namespace

std::shared_ptr<const DerivedPlan> derived_plan(const TracedKernel& kernel, Request request) {
  const TracedKernel& unmasked = *kernel.variants().front();
  Derivatives& derivatives = *unmasked.built<std::unique_ptr<Derivatives>>(
      "derivatives", [&] { return std::make_unique<Derivatives>(unmasked); });
  // A Variable may change before the operation runs.
  request.sizes.known_scalars = derivatives.steering_scalars();
  for (int index = 0; index < count_of(request.sizes.arguments); ++index) {
    if (request.sizes.arguments[index].variable != nullptr) request.sizes.known_scalars &= ~(1U << index);
  }
  return derivatives.plan_for(request);
}

}  // namespace tegula::detail
