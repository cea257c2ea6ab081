// What every device on the CPU shares: host memory, and queues that worker threads drain.
#pragma once

#include "runtime/device/backend.hpp"

namespace tegula::detail {

class HostBackend : public Backend, private MemorySource {
 public:
  explicit HostBackend(std::string name) : name_(std::move(name)), pool_(name_, *this, 0) {}

  /// Runs every program of the launch, which has at least one, and returns when they have ended.
  virtual std::optional<Failure> run(const PreparedLaunch& launch) = 0;
  /// Is called on the submitting thread, before the launch is queued. An exception from it rejects the launch.
  virtual void get_ready(const PreparedLaunch& launch) = 0;

  std::string name() const override { return name_; }
  bool is_gpu() const override { return false; }
  MemoryPool& pool() override { return pool_; }
  MemoryPool& pinned_pool() override { return pool_; }

  StepHandle launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) override;
  StepHandle perform(const Task& task, const Placement& placement) override;
  std::unique_ptr<Executable> instantiate(const std::shared_ptr<const Recording>& recording,
                                          const std::shared_ptr<const Bindings>& bindings) override;

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) override;
  bool can_fill(int, u64) const override { return true; }
  void fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) override;

  QueueCounts queue_counts() const override { return {.usual = 64, .most = 64}; }
  Queue* new_queue() override;

 private:
  std::byte* allocate(std::size_t bytes) override;
  void free(std::byte* address) noexcept override;
  std::string shortage() override { return "; use smaller tensors"; }

  std::string name_;
  MemoryPool pool_;
};

/// The device that holds tensors "on the CPU", such as pinned ones.
Backend& cpu_backend();

}  // namespace tegula::detail
