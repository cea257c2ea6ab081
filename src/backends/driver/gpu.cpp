#include "backends/driver/gpu.hpp"

#include <array>

#include "support/text.hpp"

namespace tegula::detail::cuda {

Gpu::Gpu(const Driver& loaded, int card, Context given)
    : driver(loaded), ordinal(card), name(text("cuda:{}", card)), context(given) {
  const std::string doing = "open " + name;
  int device = 0;
  driver.check(driver.device_get(&device, ordinal), doing);
  std::array<char, 256> model{};
  driver.check(driver.device_get_name(model.data(), count_of(model) - 1, device), doing);
  description = model.data();
  const auto attribute = [&](int which) {
    int value = 0;
    driver.check(driver.device_get_attribute(&value, which, device), doing);
    return value;
  };
  target.sm = 10 * attribute(attribute_capability_major) + attribute(attribute_capability_minor);
  multiprocessors = attribute(attribute_multiprocessor_count);
  if (!target.is_supported()) {
    fail(
        "cannot use {}: the {} is {}, and Tegula needs sm_80 (Ampere) or later; use a newer card, or set "
        "TEGULA_DEVICE=cpu",
        name, description, target.name());
  }
  if (given == nullptr) {
    driver.check(driver.primary_context_retain(&context, device), doing);
  } else {
    name += " (a borrowed context)";
  }
}

Module Gpu::load_module(const std::string& image, std::string_view doing) {
  if (image.find("vprintf") != std::string::npos) may_print_ = true;
  std::array<char, 4096> log{};
  std::array options{jit_error_log, jit_error_log_bytes};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  Module module = nullptr;
  try {
    driver.check(driver.module_load(&module, image.c_str(), 2, options.data(), values.data()), doing);
  } catch (const Error& error) {
    fail("{}{}{}", error.what(), log[0] != '\0' ? "\n" : "", log.data());
  }
  return module;
}

Event Gpu::take_event(Result& result) {
  EventHandle event = nullptr;
  std::unique_lock lock(mutex_);
  if (!spare_events_.empty()) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  lock.unlock();
  result = event != nullptr ? success : driver.event_create(&event, event_disable_timing);
  if (result != success) return nullptr;
  return {event, [this](EventHandle spare) {
            const std::lock_guard guard(mutex_);
            spare_events_.push_back(spare);
          }};
}

std::shared_ptr<const FailureSlot> Gpu::take_failure_slot() {
  if (driver.is_disconnected) driver.check(error_forked, "launch a kernel");  // the records are the parent's
  std::unique_lock lock(mutex_);
  if (spare_slots_.empty()) {
    lock.unlock();
    const RelaxedScope scope = enter_relaxed();
    // Enough for all that a queue can have in flight, since these calls may wait for the GPU.
    constexpr std::size_t count = 2048;
    constexpr std::string_view doing = "allocate records for kernels' failures";
    std::byte* records = nullptr;
    DevicePointer claims = nullptr;
    StreamHandle stream = nullptr;
    driver.check(driver.pinned_allocate(&records, count * sizeof(FailureRecord), host_memory_portable_and_mapped),
                 doing);
    driver.check(driver.memory_allocate(&claims, count * sizeof(u64)), doing);
    driver.check(driver.stream_create(&stream, stream_non_blocking), doing);
    const std::unique_ptr<QueueState, Result (*)(StreamHandle)> owner(stream, driver.stream_destroy);
    driver.check(driver.memory_set(claims, 0, count * sizeof(u64), stream), doing);
    driver.check(driver.stream_synchronize(stream), doing);
    lock.lock();
    for (std::size_t at = 0; at < count; ++at) {
      spare_slots_.push_back({claims + at * sizeof(u64), reinterpret_cast<FailureRecord*>(records) + at});
    }
  }
  FailureSlot slot = spare_slots_.back();
  spare_slots_.pop_back();
  lock.unlock();
  ++slot.tag;
  *slot.record = {};
  return {new FailureSlot(slot), [this](const FailureSlot* spare) {
            const std::unique_ptr<const FailureSlot> owner(spare);
            const std::lock_guard guard(mutex_);
            spare_slots_.push_back(*spare);
          }};
}

}  // namespace tegula::detail::cuda
