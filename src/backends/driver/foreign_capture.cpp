#include "backends/driver/foreign_capture.hpp"

#include "backends/driver/arguments.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/scheduling/workers.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

constexpr std::string_view joining = "join the stream's capture";

/// A captured launch that can fail.
struct Watched {
  CudaBackend* backend;
  std::shared_ptr<const FailureSlot> slot;
  const LoadedKernel* kernel;
  std::shared_ptr<KernelState> holder;  // keeps `kernel` alive

  bool has_failed() const { return __atomic_load_n(&slot->record->check, __ATOMIC_ACQUIRE) != 0; }
};

struct WatchList {
  std::mutex mutex;
  std::vector<std::shared_ptr<const Watched>> launches;
};

WatchList& watch_list() {
  static auto* const instance = new WatchList;  // never destroyed, since a graph may go at any time
  return *instance;
}

/// What one graph keeps alive.
using Holdings = std::vector<std::shared_ptr<const void>>;

void hand_to_graph(const Driver& driver, StreamHandle stream, Holdings holdings) {
  int status = 0;
  GraphHandle graph = nullptr;
  driver.check(driver.capture_info(stream, &status, nullptr, &graph, nullptr, nullptr), joining);
  auto held = std::make_unique<Holdings>(std::move(holdings));
  // The driver calls this after the graph's last replay, on a thread that must not call the driver.
  const auto release = [](void* pointer) { workers::post([pointer] { delete static_cast<Holdings*>(pointer); }); };
  UserObject object = nullptr;
  driver.check(driver.user_object_create(&object, held.get(), release, 1, user_object_no_destructor_sync), joining);
  static_cast<void>(held.release());
  driver.check(driver.graph_retain_user_object(graph, object, 1, user_object_move), joining);
}

}  // namespace

void join_capture(CudaBackend& backend, StreamHandle stream, const Recording& recording) {
  if (recording.backend == nullptr) return;
  if (recording.backend != &backend)
    fail("cannot {}: it is on {}, but the work on {}", joining, backend.name(), recording.backend->name());
  Gpu& gpu = backend.gpu();
  const RelaxedScope scope = gpu.enter_relaxed();

  // Everything that can throw comes first, so that an error leaves nothing in the graph.
  Holdings holdings;
  const auto hold = [&](const std::shared_ptr<Buffer>& buffer) {
    if (buffer == nullptr || !buffer->keeps_memory() || buffer->bytes() == 0) return;
    retire(claim_of(buffer->address(), buffer->bytes(), false)).wait();
    holdings.push_back(buffer);
  };
  std::vector<std::function<void()>> steps;
  for (const RecordedStep& step : recording.steps) {
    if (const Task* task = std::get_if<Task>(&step.work)) {
      for (const unsafe::Use& use : task->uses) hold(use.tensor.buffer);
      if (task->is_foreign) holdings.push_back(std::make_shared<std::function<void(void*)>>(task->work));
      steps.emplace_back([task, stream] { task->work(stream); });
      continue;
    }
    const auto& launch = std::get<Launch>(step.work);
    for (const Argument& argument : LaunchAccess::arguments(launch)) hold(argument.tensor.buffer);
    const auto bound = std::make_shared<const BoundLaunch>(launch);
    const LoadedKernel* kernel = &backend.loader().load(bound->in_full(), 0);
    const auto slot = kernel->can_fail ? gpu.take_failure_slot() : nullptr;
    steps.emplace_back([=, &backend] { backend.enqueue(*bound, {kernel, false}, slot.get(), stream); });
    if (slot == nullptr) continue;
    const auto watched =
        std::make_shared<const Watched>(Watched{&backend, slot, kernel, LaunchAccess::shared_kernel(launch)});
    holdings.push_back(watched);
    const std::lock_guard lock(watch_list().mutex);
    watch_list().launches.push_back(watched);
  }
  if (!holdings.empty()) hand_to_graph(gpu.driver, stream, std::move(holdings));
  const InsideStep inside;
  for (const auto& step : steps) step();
}

std::exception_ptr take_replay_failure(CudaBackend& backend) {
  WatchList& list = watch_list();
  const std::lock_guard lock(list.mutex);
  std::erase_if(list.launches, [](const auto& launch) { return launch.use_count() == 1 && !launch->has_failed(); });
  for (const auto& launch : list.launches) {
    if (launch->backend != &backend || !launch->has_failed()) continue;
    const FailureSlot& slot = *launch->slot;
    const Stream own(backend.device());
    const auto clear = [&](void* stream) { backend.fill(slot.claim, 1, 0, sizeof(u64), stream); };
    // The replay may still be writing the record, or may fail again, so wait for it. Clearing the claim then lets a
    // later replay report.
    const Driver& driver = backend.gpu().driver;
    driver.check(driver.context_synchronize(), "wait for a graph that has failed");
    const FailureRecord record = std::exchange(*slot.record, {});
    unsafe::external("clear a failure", backend.device(), {}, clear).sync(own);
    return error_in(record, launch->kernel->check_info);
  }
  return nullptr;
}

}  // namespace tegula::detail::cuda
