// The `cpu` device: kernels compiled to native code, and run on a pool of threads.
#pragma once

#include "backends/cpu/compiler.hpp"
#include "backends/cpu/execute.hpp"
#include "runtime/device/host_backend.hpp"

namespace tegula::detail::cpu {

struct Settings {
  Target target = Target::native();
  int threads = usable_processors();
  /// Without one, kernels are interpreted.
  std::optional<std::filesystem::path> compiler{};
  std::chrono::seconds compile_limit{300};

  /// Throws an Error that names the variable at fault.
  static Settings from_environment();
};

class CpuBackend final : public HostBackend {
 public:
  /// The one that users get, with the environment's settings.
  static CpuBackend& get();
  explicit CpuBackend(const Settings& settings);

  std::string description() const override;
  void get_ready(const PreparedLaunch& launch) override;
  std::optional<Failure> run(const PreparedLaunch& launch) override;
  int multiprocessors() const override { return threads_.threads(); }

  Target target() const { return target_; }
  ThreadPool& thread_pool() { return threads_; }
  int compilations() const { return compiler_ ? compiler_->runs() : 0; }

 private:
  const LoadedKernel& loaded(const PreparedLaunch& launch, Compiler& compiler);
  std::byte* allocate(std::size_t bytes) override;
  void free(std::byte* address) noexcept override;

  Target target_;
  std::optional<Compiler> compiler_;
  ThreadPool threads_;
  std::once_flag has_warned_;
};

}  // namespace tegula::detail::cpu
