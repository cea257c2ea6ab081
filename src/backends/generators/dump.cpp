#include "backends/generators/dump.hpp"

#include "backends/cuda/compile.hpp"
#include "backends/cuda/explain.hpp"
#include "backends/generators/gpu_code.hpp"
#include "backends/tileir/bytecode.hpp"
#include "backends/tileir/lowering/lower.hpp"
#include "backends/vulkan/devices.hpp"
#include "ir/printer.hpp"
#include "runtime/device/backend.hpp"
#include "support/hash.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula {

using namespace detail;

namespace {

void write_dump(const std::filesystem::path& folder, const PreparedLaunch& launch, const std::string& suffix,
                std::string_view contents) {
  const ir::Function& function = launch.kernel->function();
  const std::string variant = digest(ir::print(function) + launch.specialization.key()).substr(0, 8);
  const auto path = folder / text("{}-{}{}", identifier(function.name), variant, suffix);
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  if (!publish_file(path, contents)) fail("TEGULA_DUMP_DIR: cannot write {}", quote(path.string()));
}

}  // namespace

std::string Launch::cuda_source(std::string_view target) const {
  const PreparedLaunch launch = prepare(*this);
  return cuda::generate(launch.kernel->function(), launch.specialization, cuda::Target::named(target)).source;
}

KernelResources Launch::cuda_resources(std::string_view target) const {
  const PreparedLaunch launch = prepare(*this);
  const ir::Function& function = launch.kernel->function();
  const cuda::Target chosen = cuda::Target::named(target);
  return cuda::compile(cuda::generate(function, launch.specialization, chosen), chosen, function.name).resources;
}

std::string Launch::explain(std::string_view target) const {
  const PreparedLaunch launch = prepare(*this);
  const ir::Function& function = launch.kernel->function();
  if (auto* gpu = dynamic_cast<vulkan::VulkanBackend*>(launch.backend); gpu != nullptr && target.empty())
    return gpu->explain(launch);
  const int own = launch.backend->is_gpu() ? launch.backend->compute_capability() : cuda::Target().sm;
  const cuda::Target chosen = target.empty() ? cuda::Target{own} : cuda::Target::named(target);
  const cuda::GeneratedKernel kernel = cuda::generate(function, launch.specialization, chosen);
  return cuda::explain(function, kernel, cuda::compile(kernel, chosen, function.name).resources, chosen);
}

void detail::dump_file(const PreparedLaunch& launch, const std::string& suffix, std::string_view contents) {
  if (const auto folder = environment("TEGULA_DUMP_DIR")) write_dump(*folder, launch, suffix, contents);
}

void detail::dump_if_asked(const PreparedLaunch& launch, const std::string& target) {
  const auto folder = environment("TEGULA_DUMP_DIR");
  if (!folder) return;
  const std::string target_name = environment("TEGULA_DUMP_TARGET").value_or(target);
  launch.kernel->built<bool>(text("dump {} {} {}", quote(*folder), target_name, launch.specialization.key()), [&] {
    const ir::Function& function = launch.kernel->function();
    const auto write = [&](const std::string& suffix, std::string_view contents) {
      write_dump(*folder, launch, suffix, contents);
    };
    write(".ir", ir::print(function));
    if (target_name.empty()) return true;
    cuda::Target chosen;
    try {
      chosen = cuda::Target::named(target_name);
    } catch (const Error& error) {
      fail("TEGULA_DUMP_TARGET: {}", error.what());
    }
    if (launch.specialization.generator == Generator::tile_ir) {
      const tileir::Module module = tileir::lower(function, launch.specialization, chosen).module;
      write(text(".{}.tileir", chosen.name()), tileir::print(module));
      write(text(".{}.tileirbc", chosen.name()), tileir::write_bytecode(module, tileir::BytecodeVersion::v13_3));
      write(text(".{}.cubin", chosen.name()), compile_for_gpu(function, launch.specialization, chosen).cubin);
      return true;
    }
    std::string passes;
    const auto note = [&](std::string_view pass, const std::string& printed) {
      passes += text("// After {}\n{}\n", pass, printed);
    };
    const cuda::GeneratedKernel generated = cuda::generate(function, launch.specialization, chosen, note);
    write(text(".{}.passes", chosen.name()), passes);
    write(text(".{}.cu", chosen.name()), generated.source);
    const cuda::CompiledKernel& compiled = cuda::compile(generated, chosen, function.name);
    const KernelResources& used = compiled.resources;
    write(text(".{}.cubin", chosen.name()), compiled.cubin);
    write(text(".{}.txt", chosen.name()),
          text("threads {}\nregisters {}\nshared_bytes {}\nstack_bytes {}\nspill_bytes {}\n\n{}", used.threads,
               used.registers, used.shared_bytes, used.stack_bytes, used.spill_bytes, used.log));
    return true;
  });
}

}  // namespace tegula
