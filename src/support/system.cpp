#include "support/system.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <span>

#include "support/text.hpp"

namespace tegula::detail {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> parse_count(std::string_view digits) {
  std::int64_t count = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), count);
  if (error != std::errc() || stop != digits.end() || digits.starts_with('-')) return std::nullopt;
  return count;
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t max_bytes) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error || size > max_bytes) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) return std::nullopt;
  return bytes;
}

bool publish_file(const std::filesystem::path& path, std::string_view bytes) {
  std::string temporary = path.string().append(temporary_suffix);
  const int file = mkstemp(temporary.data());
  if (file < 0) return false;
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) break;
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  const bool published = close(file) == 0 && bytes.empty() && rename(temporary.c_str(), path.c_str()) == 0;
  if (!published) unlink(temporary.c_str());
  return published;
}

std::vector<std::filesystem::path> library_folders() {
  void* const program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  // The list and its strings run on past the structure's end.
  std::vector<Dl_serinfo> memory(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, memory.data()) != 0) return {};
  std::vector<std::filesystem::path> folders;
  for (const Dl_serpath& entry : std::span(&memory[0].dls_serpath[0], sizes.dls_cnt)) {
    if (entry.dls_name[0] == '/') folders.emplace_back(entry.dls_name);
  }
  return folders;
}

std::filesystem::path SharedLibrary::file() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : path_;
}

std::optional<SharedLibrary> SharedLibrary::open(const std::string& path, std::string& reasons) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle, path);
  const char* reason = dlerror();
  reasons += text("{}{}", reasons.empty() ? "" : "; ", reason != nullptr ? reason : path);
  return std::nullopt;
}

void* SharedLibrary::find(const char* name) const { return dlsym(handle_, name); }

void* SharedLibrary::symbol(const char* name) const {
  void* address = find(name);
  if (address == nullptr) fail("{} has no function {}; install a version for CUDA 12 or 13", path_, name);
  return address;
}

}  // namespace tegula::detail
