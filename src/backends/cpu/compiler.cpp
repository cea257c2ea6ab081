#include "backends/cpu/compiler.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>

#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/private_folder.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_library_bytes = std::size_t{1} << 30;

void* entry_of(const fs::path& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "tegula_entry") : nullptr;
  if (entry != nullptr) return entry;
  const char* reason = dlerror();
  fail("its library does not load: {}; if that folder forbids running code, set TMPDIR to another",
       reason != nullptr ? reason : "it has no entry");
}

/// Tells one compiler from another without running it, which a warm cache should not have to pay for.
std::string identity_of(const fs::path& program) {
  std::error_code ignored;
  const fs::path file = fs::canonical(program, ignored);
  utsname system{};
  uname(&system);
  return text("{} {} {} {}", static_cast<const char*>(system.machine), file.string(), fs::file_size(file, ignored),
              fs::last_write_time(file, ignored).time_since_epoch().count());
}

}  // namespace

Compiler::Compiler(fs::path program, Target target, std::chrono::seconds limit)
    : program_(std::move(program)), target_(target), limit_(limit), identity_(identity_of(program_)) {}

void* Compiler::load(const std::string& source, Contraction contraction, const std::string& kernel) {
  std::vector<std::string> command{program_, "-std=c++20", "-O2", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib"};
  command.insert(command.end(), {"-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math",
                                 "-fno-exceptions", "-fno-stack-protector"});
  command.emplace_back(contraction == Contraction::fast ? "-ffp-contract=fast" : "-ffp-contract=off");
  for (std::string& option : target_.compiler_options()) command.push_back(std::move(option));
  const std::string key = digest(text("{} {}\n{}", identity_, join(command, " "), source));
  try {
    return loaded_.get(key, [&] { return build(key, source, command); });
  } catch (const Error& error) {
    fail("cannot compile kernel {} for {} with {}: {}", quote(kernel), target_.name(), quote(program_.string()),
         error.what());
  }
}

void* Compiler::build(const std::string& key, const std::string& source, std::vector<std::string> command) {
  PrivateFolder folder;
  // The loader knows a library by its path, so no two may ever share one.
  const std::string name = key + ".so";
  const std::optional<DiskCache> disk = DiskCache::from_environment();
  if (const auto library = disk ? disk->find(key) : std::nullopt) return entry_of(folder.write(name, *library));
  command.insert(command.end(), {folder.write("kernel.cpp", source), "-o", folder.file(name), "-lm", "-lgcc"});
  ++runs_;
  const auto [trouble, output] = folder.run(std::move(command), limit_);
  const std::optional<std::string> library = read_file(folder.file(name), most_library_bytes);
  if (!trouble.empty() || !library)
    fail("it {}{}{}", trouble.empty() ? "produced nothing" : trouble, output.empty() ? "" : ", and said:\n", output);
  void* entry = entry_of(folder.file(name));
  if (disk) disk->store(key, *library);
  return entry;
}

}  // namespace tegula::detail::cpu
