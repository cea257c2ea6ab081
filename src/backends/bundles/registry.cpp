#include "backends/bundles/registry.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <tegula/bundle.hpp>

#include "backends/bundles/format.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/generators/dump.hpp"
#include "backends/tileir/lowering/lower.hpp"
#include "support/hash.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula {
namespace detail::bundles {
namespace {

constexpr std::size_t most_bundle_bytes = std::size_t{4} << 30;

std::atomic<int> fallbacks{0};

bool is_loadable(const Entry& entry) {
  const cuda::Driver* driver = cuda::Driver::find();
  return driver == nullptr || driver->loads_code_of(entry.code.cuda_version());
}

class Registry {
 public:
  /// Made on first use and never destroyed, since embedded bundles arrive before main.
  static Registry& get() {
    static auto* const instance = new Registry;
    return *instance;
  }

  void embed(std::string_view bytes) {
    const std::lock_guard lock(mutex_);
    embedded_.push_back(bytes);
  }

  void load(const std::string& path) {
    const std::lock_guard lock(mutex_);
    add_file(path, "load_bundle");
  }

  /// Null if the process has no bundle. Entries are never removed.
  std::optional<std::vector<const Entry*>> named(const std::string& name) {
    const std::lock_guard lock(mutex_);
    read_new_bundles();
    if (digests_.empty()) return std::nullopt;
    std::vector<const Entry*> found;
    for (auto [at, end] = entries_.equal_range(name); at != end; ++at) found.push_back(&at->second);
    return found;
  }

  bool has_any(Generator generator, int sm) {
    const std::lock_guard lock(mutex_);
    read_new_bundles();
    return std::ranges::any_of(entries_, [&](const auto& named_entry) {
      return named_entry.second.code.generator == generator && named_entry.second.sm == sm;
    });
  }

 private:
  void read_new_bundles() {
    for (; !embedded_.empty(); embedded_.pop_back()) add(embedded_.back(), "an embedded bundle");
    std::istringstream paths(environment("TEGULA_BUNDLES").value_or(""));
    for (std::string path; std::getline(paths, path, ':');) {
      if (path.empty() || from_environment_.contains(path)) continue;
      add_file(path, "TEGULA_BUNDLES");
      from_environment_.insert(path);
    }
  }

  void add_file(const std::string& path, std::string_view asker) {
    const auto bytes = read_file(path, most_bundle_bytes);
    if (!bytes) fail("{}: {} is not a file of up to 4 GiB that can be read", asker, quote(path));
    add(*bytes, text("{}: the bundle {}", asker, quote(path)));
  }

  void add(std::string_view bytes, const std::string& subject) {
    const std::string whole = digest(bytes);
    if (digests_.contains(whole)) return;
    try {
      for (Entry& entry : read_bundle(bytes)) entries_.emplace(std::string(entry.identity.name), std::move(entry));
    } catch (const Error& error) {
      fail("{} {}", subject, error.what());
    }
    digests_.insert(whole);
  }

  std::mutex mutex_;
  std::vector<std::string_view> embedded_;  // not yet parsed
  std::set<std::string> from_environment_;
  std::set<std::string> digests_;
  std::multimap<std::string, Entry> entries_;
};

/// Narrows the entries of a kernel's name to those that can serve a launch. If none is left, gives the reason.
std::string narrow(std::vector<const Entry*>& entries, const PreparedLaunch& launch, cuda::Target target) {
  if (entries.empty()) return "no bundle has a kernel of that name";
  const Identity identity = Identity::of(*launch.kernel);
  const auto leaves_none = [&](const auto& is_wanted) {
    std::erase_if(entries, [&](const Entry* entry) { return !is_wanted(*entry); });
    return entries.empty();
  };
  if (leaves_none([&](const Entry& entry) {
        return entry.sm == target.sm && entry.code.generator == launch.specialization.generator;
      }))
    return "the bundles have it only for other targets or for the other GPU device";
  const std::string example = entries[0]->identity.signature;
  if (leaves_none([&](const Entry& entry) { return entry.identity.signature == identity.signature; }))
    return text("the bundles have it only with other types, pieces or constants, such as ({}); this launch has ({})",
                example, identity.signature);
  if (leaves_none([&](const Entry& entry) { return entry.identity.fingerprint == identity.fingerprint; }))
    return "the bundled kernel of that name and signature computes something else";
  const int version = entries[0]->code.cuda_version();
  if (leaves_none(is_loadable)) {
    return text(
        "the bundles' code for it is from CUDA {}, but the NVIDIA driver is for CUDA {}, so upgrade the driver or "
        "build with an NVRTC no newer than it",
        version, cuda::Driver::find()->version_name());
  }
  if (leaves_none([&](const Entry& entry) {
        return serves(entry, identity, launch.specialization, launch.kernel->function());
      }))
    return "each of its bundled variants assumes something that this launch does not give";
  return "";
}

}  // namespace

int fallback_count() { return fallbacks; }

bool has_any(Generator generator, cuda::Target target) { return Registry::get().has_any(generator, target.sm); }

GpuCode find_or_compile(const PreparedLaunch& launch, cuda::Target target) {
  const ir::Function& function = launch.kernel->function();
  const auto compile = [&] {
    dump_if_asked(launch, target.name());
    return compile_for_gpu(function, launch.specialization, target);
  };
  auto entries = Registry::get().named(function.name);
  if (!entries) {
    // Compile first, since the compilation's errors explain every obstacle better, except an old driver.
    GpuCode code = compile();
    if (const auto obstacle = why_no_compiler(launch.specialization.generator, target))
      fail("cannot compile kernel {} for {}: {}", quote(function.name), target.name(), *obstacle);
    return code;
  }
  const std::string reason = narrow(*entries, launch, target);
  const Identity identity = Identity::of(*launch.kernel);
  const auto merit = [&](const Entry* entry) {
    return std::tuple(is_exact(*entry, identity, launch.specialization), score(*entry, launch.specialization),
                      -std::popcount(entry->specialization.late_inputs), entry->assumes_even_axes());
  };
  const Entry* best = entries->empty() ? nullptr : std::ranges::max(*entries, {}, merit);
  if (best == nullptr || !is_exact(*best, identity, launch.specialization)) {
    const auto obstacle = why_no_compiler(launch.specialization.generator, target);
    if (!obstacle) return compile();
    if (best == nullptr) {
      // If the kernel cannot be lowered at all, that is the better error to give.
      if (launch.specialization.generator == Generator::tile_ir) tileir::lower(function, launch.specialization, target);
      fail_at(function.where,
              "cannot launch {} on {}: {}. Launch it in tegula_bundle and build the bundle again. It cannot be "
              "compiled here: {}",
              quote(function.name), target.name(), reason, *obstacle);
    }
    ++fallbacks;
  }
  GpuCode code = best->code;
  code.name_failures_after(function);
  // The source may have moved since the bundle was made.
  if (best->identity.numbering == identity.numbering) code.check_info.checks = function.checks;
  return code;
}

}  // namespace detail::bundles

void load_bundle(const std::string& path) { detail::bundles::Registry::get().load(path); }

bool detail::embed_bundle(std::string_view bytes) noexcept {
  bundles::Registry::get().embed(bytes);
  return true;
}

}  // namespace tegula
