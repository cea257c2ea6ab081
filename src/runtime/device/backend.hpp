// What a device must provide.
#pragma once

#include <atomic>
#include <string>
#include <tegula/device.hpp>

#include "runtime/device/memory_pool.hpp"
#include "runtime/device/step.hpp"

namespace tegula::detail {

/// A graph that a device has made ready to run.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  /// Calls must not overlap.
  virtual StepHandle replay(const std::shared_ptr<const Bindings>& bindings, const Placement& placement) = 0;
};

/// Reads a device's clock in the order of a stream's work. Reading 0 is the start, and 1 the end.
class DeviceClock {
 public:
  DeviceClock() = default;
  DeviceClock(const DeviceClock&) = delete;
  DeviceClock& operator=(const DeviceClock&) = delete;
  virtual ~DeviceClock() = default;

  /// For a Task's work.
  virtual void read(int reading, void* stream) = 0;
  virtual double seconds() const = 0;
};

/// Any thread may call any function. Back ends are never destroyed.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  static Backend& of(Device device) { return *device.backend_; }
  Device device(Generator generator = Generator::own) { return {*this, generator}; }

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;
  /// True of the stand-in for a GPU that a bundle is made on.
  virtual bool only_compiles() const { return false; }
  /// True of a GPU that shares no memory and no events with any other, as CUDA's do with each other.
  virtual bool is_isolated() const { return false; }
  /// Whether this GPU can wait for the other back end's steps, and copy to and from its memory, without the host.
  bool reaches(const Backend& other) const {
    return &other == this || (other.is_gpu() && !is_isolated() && !other.is_isolated());
  }
  virtual int multiprocessors() const { return 0; }
  virtual int compute_capability() const { return 0; }

  virtual MemoryPool& pool() = 0;
  /// Host memory that this device can copy to and from while the host does other work.
  virtual MemoryPool& pinned_pool() = 0;

  // These submit a step, and do not wait for it. A launch has at least one program.
  virtual StepHandle launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) = 0;
  virtual StepHandle perform(const Task& task, const Placement& placement) = 0;
  virtual std::unique_ptr<Executable> instantiate(const std::shared_ptr<const Recording>& recording,
                                                  const std::shared_ptr<const Bindings>& bindings) = 0;

  // For a Task's work, on contiguous memory. A GPU queues them on `stream`.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) = 0;
  virtual bool can_fill(int element_size, u64 bits) const = 0;
  virtual void fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) = 0;

  /// The pool grows to `usual` queues as soon as there is work for them, and to `most` if all may be blocked.
  struct QueueCounts {
    int usual;
    int most;
  };
  virtual QueueCounts queue_counts() const = 0;

  // These need the scheduler's lock.
  virtual Queue* new_queue() = 0;
  std::vector<Queue*> queues;
  /// If set, it replaces the pool. Benchmarks set it, so that Tegula's work is in order with their peers'.
  Queue* sole_queue = nullptr;

  std::atomic<bool> chains_launches{true};
};

}  // namespace tegula::detail
