#include "backends/cuda/cuda_backend.hpp"

#include "backends/cuda/arguments.hpp"
#include "backends/cuda/compile.hpp"
#include "backends/dump.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

CudaBackend& CudaBackend::get(int ordinal) {
  const Driver* driver = Driver::find();
  if (driver == nullptr)
    fail("cannot use cuda:{}: {}. To run without a GPU, set TEGULA_DEVICE=check", ordinal, Driver::why_absent());
  if (ordinal < 0 || ordinal >= driver->device_count) {
    fail("cannot use cuda:{}: the driver sees {} GPUs; check CUDA_VISIBLE_DEVICES, or choose another device", ordinal,
         driver->device_count);
  }
  static auto* const backends = new OnceMap<CudaBackend*>;  // never destroyed, so that a global tensor can free itself
  return *backends->get(std::to_string(ordinal), [&] { return new CudaBackend(*driver, ordinal); });
}

CudaBackend::CudaBackend(const Driver& driver, int ordinal) : driver_(driver), ordinal_(ordinal) {
  const std::string doing = text("open cuda:{}", ordinal);
  int device = 0;
  driver.check(driver.device_get(&device, ordinal), doing);
  std::array<char, 256> model{};
  driver.check(driver.device_get_name(model.data(), count_of(model) - 1, device), doing);
  description_ = model.data();
  const auto attribute = [&](int which) {
    int value = 0;
    driver.check(driver.device_get_attribute(&value, which, device), doing);
    return value;
  };
  target_.sm = 10 * attribute(attribute_capability_major) + attribute(attribute_capability_minor);
  multiprocessors_ = attribute(attribute_multiprocessor_count);
  if (!target_.is_supported()) {
    fail(
        "cannot use cuda:{}: the {} is {}, and Tegula needs sm_80 (Ampere) or later; use a newer card, or set "
        "TEGULA_DEVICE=check",
        ordinal, description_, target_.name());
  }
  driver.check(driver.primary_context_retain(&context_, device), doing);
  const ContextScope scope(driver, context_);
  driver.check(driver.stream_create(&stream_, stream_non_blocking), doing);
  driver.check(driver.memory_allocate(&failure_, sizeof(FailureRecord)), doing);
}

std::string CudaBackend::name() const { return text("cuda:{}", ordinal_); }

void CudaBackend::wait(std::string_view doing) const { driver_.check(driver_.stream_synchronize(stream_), doing); }

std::byte* CudaBackend::allocate(std::size_t bytes) {
  const ContextScope scope(driver_, context_);
  DevicePointer address = nullptr;
  Result result = driver_.memory_allocate(&address, bytes);
  std::size_t free = 0;
  std::size_t total = 0;
  if (result == error_out_of_memory && driver_.memory_get_info(&free, &total) == success) {
    fail(
        "out of memory on {}: cannot allocate {} bytes, with {} of {} free; drop tensors that are no longer needed, or "
        "use smaller ones",
        name(), bytes, free, total);
  }
  if (result == success) result = driver_.memory_set(address, 0, bytes, stream_);
  if (result != success && address != nullptr) driver_.memory_free(address);
  driver_.check(result, "allocate GPU memory");
  return address;
}

void CudaBackend::release(std::byte* address) noexcept {
  // If these fail, the context is gone, and its memory with it.
  if (driver_.context_push(context_) != success) return;
  driver_.stream_synchronize(stream_);
  driver_.memory_free(address);
  Context left = nullptr;
  driver_.context_pop(&left);
}

void CudaBackend::write(std::byte* address, const void* from, std::size_t bytes) {
  const ContextScope scope(driver_, context_);
  driver_.check(driver_.copy_to_device(address, from, bytes, stream_), "copy to the GPU");
  wait("copy to the GPU");
}

void CudaBackend::read(const std::byte* address, void* to, std::size_t bytes) {
  const ContextScope scope(driver_, context_);
  driver_.check(driver_.copy_to_host(to, address, bytes, stream_), "copy from the GPU");
  wait("copy from the GPU");
}

const CudaBackend::LoadedKernel& CudaBackend::load(const PreparedLaunch& launch) {
  std::string key = "cuda";
  append_bytes(key, ordinal_);
  return launch.kernel->built<LoadedKernel>(key + launch.facts.key(), [&] {
    const ir::Function& function = launch.kernel->function();
    dump_if_asked(launch, target_.name());
    LoadedKernel kernel{generate(function, launch.facts, target_)};
    const GeneratedKernel& generated = kernel.generated;
    const CompiledKernel& compiled = compile(generated, target_, function.name);
    const std::string doing = text("load kernel {} on {}", quote(function.name), name());
    kernel.entry = entries_.get(compiled.key, [&] {
      Module module = nullptr;
      Entry entry = nullptr;
      driver_.check(driver_.module_load(&module, compiled.cubin.data()), doing);
      driver_.check(driver_.module_get_entry(&entry, module, generated.entry.c_str()), doing);
      driver_.check(
          driver_.entry_set_attribute(entry, entry_attribute_max_dynamic_shared_bytes, generated.shared_bytes), doing);
      return entry;
    });
    int blocks = 0;
    driver_.check(driver_.resident_blocks(&blocks, kernel.entry, generated.threads, generated.shared_bytes), doing);
    kernel.resident_blocks = std::max(blocks, 1) * multiprocessors_;
    kernel.generated.source = {};
    return kernel;
  });
}

void CudaBackend::enqueue(const PreparedLaunch& launch, const LoadedKernel& kernel) {
  const GeneratedKernel& generated = kernel.generated;
  KernelArguments arguments(driver_, launch, generated, failure_);
  const auto start_blocks = [&](i64 blocks) {
    const Result result = driver_.launch(kernel.entry, static_cast<unsigned>(blocks), 1, 1, generated.threads, 1, 1,
                                         generated.shared_bytes, stream_, arguments.pointers(), nullptr);
    if (result != success) driver_.check(result, "launch kernel " + quote(launch.kernel->function().name));
  };
  if (generated.is_persistent) {
    return start_blocks(generated.persistent_blocks(launch.programs, kernel.resident_blocks));
  }
  for (i64 first = 0; first < launch.programs; first += small_limit) {
    arguments.set_first_program(first);
    start_blocks(std::min(launch.programs - first, small_limit));
  }
}

void CudaBackend::start(const PreparedLaunch& launch) {
  if (contains(launch.facts.checks, true)) bug("a launch whose checks can fail must be waited for");
  const ContextScope scope(driver_, context_);
  enqueue(launch, load(launch));
}

std::optional<Failure> CudaBackend::run(const PreparedLaunch& launch) {
  const ContextScope scope(driver_, context_);
  const LoadedKernel& kernel = load(launch);
  FailureRecord record;
  std::unique_lock lock(failure_mutex_, std::defer_lock);
  if (contains(launch.facts.checks, true)) {
    lock.lock();
    driver_.check(driver_.memory_set(failure_, 0, sizeof record, stream_), "clear the GPU's failure record");
  }
  enqueue(launch, kernel);
  Result result = lock ? driver_.copy_to_host(&record, failure_, sizeof record, stream_) : success;
  if (result == success) result = driver_.stream_synchronize(stream_);
  if (result != success) driver_.check(result, "finish kernel " + quote(launch.kernel->function().name));
  if (record.check == 0) return std::nullopt;
  return Failure{static_cast<int>(record.check - 1), record.index, record.count};
}

}  // namespace tegula::detail::cuda
