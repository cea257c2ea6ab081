#include "backends/cpu/cpu_backend.hpp"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/check/interpreter.hpp"
#include "backends/generators/dump.hpp"
#include "support/slow_notice.hpp"
#include "support/subprocess.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::cpu {
namespace {

std::optional<int> count_in(const char* variable, std::string_view unit, int most) {
  const auto setting = environment(variable);
  if (!setting) return std::nullopt;
  const auto count = parse_count(*setting);
  if (!count || *count < 1 || *count > most)
    fail("{} is {}, but must be a number of {} from 1 to {}", variable, quote(*setting), unit, most);
  return static_cast<int>(*count);
}

std::optional<std::filesystem::path> find_compiler() {
  if (const auto chosen = environment("TEGULA_CXX")) {
    if (auto found = find_program(*chosen)) return found;
    fail("TEGULA_CXX is {}, which is not a program that can be run; name g++ or clang++, with no options",
         quote(*chosen));
  }
  for (const char* name : {"g++", "clang++", "c++"}) {
    if (auto found = find_program(name)) return found;
  }
  return std::nullopt;
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings{.compiler = find_compiler()};
  settings.threads = count_in("TEGULA_CPU_THREADS", "threads", 4096).value_or(settings.threads);
  if (const auto limit = count_in("TEGULA_CXX_SECONDS", "seconds", 86400))
    settings.compile_limit = std::chrono::seconds(*limit);
  try {
    if (const auto name = environment("TEGULA_CPU_TARGET")) settings.target = Target::named(*name);
  } catch (const Error& error) {
    fail("TEGULA_CPU_TARGET: {}", error.what());
  }
  return settings;
}

CpuBackend& CpuBackend::get() {
  // Never destroyed, so that a global tensor can still free itself.
  static auto* const instance = new CpuBackend(Settings::from_environment());
  return *instance;
}

CpuBackend::CpuBackend(const Settings& settings)
    : HostBackend("cpu"), target_(settings.target), threads_(settings.threads) {
  if (settings.compiler) compiler_.emplace(*settings.compiler, target_, settings.compile_limit);
}

std::string CpuBackend::description() const {
  if (!compiler_) return "the CPU, interpreted for want of a compiler";
  return text("the CPU, with {} on {} thread{}", target_.name(), threads_.threads(), threads_.threads() > 1 ? "s" : "");
}

const LoadedKernel& CpuBackend::loaded(const PreparedLaunch& launch, Compiler& compiler) {
  std::string key = "cpu" + launch.specialization.key();
  append_bytes(key, reinterpret_cast<std::uintptr_t>(&compiler));
  return launch.kernel->built<LoadedKernel>(key, [&] {
    const ir::Function& function = launch.kernel->function();
    const SlowCompileNotice notice(function.name, "the CPU");
    LoadedKernel kernel{generate(function, launch.specialization, target_)};
    const std::string source = std::exchange(kernel.generated.source, {});
    dump_file(launch, text(".{}.cpp", target_.name()), source);
    kernel.program = reinterpret_cast<void (*)(Call*)>(compiler.load(source, Contraction::off, function.name));
    for (const DType operands : kernel.generated.matmuls) {
      kernel.matmuls.push_back(reinterpret_cast<void (*)(const Matmul*)>(
          compiler.load(product_source(operands), Contraction::fast, function.name)));
    }
    return kernel;
  });
}

void CpuBackend::get_ready(const PreparedLaunch& launch) {
  dump_if_asked(launch, "");
  if (compiler_) return void(loaded(launch, *compiler_));
  std::call_once(has_warned_, [] {
    std::fputs("tegula: kernels are interpreted, which is slow: there is no g++, clang++ or c++ on the PATH\n", stderr);
  });
}

std::optional<Failure> CpuBackend::run(const PreparedLaunch& launch) {
  return compiler_ ? execute(loaded(launch, *compiler_), launch, threads_) : check::interpret(launch);
}

/// No vector then straddles two cache lines, and a large tensor's rows do not each need an entry in the TLB.
std::byte* CpuBackend::allocate(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t alignment = bytes >= huge_page ? huge_page : scratch_alignment;
  // New memory must be zero, which only calloc gives without touching it. The block's start is kept just below.
  void* const block = std::calloc(bytes + alignment + sizeof(void*), 1);
  if (block == nullptr) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(block);
  std::byte* const address = static_cast<std::byte*>(block) + (round_up(start + sizeof block, alignment) - start);
  std::memcpy(address - sizeof block, &block, sizeof block);
  if (bytes >= huge_page) madvise(address, bytes, MADV_HUGEPAGE);
  return address;
}

void CpuBackend::free(std::byte* address) noexcept {
  void* block = nullptr;
  std::memcpy(&block, address - sizeof block, sizeof block);
  std::free(block);
}

}  // namespace tegula::detail::cpu
