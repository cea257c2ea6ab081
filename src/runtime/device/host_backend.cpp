#include "runtime/device/host_backend.hpp"

#include <cstdlib>
#include <cstring>

#include "runtime/device/buffer.hpp"
#include "runtime/device/profiler_range.hpp"
#include "runtime/scheduling/host_queue.hpp"

namespace tegula::detail {
namespace {

void run_or_throw(HostBackend& backend, const PreparedLaunch& launch) {
  const ir::Function& function = launch.kernel->function();
  const ProfilerRange range(function.name);
  if (const auto failure = backend.run(launch)) std::rethrow_exception(error_of(function, *failure));
}

void require_memory(const Launch& launch) {
  for (const Argument& argument : LaunchAccess::arguments(launch)) {
    if (argument.tensor.buffer != nullptr) argument.tensor.buffer->refuse_if_left_in_parent();
  }
}

void require_memory(const Task& task) {
  for (const unsafe::Use& use : task.uses) use.tensor.buffer->refuse_if_left_in_parent();
}

/// A replay is one host step, which runs the graph's steps in their recorded order.
class HostExecutable final : public Executable {
 public:
  HostExecutable(HostBackend& backend, std::shared_ptr<const Recording> recording,
                 const std::shared_ptr<const Bindings>& bindings)
      : backend_(backend), recording_(std::move(recording)) {
    get_ready(bindings);
  }

  StepHandle replay(const std::shared_ptr<const Bindings>& bindings, const Placement& placement) override {
    if (fork_generation() > 0) {
      for (const RecordedStep& step : recording_->steps)
        std::visit([](const auto& work) { require_memory(work); }, step.work);
    }
    get_ready(bindings);
    const auto work = [&backend = backend_, recording = recording_, bindings] {
      for (std::size_t index = 0; index < bindings->size(); ++index) {
        if (const BoundLaunch* bound = (*bindings)[index].get()) {
          run_or_throw(backend, bound->in_full());
        } else {
          std::get<Task>(recording->steps[index].work).work(nullptr);
        }
      }
    };
    return submit_host_step(backend_, Submission::Kind::foreign, recording_->claims, placement, work);
  }

 private:
  void get_ready(const std::shared_ptr<const Bindings>& bindings) {
    if (bindings == ready_) return;
    for (std::size_t index = 0; index < bindings->size(); ++index) {
      const auto& bound = (*bindings)[index];
      if (bound != nullptr && (ready_ == nullptr || bound != (*ready_)[index])) backend_.get_ready(bound->in_full());
    }
    ready_ = bindings;
  }

  HostBackend& backend_;
  std::shared_ptr<const Recording> recording_;
  std::shared_ptr<const Bindings> ready_;
};

}  // namespace

StepHandle HostBackend::launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) {
  require_memory(launch);
  PreparedLaunch prepared = bound.in_full();
  get_ready(prepared);
  return submit_host_step(*this, Submission::Kind::plain, bound.claims(), placement,
                          [this, held = launch, prepared = std::move(prepared)]() mutable {
                            prepared.arguments = LaunchAccess::arguments(held);
                            run_or_throw(*this, prepared);
                          });
}

StepHandle HostBackend::perform(const Task& task, const Placement& placement) {
  require_memory(task);
  return submit_host_step(*this, task.is_foreign ? Submission::Kind::foreign : Submission::Kind::plain, task.claims(),
                          placement, [task] {
                            const ProfilerRange range(task.name);
                            task.work(nullptr);
                          });
}

std::unique_ptr<Executable> HostBackend::instantiate(const std::shared_ptr<const Recording>& recording,
                                                     const std::shared_ptr<const Bindings>& bindings) {
  return std::make_unique<HostExecutable>(*this, recording, bindings);
}

void HostBackend::copy(std::byte* to, const std::byte* from, std::size_t bytes, void*) { std::memcpy(to, from, bytes); }

void HostBackend::fill(std::byte* to, int element_size, u64 bits, std::size_t count, void*) {
  const std::size_t bytes = count * element_size;
  std::memcpy(to, &bits, element_size);
  for (std::size_t done = element_size; done < bytes; done *= 2)
    std::memcpy(to + done, to, std::min(done, bytes - done));
}

Queue* HostBackend::new_queue() { return new_host_queue(*this); }

std::byte* HostBackend::allocate(std::size_t bytes) { return static_cast<std::byte*>(std::calloc(bytes, 1)); }

void HostBackend::free(std::byte* address) noexcept { std::free(address); }

}  // namespace tegula::detail
