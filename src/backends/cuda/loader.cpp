#include "backends/cuda/loader.hpp"

#include "backends/cuda/compile.hpp"
#include "backends/dump.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

i64 LoadedKernel::blocks_for(i64 programs) const {
  return generated.is_persistent ? generated.persistent_blocks(programs, resident_blocks) : programs;
}

Variants::Form& Variants::form(std::uint32_t late_inputs) {
  for (Form& known : forms_) {
    if (known.late_inputs == late_inputs) return known;
  }
  return forms_.emplace_back(Form{late_inputs});
}

void Variants::add(std::uint32_t late_inputs, const LoadedKernel& kernel) { form(late_inputs).kernel = &kernel; }

Variants::Choice Variants::choose(std::uint32_t late_inputs, bool can_chain) {
  constexpr int often = 16;
  constexpr std::size_t max_forms = 16;
  const LoadedKernel* any = nullptr;
  const Form* fitting = nullptr;
  for (const Form& known : forms_) {
    if (known.kernel == nullptr) continue;
    if (known.late_inputs == late_inputs) return {known.kernel, can_chain};
    any = known.kernel;
    if ((late_inputs & ~known.late_inputs) != 0) continue;
    if (fitting == nullptr || std::popcount(known.late_inputs) < std::popcount(fitting->late_inputs)) fitting = &known;
  }
  const LoadedKernel* const fitting_kernel = fitting != nullptr ? fitting->kernel : nullptr;
  // With no input late, most often nothing is running, and any form is as fast.
  if (late_inputs != 0 && forms_.size() < max_forms && ++form(late_inputs).times_wanted >= often) return {};
  return fitting_kernel != nullptr ? Choice{fitting_kernel, can_chain} : Choice{any, false};
}

std::string Loader::key(std::string prefix, const PreparedLaunch& launch) const {
  append_bytes(prefix, reinterpret_cast<std::uintptr_t>(this));
  return prefix + launch.facts.key();
}

Variants& Loader::variants_of(const PreparedLaunch& launch) {
  return *launch.kernel->built<std::unique_ptr<Variants>>(key("variants", launch), std::make_unique<Variants>);
}

const LoadedKernel& Loader::load(PreparedLaunch launch, std::uint32_t late_inputs) {
  launch.facts.late_inputs = late_inputs;
  return launch.kernel->built<LoadedKernel>(key("cuda", launch), [&] {
    const RelaxedScope scope = gpu_.enter_relaxed();
    const Driver& driver = gpu_.driver;
    const ir::Function& function = launch.kernel->function();
    dump_if_asked(launch, gpu_.target.name());
    LoadedKernel kernel{generate(function, launch.facts, gpu_.target)};
    const GeneratedKernel& generated = kernel.generated;
    const CompiledKernel& compiled = compile(generated, gpu_.target, function.name);
    const std::string doing = text("load kernel {} on {}", quote(function.name), gpu_.name);
    kernel.entry = entries_.get(compiled.key, [&] {
      Module module = nullptr;
      Entry entry = nullptr;
      driver.check(driver.module_load(&module, compiled.cubin.data(), 0, nullptr, nullptr), doing);
      driver.check(driver.module_get_entry(&entry, module, generated.entry.c_str()), doing);
      driver.check(driver.entry_set_attribute(entry, entry_attribute_max_dynamic_shared_bytes, generated.shared_bytes),
                   doing);
      return entry;
    });
    int blocks = 0;
    driver.check(driver.resident_blocks(&blocks, kernel.entry, generated.threads, generated.shared_bytes), doing);
    kernel.resident_blocks = std::max(blocks, 1) * gpu_.multiprocessors;
    kernel.generated.source = {};
    return kernel;
  });
}

}  // namespace tegula::detail::cuda
