#include "backends/cuda/nvrtc.hpp"

#include <algorithm>
#include <memory>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/find_nvrtc.hpp"
#include "support/integers.hpp"
#include "support/once_map.hpp"
#include "support/slow_notice.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

namespace fs = std::filesystem;

/// The newest release of a major version knows every card that an earlier one does.
std::string how_to_install(int major) {
  return text(
      "Install the CUDA toolkit's latest release of {0}, or run `pip install {1} --upgrade` and, outside Python, set "
      "TEGULA_NVRTC to its libnvrtc.so.{0}; or set TEGULA_DEVICE=cpu",
      major, major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}

int newest_for_driver() { return Driver::find() == nullptr || Driver::find()->loads_code_of(13) ? 13 : 12; }

/// NVRTC opens its built-ins by name alone, which fails in a folder that the loader does not search.
void preload_builtins_beside(const fs::path& library) {
  std::error_code error;
  std::string ignored;
  for (fs::directory_iterator file(library.parent_path(), error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    if (file->path().filename().string().starts_with("libnvrtc-builtins.so."))
      SharedLibrary::open(file->path(), ignored);
  }
}

}  // namespace

struct Nvrtc::Found {
  std::vector<Nvrtc> usable;  // the newest first
  std::string reasons;        // why others are not

  explicit Found(const std::vector<std::string>& paths) {
    std::vector<SharedLibrary> seen;
    for (const std::string& path : paths) {
      const auto library = SharedLibrary::open(path, reasons);
      if (!library || std::ranges::any_of(seen, [&](const SharedLibrary& other) { return library->is_same_as(other); }))
        continue;
      seen.push_back(*library);
      try {
        usable.push_back(Nvrtc(*library));
        preload_builtins_beside(library->file());
      } catch (const Error& error) {
        reasons += text("{}{}", reasons.empty() ? "" : "; ", error.what());
      }
    }
    std::ranges::stable_sort(usable, std::greater(),
                             [](const Nvrtc& one) { return std::pair(one.major_, one.minor_); });
  }
};

const Nvrtc& Nvrtc::get(std::optional<Target> target) {
  // A failed search is remembered too, since each launch from a bundle may ask.
  static auto* const searches = new OnceMap<Found>;
  const auto chosen = environment("TEGULA_NVRTC");
  const int first = chosen ? 13 : newest_for_driver();
  const Nvrtc* unsuited = nullptr;
  std::string reasons;
  // One that is too new for the driver comes last. It still serves for bundles and reports.
  for (const int major : {first, first == 13 ? 12 : 13}) {
    const Found& found = searches->get(chosen ? "chosen " + *chosen : std::to_string(major),
                                       [&] { return Found(chosen ? std::vector{*chosen} : nvrtc_paths(major)); });
    for (const Nvrtc& nvrtc : found.usable) {
      if (!target || contains(nvrtc.architectures_, target->sm)) return nvrtc;
      if (unsuited == nullptr) unsuited = &nvrtc;
    }
    reasons += (reasons.empty() ? "" : "; ") + found.reasons;
    if (chosen) break;
  }
  if (unsuited != nullptr)
    fail("NVRTC {} does not know {}; it is at {}. {}", unsuited->version(), target.value_or(Target()).name(),
         quote(unsuited->file_), how_to_install(newest_for_driver()));
  // Version 12 serves every driver.
  fail("NVRTC, which compiles GPU kernels, was not found ({}). {}", reasons, how_to_install(12));
}

void Nvrtc::require_driver() const {
  if (Driver::find() == nullptr || Driver::find()->loads_code_of(major_)) return;
  fail(
      "NVRTC {}, at {}, makes code that the NVIDIA driver, which is for CUDA {}, cannot load. {}; or upgrade the "
      "driver",
      version(), quote(file_), Driver::find()->version_name(), how_to_install(Driver::find()->version / 1000));
}

Nvrtc::Nvrtc(const SharedLibrary& library) : file_(library.file()) {
  int (*get_version)(int*, int*) = nullptr;
  library.load(get_version, "nvrtcVersion");
  if (get_version(&major_, &minor_) != 0 || major_ < 12)
    fail("NVRTC {} is too old; install version 12 or 13", version());
  int (*count_architectures)(int*) = nullptr;
  int (*list_architectures)(int*) = nullptr;
  library.load(count_architectures, "nvrtcGetNumSupportedArchs");
  library.load(list_architectures, "nvrtcGetSupportedArchs");
  int count = 0;
  count_architectures(&count);
  architectures_.resize(count);
  list_architectures(architectures_.data());
  library.load(error_string_, "nvrtcGetErrorString");
  library.load(create_, "nvrtcCreateProgram");
  library.load(destroy_, "nvrtcDestroyProgram");
  library.load(compile_, "nvrtcCompileProgram");
  library.load(log_size_, "nvrtcGetProgramLogSize");
  library.load(log_, "nvrtcGetProgramLog");
  library.load(cubin_size_, "nvrtcGetCUBINSize");
  library.load(cubin_, "nvrtcGetCUBIN");
}

std::string Nvrtc::version() const { return text("{}.{}", major_, minor_); }

std::vector<std::string> Nvrtc::options(Target target) const {
  // 177 and 550 are about unused variables, which generated code has.
  std::vector<std::string> list{"--gpu-architecture=" + target.compiler_name(),
                                "--std=c++17",
                                "--generate-line-info",
                                "--ptxas-options=-v",
                                "--diag-suppress=39,177,550",
                                "--fmad=false"};
  // From 12.9 NVRTC has a cache of its own, and a hit in it comes without ptxas's report.
  if (major_ > 12 || minor_ >= 9) list.emplace_back("--no-cache");
  return list;
}

Binary Nvrtc::compile(const std::string& source, Target target, const std::string& kernel,
                      const std::vector<std::string>& flags, const char* file) const {
  const SlowCompileNotice notice(kernel, target.name());
  Binary binary;
  const auto check = [&](int result) {
    if (result == 0) return;
    fail("NVRTC {} failed on kernel {} for {}: {}\n{}", version(), quote(kernel), target.name(), error_string_(result),
         binary.log);
  };
  Program program = nullptr;
  check(create_(&program, source.c_str(), file, 0, nullptr, nullptr));
  const std::unique_ptr<Program, decltype(destroy_)> owner(&program, destroy_);

  std::vector<const char*> pointers;
  for (const std::string& flag : flags) pointers.push_back(flag.c_str());
  const int compiled = compile_(program, count_of(pointers), pointers.data());
  std::size_t size = 0;
  check(log_size_(program, &size));
  binary.log.resize(size);
  check(log_(program, binary.log.data()));
  std::erase(binary.log, '\0');
  check(compiled);
  check(cubin_size_(program, &size));
  binary.cubin.resize(size);
  check(cubin_(program, binary.cubin.data()));
  if (binary.cubin.empty())
    fail("NVRTC {} gave no code for kernel {} for {}; reinstall it\n{}", version(), quote(kernel), target.name(),
         binary.log);
  return binary;
}

}  // namespace tegula::detail::cuda
