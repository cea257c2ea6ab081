#include "backends/cuda/compile.hpp"

#include <atomic>

#include "backends/cuda/nvrtc.hpp"
#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/once_map.hpp"
#include "support/source_writer.hpp"

namespace tegula::detail::cuda {
namespace {

std::atomic<int> compilations{0};

/// The number that stands just before `label` in ptxas's report, as in "168 registers".
int figure_before(std::string_view log, std::string_view label) {
  const std::size_t end = log.find(label);
  const std::size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  const auto figure = end != std::string_view::npos ? parse_count(log.substr(begin, end - begin)) : std::nullopt;
  if (!figure) bug("ptxas's report has no \"{}\":\n{}", label, log);
  return static_cast<int>(*figure);
}

KernelResources read_resources(const GeneratedKernel& kernel, const std::string& log) {
  const std::string_view report = std::string_view(log).substr(std::min(log.find("Function properties"), log.size()));
  KernelResources resources;
  resources.threads = kernel.threads;
  resources.shared_bytes = kernel.shared_bytes;
  resources.registers = figure_before(report, " registers");
  resources.stack_bytes = figure_before(report, " bytes stack frame");
  resources.spill_bytes = figure_before(report, " bytes spill stores") + figure_before(report, " bytes spill loads");
  resources.log = log;
  if (resources.registers < kernel.least_registers && log.find("setmaxnreg") == std::string::npos) {
    bug("{} starts with {} registers, too few to share out {}", kernel.entry, resources.registers,
        kernel.least_registers);
  }
  return resources;
}

const Nvrtc& nvrtc_for(const std::string& name, Target target) {
  try {
    return Nvrtc::get(target);
  } catch (const Error& error) {
    fail("cannot compile kernel {} for {}: {}", quote(name), target.name(), error.what());
  }
}

}  // namespace

const CompiledKernel& compile(const GeneratedKernel& kernel, Target target, const std::string& name) {
  static auto* const in_memory = new OnceMap<CompiledKernel>;
  const Nvrtc& nvrtc = nvrtc_for(name, target);
  const std::string key = digest(text("{} {}\n{}", nvrtc.version(), join(nvrtc.options(target), " "), kernel.source));
  return in_memory->get(key, [&] {
    // An entry is the log, a zero byte, and the cubin.
    const std::optional<DiskCache> disk = DiskCache::from_environment();
    if (const auto entry = disk ? disk->find(key) : std::nullopt) {
      const std::size_t split = entry->find('\0');
      return CompiledKernel{key, entry->substr(split + 1), read_resources(kernel, entry->substr(0, split))};
    }
    ++compilations;
    const Binary binary = nvrtc.compile(with_exact_lines(kernel.source), target, name);
    CompiledKernel compiled{key, binary.cubin, read_resources(kernel, binary.log)};
    if (disk) disk->store(key, binary.log + '\0' + binary.cubin);
    return compiled;
  });
}

int compilation_count() { return compilations; }

}  // namespace tegula::detail::cuda
