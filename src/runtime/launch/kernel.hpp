// A Kernel's shared state: its traces, one for each combination of Const values and piece shapes.
#pragma once

#include <memory>

#include "passes/padding/mask_padding.hpp"
#include "passes/pipeline.hpp"
#include "passes/place_checks.hpp"
#include "runtime/launch/global_watch.hpp"
#include "runtime/launch/plan_cache.hpp"
#include "support/once_map.hpp"
#include "trace/trace_kernel.hpp"

namespace tegula::detail {

/// One trace of a kernel, or its variant with masks for the padding that it does not state.
class TracedKernel {
 public:
  TracedKernel(const ir::Function& signature, KernelBody body, passes::Pipeline pipeline);

  /// Verified and optimised.
  const ir::Function& function() const { return function_; }
  const ir::Function& as_traced() const { return source_->trace.function; }
  /// What it was traced from.
  const ir::Function& signature() const { return source_->signature; }
  KernelBody body() const { return source_->body; }
  const passes::LaunchChecks& launch_checks() const { return launch_checks_; }
  /// Where the kernel, as written, first does something unsafe.
  const std::optional<SourceLocation>& first_unsafe() const { return source_->first_unsafe; }

  struct Choice {
    const TracedKernel* kernel;
    std::uint32_t scalars;  // a bit for each whose value the choice, or a launch check, depends on
  };
  /// The variant for a launch of these sizes. Throws an Error if padding would reach a result and cannot be masked.
  Choice variant_for(const passes::LaunchSizes& sizes) const;
  /// This one and its sibling, if it has one.
  const std::vector<const TracedKernel*>& variants() const { return source_->variants; }
  bool is_masked() const { return this != variants().front(); }

  /// Runs the kernel's C++ again, and throws an Error if it does something else, as when a global has changed.
  void retrace() const;
  void retrace_if_due() const {
    if (source_->watch.is_retrace_due()) source_->watch.run([this] { retrace(); });
  }

  /// Whatever a back end has built from this trace, under a key of its own that no other back end uses.
  template <class Built, class Build>
  const Built& built(const std::string& key, Build&& build) const {
    const auto make = [&] { return std::shared_ptr<const void>(std::make_shared<const Built>(build())); };
    return *static_cast<const Built*>(built_.get(key, make).get());
  }

 private:
  /// What the variants share.
  struct Source {
    Source(const ir::Function& declared, KernelBody kernel_body, passes::Pipeline pipeline);
    ir::Function signature;
    KernelBody body;
    trace::Trace trace;
    GlobalWatch watch;
    std::optional<SourceLocation> first_unsafe;
    passes::PaddingMasks padding;
    std::vector<const TracedKernel*> variants;
  };
  TracedKernel(const std::shared_ptr<Source>& source, ir::Function function);
  TracedKernel(const std::shared_ptr<Source>& source, passes::Pipeline pipeline);

  std::shared_ptr<Source> source_;
  ir::Function function_;
  passes::LaunchChecks launch_checks_;
  std::uint32_t checked_scalars_;
  std::unique_ptr<const TracedKernel> masked_;
  mutable OnceMap<std::shared_ptr<const void>> built_;
};

class KernelState {
 public:
  /// With an empty `body`, the kernel has been derived from another, and `signature` has its operations too.
  KernelState(ir::Function signature, KernelBody body, passes::Pipeline pipeline = {})
      : signature_(std::move(signature)), body_(body), pipeline_(pipeline) {}

  /// The name and parameters, without Const values or piece shapes.
  const ir::Function& signature() const { return signature_; }
  /// `numbers` has each Const's bits at its parameter's index.
  const TracedKernel& traced(std::span<const Argument> arguments, std::span<const ir::Bits> numbers);
  /// The same kernel, with these outputs ragged along `axis`, and with the offsets and the segment table as two more
  /// parameters.
  const std::shared_ptr<KernelState>& with_ragged(std::uint32_t outputs, int axis, DType offsets);
  /// A copy of `helper` whose failures are reported as this kernel's. `helper` must outlive this.
  const std::shared_ptr<KernelState>& own_copy_of(const KernelState& helper);
  PlanCache& plan_cache() { return plan_cache_; }

 private:
  ir::Function signature_;
  KernelBody body_;
  passes::Pipeline pipeline_;
  OnceMap<std::unique_ptr<const TracedKernel>> traces_;
  OnceMap<std::shared_ptr<KernelState>> ragged_, helpers_;
  PlanCache plan_cache_;
};

}  // namespace tegula::detail
