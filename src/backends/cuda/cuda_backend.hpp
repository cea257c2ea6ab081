// The `cuda` device: one GPU, with one stream that orders all work on it.
#pragma once

#include <mutex>

#include "backends/cuda/codegen/generate.hpp"
#include "backends/cuda/driver.hpp"
#include "runtime/launch.hpp"

namespace tegula::detail::cuda {

class CudaBackend final : public Backend {
 public:
  /// Throws an Error if there is no driver or no such GPU, or if the card is not supported.
  static CudaBackend& get(int ordinal);

  std::string name() const override;
  std::string description() const override { return description_; }
  bool is_gpu() const override { return true; }

  std::byte* allocate(std::size_t bytes) override;
  void release(std::byte* address) noexcept override;
  void write(std::byte* address, const void* from, std::size_t bytes) override;
  void read(const std::byte* address, void* to, std::size_t bytes) override;
  std::optional<Failure> run(const PreparedLaunch& launch) override;

  // For timing: starts a launch without waiting, and gives the stream that it runs on. No check may be able to fail.
  void start(const PreparedLaunch& launch);
  Target target() const { return target_; }
  Context context() const { return context_; }
  StreamHandle stream() const { return stream_; }

 private:
  struct LoadedKernel {
    GeneratedKernel generated;
    Entry entry = nullptr;
    int resident_blocks = 0;  // on the whole GPU at once
  };

  CudaBackend(const Driver& driver, int ordinal);
  const LoadedKernel& load(const PreparedLaunch& launch);
  void enqueue(const PreparedLaunch& launch, const LoadedKernel& kernel);
  void wait(std::string_view doing) const;

  const Driver& driver_;
  int ordinal_;
  std::string description_;
  Target target_;
  int multiprocessors_ = 0;
  Context context_ = nullptr;
  StreamHandle stream_ = nullptr;
  OnceMap<Entry> entries_;
  std::mutex failure_mutex_;  // held by a launch that may write the record
  DevicePointer failure_ = nullptr;
};

}  // namespace tegula::detail::cuda
