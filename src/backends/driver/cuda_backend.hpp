// The `cuda` and `tileir` devices: one context on one GPU.
#pragma once

#include "backends/driver/loader.hpp"
#include "runtime/device/backend.hpp"

namespace tegula::detail::cuda {

class CudaBackend final : public Backend {
 public:
  /// Throws an Error if there is no driver or no such GPU, or if the card is not supported.
  static CudaBackend& get(int ordinal);
  static CudaBackend& of_context(Context context);

  std::string name() const override { return gpu_.name; }
  std::string description() const override { return gpu_.description; }
  bool is_gpu() const override { return true; }
  int multiprocessors() const override { return gpu_.multiprocessors; }
  int compute_capability() const override { return gpu_.target.sm; }
  MemoryPool& pool() override { return pool_; }
  MemoryPool& pinned_pool() override { return pinned_pool_; }

  StepHandle launch(const Launch& launch, const BoundLaunch& bound, const Placement& placement) override;
  StepHandle perform(const Task& task, const Placement& placement) override;
  std::unique_ptr<Executable> instantiate(const std::shared_ptr<const Recording>& recording,
                                          const std::shared_ptr<const Bindings>& bindings) override;

  void copy(std::byte* to, const std::byte* from, std::size_t bytes, void* stream) override;
  bool can_fill(int element_size, u64 bits) const override;
  void fill(std::byte* to, int element_size, u64 bits, std::size_t count, void* stream) override;

  QueueCounts queue_counts() const override { return {.usual = 4, .most = 32}; }
  Queue* new_queue() override;

  Gpu& gpu() { return gpu_; }
  Loader& loader() { return loader_; }
  /// Whether the launch may be a dependent launch. A Tile IR kernel never waits for its predecessors, so it cannot
  /// start early. The kernels after it still can.
  bool chains(const PreparedLaunch& launch) const {
    return gpu_.target.sm >= 90 && chains_launches && launch.specialization.generator == Generator::own;
  }
  /// The stream of the submission's queue. Throws if its owner is capturing it.
  StreamHandle stream_of(const Submission& submission) const;
  // These two need the context to be current.
  bool is_being_captured(StreamHandle stream) const;
  /// Launches directly, without telling the scheduler.
  void enqueue(const BoundLaunch& launch, Variants::Choice choice, const FailureSlot* failure,
               StreamHandle stream) const;

 private:
  class Source final : public MemorySource {
   public:
    Source(Gpu& gpu, bool is_pinned) : gpu_(gpu), is_pinned_(is_pinned) {}
    std::byte* allocate(std::size_t bytes) override;
    void free(std::byte* address) noexcept override;
    std::string shortage() override;

   private:
    Gpu& gpu_;
    bool is_pinned_;
  };

  CudaBackend(const Driver& driver, int ordinal, Context context);

  Gpu gpu_;
  Loader loader_{gpu_};
  Source device_memory_{gpu_, false};
  Source pinned_memory_{gpu_, true};
  MemoryPool pool_;
  MemoryPool pinned_pool_;
};

/// Throws unless the device is a GPU.
CudaBackend& cuda_backend_of(Device device, std::string_view operation);

}  // namespace tegula::detail::cuda
