#include "backends/driver/cuda_backend.hpp"

#include "backends/driver/arguments.hpp"
#include "backends/driver/cuda_graph.hpp"
#include "backends/driver/cuda_queue.hpp"
#include "runtime/device/profiler_range.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

/// Pinned memory cannot be swapped, so the pool caches little of it.
constexpr std::size_t max_cached_pinned_bytes = std::size_t{256} << 20;

OnceMap<CudaBackend*>& backends() {
  static auto* const instance = new OnceMap<CudaBackend*>;  // never destroyed, so that a global tensor can free itself
  return *instance;
}

std::uint32_t late_inputs_of(const BoundLaunch& launch, const Submission& submission) {
  std::uint32_t late = 0;
  std::size_t claim = 0;
  for (const LaunchPlan::Operand& tensor : launch.plan->tensors) {
    if (!tensor.writes && submission.is_late(claim)) late |= 1U << tensor.parameter;
    ++claim;
  }
  return late;
}

}  // namespace

CudaBackend& CudaBackend::get(int ordinal) {
  const Driver* driver = Driver::find();
  if (driver == nullptr)
    fail("cannot use cuda:{}: {}. To run without a GPU, set TEGULA_DEVICE=cpu", ordinal, Driver::why_absent());
  if (ordinal < 0 || ordinal >= driver->device_count) {
    fail("cannot use cuda:{}: the driver sees {} GPUs; check CUDA_VISIBLE_DEVICES, or choose another device", ordinal,
         driver->device_count);
  }
  return *backends().get(std::to_string(ordinal), [&] { return new CudaBackend(*driver, ordinal, nullptr); });
}

CudaBackend& CudaBackend::of_context(Context context) {
  constexpr std::string_view doing = "borrow a context";
  if (Driver::find() == nullptr) fail("cannot {}: {}", doing, Driver::why_absent());
  if (context == nullptr) fail("cannot {}: it is null", doing);
  const Driver& driver = *Driver::find();
  unsigned long long id = 0;
  driver.check(driver.context_id(context, &id), doing);
  // The key is the context's id, since a later context may get the same address.
  return *backends().get(text("context {}", id), [&] {
    const ContextScope scope(driver, context);
    int device = 0;
    driver.check(driver.context_device(&device), doing);
    int ordinal = 0;
    for (int other = 0; ordinal < driver.device_count; ++ordinal) {
      if (driver.device_get(&other, ordinal) == success && other == device) break;
    }
    unsigned flags = 0;
    int is_active = 0;
    Context primary = nullptr;
    driver.check(driver.primary_context_state(device, &flags, &is_active), doing);
    if (is_active != 0) {
      driver.check(driver.primary_context_retain(&primary, device), doing);
      driver.check(driver.primary_context_release(device), doing);
    }
    return primary == context ? &get(ordinal) : new CudaBackend(driver, ordinal, context);
  });
}

CudaBackend::CudaBackend(const Driver& driver, int ordinal, Context context)
    : gpu_(driver, ordinal, context),
      pool_(gpu_.name, device_memory_, SIZE_MAX),
      pinned_pool_("the host", pinned_memory_, max_cached_pinned_bytes) {}

CudaBackend& cuda_backend_of(Device device, std::string_view operation) {
  auto* backend = dynamic_cast<CudaBackend*>(&Backend::of(device));
  if (backend == nullptr) fail("{} needs an NVIDIA GPU, but the device is {}", operation, device.name());
  return *backend;
}

std::byte* CudaBackend::Source::allocate(std::size_t bytes) {
  const Driver& driver = gpu_.driver;
  const RelaxedScope scope = gpu_.enter_relaxed();
  std::byte* address = nullptr;
  const Result result = is_pinned_ ? driver.pinned_allocate(&address, bytes, host_memory_portable_and_mapped)
                                   : driver.memory_allocate(&address, bytes);
  if (result == error_out_of_memory) return nullptr;
  driver.check(result, is_pinned_ ? "allocate pinned memory" : "allocate GPU memory");
  return address;
}

void CudaBackend::Source::free(std::byte* address) noexcept {
  // If this fails, the context is gone, and its memory with it.
  const RelaxedScope scope = gpu_.enter_relaxed();
  (is_pinned_ ? gpu_.driver.pinned_free : gpu_.driver.memory_free)(address);
}

std::string CudaBackend::Source::shortage() {
  const ContextScope scope = gpu_.enter();
  std::size_t free = 0;
  std::size_t total = 0;
  if (is_pinned_) return " of pinned memory; drop pinned tensors that are no longer needed";
  gpu_.driver.check(gpu_.driver.memory_get_info(&free, &total), "allocate GPU memory");
  return text(", with {} of {} free; drop tensors that are no longer needed, or use smaller ones", free, total);
}

Queue* CudaBackend::new_queue() {
  const ContextScope scope = gpu_.enter();
  StreamHandle stream = nullptr;
  gpu_.driver.check(gpu_.driver.stream_create(&stream, stream_non_blocking), "create a stream");
  return new CudaQueue(*this, gpu_, stream, false);
}

bool CudaBackend::is_being_captured(StreamHandle stream) const {
  int status = 0;
  gpu_.driver.check(gpu_.driver.stream_is_capturing(stream, &status), "use a borrowed stream");
  return status != 0;
}

