// The `tegula` command. It is in the library so that the executable and the Python package share it.
#include <iostream>
#include <tegula/detail/interop.hpp>

#include "backends/cpu/cpu_backend.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/generators/gpu_code.hpp"
#include "backends/tileir/assembler.hpp"
#include "backends/vulkan/devices.hpp"
#include "support/disk_cache.hpp"
#include "support/subprocess.hpp"
#include "support/text.hpp"

namespace tegula::detail::interop {
namespace {

constexpr std::string_view usage = R"(Usage: tegula [COMMAND]

  info         The devices and tools found, and what to install for those missing. This is the default
  cache        Where compiled kernels are kept, and how much room they take
  cache clear  Removes them
  prefix       Where Tegula is installed, for CMAKE_PREFIX_PATH
  --version
  --help
)";

/// Prints one line of the report: the result of `find`, or its error. Returns false after an error.
bool report(const std::string& name, const std::function<std::string()>& find) {
  try {
    std::cout << text("  {:<14}{}\n", name, find());
    return true;
  } catch (const Error& error) {
    std::cout << text("  {:<14}unavailable: {}\n", name, error.what());
    return false;
  }
}

const cuda::Driver& found_driver() {
  if (cuda::Driver::find() == nullptr) throw Error(cuda::Driver::why_absent());
  return *cuda::Driver::find();
}

std::string compiler_version() {
  const auto program = cpu::Settings::from_environment().compiler;
  if (!program) fail("none was found, so the CPU's kernels are interpreted; install g++ or clang, or set TEGULA_CXX");
  const auto [failure, output] = run_program({*program, "--version"}, std::chrono::seconds(30));
  if (!failure.empty()) fail("{} {} when asked for its version", quote(program->string()), failure);
  return text("{}, at {}", output.substr(0, output.find('\n')), program->string());
}

std::string describe_cache() {
  const auto cache = DiskCache::from_environment();
  if (!cache) return "off: TEGULA_CACHE_MB is 0, or neither TEGULA_CACHE_DIR nor HOME is set";
  const auto [entries, bytes] = cache->usage();
  const bool is_ignored = std::filesystem::exists(cache->folder()) && !cache->is_private();
  return text("{}: {} kernel{}, {:.1f} of {} MiB{}", cache->folder().string(), entries, entries == 1 ? "" : "s",
              static_cast<double>(bytes) / (1 << 20), cache->max_bytes() >> 20,
              is_ignored ? "; not used, since another user could write to it" : "");
}

std::string describe_vulkan(int ordinal) {
  vulkan::VulkanBackend& gpu = vulkan::open_device(ordinal);
  const vulkan::Capabilities& has = gpu.capabilities(true);
  const std::string matrices = join(has.matrices, ", ", [](const gpu::MatrixInstruction& each) {
    return text("{} {}x{}x{}", each.dtypes[0], each.rows, each.columns, each.depth);
  });
  const auto arithmetic = [&](DType dtype) {
    return text("{}: {} fma, {} subnormal numbers", dtype, has.controls(dtype).is_fused ? "native" : "emulated",
                has.controls(dtype).keeps_subnormals ? "keeps" : "may flush");
  };
  const std::array lines{
      text("{}, through {}{}", gpu.description(), gpu.driver(),
           vulkan::is_software(ordinal) ? "; software, so it is used only by name" : ""),
      text("subgroups of {}, up to {} threads, {} KiB of shared memory, {}64-bit atomics", has.subgroup_size,
           has.max_threads, has.shared_bytes >> 10, has.has_64_bit_atomics ? "" : "no "),
      text("{}; {}", arithmetic(DType::f32), has.has_f64 ? arithmetic(DType::f64) : "no f64"),
      "cooperative matrices: " + (matrices.empty() ? "none" : matrices)};
  return join(lines, "\n" + std::string(16, ' '));
}

/// Fails only for a wrong setting. Having no GPU is not an error.
int show_info() {
  std::cout << "Tegula " TEGULA_VERSION "\n\nTools\n";
  report("NVIDIA driver", [] { return "for CUDA " + found_driver().version_name(); });
  report("NVRTC", [] {
    const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get();
    nvrtc.require_driver();
    return text("{}, at {}", nvrtc.version(), nvrtc.file());
  });
  report("tileiras", [] { return tileir::Assembler::get().description(); });
  report("C++ compiler", compiler_version);

  std::cout << "\nDevices\n";
  const auto report_gpu = [](const std::string& name, Generator generator, std::string_view tool) {
    report(name, [&] {
      const Device gpu = Device::named(name);
      const bool compiles = !why_no_compiler(generator, cuda::Target{gpu.compute_capability()});
      return text("{}, sm_{}, {} multiprocessors{}", gpu.description(), gpu.compute_capability(), gpu.multiprocessors(),
                  compiles ? "" : text("; without {} for it, it runs only bundles", tool));
    });
  };
  for (int ordinal = 0; ordinal < Device::cuda_count(); ++ordinal) {
    report_gpu(text("cuda:{}", ordinal), Generator::own, "an NVRTC");
    report_gpu(text("tileir:{}", ordinal), Generator::tile_ir, "a tileiras");
  }
  if (Device::cuda_count() == 0) {
    report("cuda, tileir", [] {
      return cuda::Driver::find() == nullptr ? "unavailable: they need the NVIDIA driver"
                                             : "unavailable: the driver sees no GPU; check CUDA_VISIBLE_DEVICES";
    });
  }
  for (int ordinal = 0; ordinal < Device::vulkan_count(); ++ordinal)
    report(text("vulkan:{}", ordinal), [&] { return describe_vulkan(ordinal); });
  if (Device::vulkan_count() == 0) report("vulkan", [] { return "unavailable: " + vulkan::why_absent(); });
  report("cpu", [] { return Device::cpu().description(); });
  report("check", [] { return Device::check().description(); });

  std::cout << "\nIn use\n";
  const bool has_device = report("device", [] { return Device::best().name(); });
  return report("cache", describe_cache) && has_device ? 0 : 1;
}

std::string clear_cache() {
  const auto cache = DiskCache::from_environment();
  if (!cache) return describe_cache();
  const std::size_t removed = cache->clear();
  return text("removed {} kernel{} from {}", removed, removed == 1 ? "" : "s", cache->folder().string());
}

}  // namespace

int run_command(std::span<const std::string> arguments, const std::string& prefix) try {
  const std::string command = join(arguments, " ");
  int status = 0;
  if (arguments.empty() || command == "info") {
    status = show_info();
  } else if (command == "cache") {
    std::cout << describe_cache() << '\n';
  } else if (command == "cache clear") {
    std::cout << clear_cache() << '\n';
  } else if (command == "prefix") {
    std::cout << prefix << '\n';
  } else if (command == "--version") {
    std::cout << TEGULA_VERSION "\n";
  } else if (contains(arguments, "--help") || contains(arguments, "-h")) {
    std::cout << usage;
  } else {
    std::cerr << "tegula: " << quote(command) << " is not a command\n\n" << usage;
    return 2;
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
  return status;
} catch (const std::exception& error) {
  std::cerr << "tegula: " << error.what() << '\n';
  return 1;
}

}  // namespace tegula::detail::interop
