#include "backends/driver/loader.hpp"

#include "backends/bundles/registry.hpp"
#include "support/hash.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

[[gnu::hot]] i64 LoadedKernel::blocks_for(i64 programs) const {
  if (!generated.is_persistent) return programs;
  // The driver gives each of Tile IR's blocks a whole cluster.
  return generator == Generator::own ? generated.persistent_blocks(programs, resident_blocks)
                                     : std::min(programs, std::max<i64>(resident_blocks / generated.cluster_blocks, 1));
}

Variants::Variant& Variants::variant(std::uint32_t late_inputs) {
  for (Variant& known : variants_) {
    if (known.late_inputs == late_inputs) return known;
  }
  return variants_.emplace_back(Variant{late_inputs});
}

void Variants::add(std::uint32_t late_inputs, const LoadedKernel& kernel) { variant(late_inputs).kernel = &kernel; }

[[gnu::hot]] Variants::Choice Variants::choose(std::uint32_t late_inputs, bool can_chain) {
  constexpr int often = 16;
  constexpr std::size_t max_variants = 16;
  const LoadedKernel* any = nullptr;
  const Variant* fitting = nullptr;
  for (const Variant& known : variants_) {
    if (known.kernel == nullptr) continue;
    if (known.late_inputs == late_inputs) return {known.kernel, can_chain};
    any = known.kernel;
    if ((late_inputs & ~known.late_inputs) != 0) continue;
    if (fitting == nullptr || std::popcount(known.late_inputs) < std::popcount(fitting->late_inputs)) fitting = &known;
  }
  const LoadedKernel* const fitting_kernel = fitting != nullptr ? fitting->kernel : nullptr;
  // With no late input, usually nothing is running, and every variant is as fast.
  if (late_inputs != 0 && variants_.size() < max_variants && ++variant(late_inputs).times_wanted >= often) return {};
  return fitting_kernel != nullptr ? Choice{fitting_kernel, can_chain} : Choice{any, false};
}

std::string Loader::key(std::string prefix, const PreparedLaunch& launch) const {
  append_bytes(prefix, reinterpret_cast<std::uintptr_t>(this));
  return prefix + launch.specialization.key();
}

Variants& Loader::variants_of(const PreparedLaunch& launch) {
  return *launch.kernel->built<std::unique_ptr<Variants>>(key("variants", launch), std::make_unique<Variants>);
}

const LoadedKernel& Loader::load(PreparedLaunch launch, std::uint32_t late_inputs) {
  launch.specialization.late_inputs = late_inputs;
  return launch.kernel->built<LoadedKernel>(key("cuda", launch), [&] {
    const RelaxedScope scope = gpu_.enter_relaxed();
    const Driver& driver = gpu_.driver;
    const GpuCode code = bundles::find_or_compile(launch, gpu_.target);
    LoadedKernel kernel{code};
    const GeneratedKernel& generated = kernel.generated;
    const bool is_own = kernel.generator == Generator::own;
    const std::string doing = text("load kernel {} on {}", quote(launch.kernel->function().name), gpu_.name);
    kernel.entry = entries_.get(digest(code.cubin) + generated.entry, [&] {
      Module module = gpu_.load_module(code.cubin, doing);
      Entry entry = nullptr;
      driver.check(driver.module_get_entry(&entry, module, generated.entry.c_str()), doing);
      if (is_own)
        driver.check(
            driver.entry_set_attribute(entry, entry_attribute_max_dynamic_shared_bytes, generated.shared_bytes), doing);
      return entry;
    });
    int blocks = kernel.occupancy;
    if (is_own)
      driver.check(driver.resident_blocks(&blocks, kernel.entry, generated.threads, generated.shared_bytes), doing);
    kernel.resident_blocks = is_own || blocks > 0 ? std::max(blocks, 1) * gpu_.multiprocessors : few_programs_limit - 1;
    return kernel;
  });
}

}  // namespace tegula::detail::cuda