[[gnu::hot]] StreamHandle CudaBackend::stream_of(const Submission& submission) const {
  const auto& queue = static_cast<const CudaQueue&>(submission.queue());
  if (queue.is_borrowed() && is_being_captured(queue.stream()))
    fail("cannot use a borrowed stream while its owner is capturing it; use capture() for graphs");
  return queue.stream();
}

[[gnu::hot]] void CudaBackend::enqueue(const BoundLaunch& launch, Variants::Choice choice, const FailureSlot* failure,
                                       StreamHandle stream) const {
  const LoadedKernel& kernel = *choice.kernel;
  KernelArguments arguments(gpu_.driver, launch, kernel, failure);
  LaunchAttribute chained{launch_attribute_programmatic, {1}};
  LaunchConfig config{{1, kernel.grid_height()},
                      {static_cast<unsigned>(kernel.generated.threads)},
                      static_cast<unsigned>(kernel.generated.shared_bytes),
                      stream,
                      &chained,
                      choice.is_chained ? 1U : 0U};
  const i64 blocks = kernel.blocks_for(launch.prepared().programs);
  for (i64 first = 0; first < blocks; first += small_limit) {
    if (first > 0) arguments.set_first_program(first);
    config.grid.x = static_cast<unsigned>(std::min(blocks - first, small_limit));
    const Result result = gpu_.driver.launch(&config, kernel.entry, arguments.pointers(), nullptr);
    if (result != success)
      gpu_.driver.check(result, "launch kernel " + quote(launch.prepared().kernel->function().name));
  }
}

[[gnu::hot]] StepHandle CudaBackend::launch(const Launch& launch, const BoundLaunch& bound,
                                            const Placement& placement) {
  const PreparedLaunch& prepared = bound.prepared();
  const ir::Function& function = prepared.kernel->function();
  const ProfilerRange range(function.name);
  const ContextScope scope = gpu_.enter();
  auto* variants = static_cast<Variants*>(bound.plan->code.load(std::memory_order_acquire));
  if (variants == nullptr) bound.plan->code = variants = &loader_.variants_of(prepared);
  auto slot = prepared.specialization.can_fail() ? gpu_.take_failure_slot() : nullptr;
  for (;;) {
    Submission submission(*this, Submission::Kind::kernel, bound.claims(), placement);
    const bool can_chain = chains(prepared) && submission.can_chain();
    const std::uint32_t late_inputs = can_chain ? late_inputs_of(bound, submission) : 0;
    const Variants::Choice choice = variants->choose(late_inputs, can_chain);
    if (choice.kernel == nullptr) {
      submission.end();
      const LoadedKernel& kernel = loader_.load(bound.in_full(), late_inputs);
      const SchedulerLock lock;
      variants->add(late_inputs, kernel);
      continue;
    }
    // A kernel from a bundle may make checks that this launch does not need.
    if (choice.kernel->can_fail && slot == nullptr) {
      submission.end();
      slot = gpu_.take_failure_slot();
      continue;
    }
    enqueue(bound, choice, slot.get(), stream_of(submission));
    if (slot != nullptr) {
      submission.status()->read_failure = [slot, kernel = choice.kernel, held = LaunchAccess::shared_kernel(launch)] {
        return error_in(*slot->record, kernel->check_info);
      };
    }
    StepHandle submitted = submission.commit(choice.is_chained);
    submission.end();
    return submitted;
  }
}

StepHandle CudaBackend::perform(const Task& task, const Placement& placement) {
  const ProfilerRange range(task.name);
  const ContextScope scope = gpu_.enter();
  const std::vector<Claim> claims = task.claims();
  Submission submission(*this, task.is_foreign ? Submission::Kind::foreign : Submission::Kind::plain, claims,
                        placement);
  StreamHandle stream = stream_of(submission);
  try {
    const InsideStep inside;
    task.work(stream);
  } catch (...) {
    submission.commit();  // it may have queued some of its work
    throw;
  }
  StepHandle submitted = submission.commit();
  submission.end();
  return submitted;
}

std::unique_ptr<Executable> CudaBackend::instantiate(const std::shared_ptr<const Recording>& recording,
                                                     const std::shared_ptr<const Bindings>& bindings) {
  return build_graph(*this, recording, bindings);
}

void CudaBackend::copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) {
  gpu_.driver.check(gpu_.driver.copy(to, from, bytes, static_cast<StreamHandle>(stream)), "copy to or from the GPU");
}

bool CudaBackend::can_fill(int element_size, u64 bits) const { return can_set_memory(element_size, bits); }

void CudaBackend::fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) {
  const Driver& driver = gpu_.driver;
  auto* const handle = static_cast<StreamHandle>(stream);
  driver.check(element_size == 1 ? driver.memory_set(to, static_cast<unsigned char>(bits), count, handle)
               : element_size == 2
                   ? driver.memory_set_16(to, static_cast<unsigned short>(bits), count, handle)
                   : driver.memory_set_32(to, static_cast<unsigned>(bits), count * (element_size / 4), handle),
               "fill GPU memory");
}

}  // namespace tegula::detail::cuda
