// A graph as recorded command buffers, with a barrier only where a step needs one since the last.
#include "backends/vulkan/driver/vulkan_backend.hpp"

namespace tegula::detail::vulkan {
namespace {

/// A whole model's layers in one submission could take longer than the driver's watchdog allows.
constexpr int steps_in_a_part = 32;

class VulkanGraph final : public Executable {
 public:
  VulkanGraph(DriverBackend& backend, std::shared_ptr<const Recording> recording,
              const std::shared_ptr<const Bindings>& bindings)
      : backend_(backend), recording_(std::move(recording)) {
    record(bindings);
  }

  StepHandle replay(const std::shared_ptr<const Bindings>& bindings, const Placement& placement) override {
    if (bindings != bindings_) record(bindings);
    return backend_.submit(parts_, recording_->claims, kernels_, placement);
  }

 private:
  /// Arguments are part of the commands. Replays in flight keep the old ones.
  void record(const std::shared_ptr<const Bindings>& bindings) {
    Gpu& gpu = backend_.gpu();
    std::vector<Commands> parts{gpu.begin(true)};
    StepKernels kernels;
    int unordered_from = 0;
    for (int index = 0; index < count_of(recording_->steps); ++index) {
      const RecordedStep& step = recording_->steps[index];
      if (index > 0 && index % steps_in_a_part == 0) {
        gpu.end(parts.back().get());
        parts.push_back(gpu.begin(true));
        unordered_from = index;
      }
      const Commands& commands = parts.back();
      if (std::ranges::any_of(step.needs, [&](int need) { return need >= unordered_from; })) {
        gpu.barrier(commands.get());
        unordered_from = index;
      }
      if (const Task* task = std::get_if<Task>(&step.work)) {
        backend_.record(commands.get(), *task);
      } else {
        backend_.record(commands.get(), std::get<Launch>(step.work), *(*bindings)[index], index, kernels);
      }
    }
    gpu.end(parts.back().get());
    parts_ = std::move(parts);
    kernels_ = kernels.reports() ? std::make_shared<StepKernels>(std::move(kernels)) : nullptr;
    bindings_ = bindings;
  }

  DriverBackend& backend_;
  std::shared_ptr<const Recording> recording_;
  std::shared_ptr<const Bindings> bindings_;
  std::vector<Commands> parts_;
  std::shared_ptr<const StepKernels> kernels_;
};

}  // namespace

std::unique_ptr<Executable> DriverBackend::instantiate(const std::shared_ptr<const Recording>& recording,
                                                       const std::shared_ptr<const Bindings>& bindings) {
  return std::make_unique<VulkanGraph>(*this, recording, bindings);
}

}  // namespace tegula::detail::vulkan
