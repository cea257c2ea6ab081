// NVIDIA's run-time compiler, version 12 or 13, loaded when the first kernel needs it.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/target.hpp"
#include "support/system.hpp"

namespace tegula::detail::cuda {

struct Binary {
  std::string cubin;
  std::string log;  // with ptxas's report
};

class Nvrtc {
 public:
  /// The one that TEGULA_NVRTC names; or else the newest that knows the target, and if possible suits the driver.
  /// Throws an Error that says which to install.
  static const Nvrtc& get(std::optional<Target> target = std::nullopt);
  /// Throws likewise if the driver cannot load its code.
  void require_driver() const;

  /// As in "13.0".
  std::string version() const;
  const std::string& file() const { return file_; }
  std::vector<std::string> options(Target target) const;
  /// `kernel` names the kernel in errors.
  Binary compile(const std::string& source, Target target, const std::string& kernel) const {
    return compile(source, target, kernel, options(target), "tegula_prelude.cu");
  }
  Binary compile(const std::string& source, Target target, const std::string& kernel,
                 const std::vector<std::string>& flags, const char* file) const;

 private:
  struct Found;

  explicit Nvrtc(const SharedLibrary& library);

  using Program = struct ProgramState*;

  std::string file_;
  int major_ = 0;
  int minor_ = 0;
  std::vector<int> architectures_;
  const char* (*error_string_)(int) = nullptr;
  int (*create_)(Program*, const char* source, const char* name, int, const char* const*, const char* const*) = nullptr;
  int (*destroy_)(Program*) = nullptr;
  int (*compile_)(Program, int count, const char* const* options) = nullptr;
  int (*log_size_)(Program, std::size_t*) = nullptr;
  int (*log_)(Program, char*) = nullptr;
  int (*cubin_size_)(Program, std::size_t*) = nullptr;
  int (*cubin_)(Program, char*) = nullptr;
};

}  // namespace tegula::detail::cuda
