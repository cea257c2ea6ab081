#include "support/disk_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "support/hash.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view entry_suffix = ".kernel";

/// The key is in the header, so that an entry under the wrong name is refused too.
std::string header(const std::string& key, std::string_view payload) {
  return text("tegula-cache 1 {} {}\n", key, digest(payload));
}

/// An entry, or a temporary file that a killed process left behind. Other files must not be removed.
bool is_ours(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != digest_length) return false;
  if (!name.substr(digest_length).starts_with(entry_suffix)) return false;
  const std::string_view rest = name.substr(digest_length + entry_suffix.size());
  return rest.empty() || (rest.size() == temporary_suffix.size() && rest.starts_with('.'));
}

}  // namespace

std::optional<DiskCache> DiskCache::from_environment() {
  constexpr std::int64_t most_megabytes = std::int64_t{1} << 30;
  const std::string size = environment("TEGULA_CACHE_MB").value_or("1024");
  const auto megabytes = parse_count(size);
  if (!megabytes || *megabytes > most_megabytes) {
    fail("TEGULA_CACHE_MB is {}, but must be a number of megabytes up to 2^30, or 0 for no cache", quote(size));
  }
  if (*megabytes == 0) return std::nullopt;
  const auto bytes = static_cast<std::uintmax_t>(*megabytes) << 20;
  if (const auto folder = environment("TEGULA_CACHE_DIR")) return DiskCache(*folder, bytes);
  if (const auto caches = environment("XDG_CACHE_HOME")) return DiskCache(fs::path(*caches) / "tegula", bytes);
  if (const auto home = environment("HOME")) return DiskCache(fs::path(*home) / ".cache" / "tegula", bytes);
  return std::nullopt;
}

fs::path DiskCache::path_of(const std::string& key) const { return folder_ / (key + std::string(entry_suffix)); }

/// Entries are code that gets run, so a folder that another user could fill is not used. Our own group may write
/// to it, since many systems give each user a group and make new folders writable by it.
bool DiskCache::is_private() const {
  struct stat status {};
  return stat(folder_.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & S_IWOTH) == 0 && ((status.st_mode & S_IWGRP) == 0 || status.st_gid == getegid());
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  if (!is_private()) return std::nullopt;
  const auto bytes = read_file(path_of(key), max_bytes_);
  if (!bytes) return std::nullopt;
  std::string payload = bytes->substr(bytes->find('\n') + 1);
  if (*bytes != header(key, payload) + payload) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return payload;
}

void DiskCache::store(const std::string& key, std::string_view payload) const {
  const std::string bytes = header(key, payload) + std::string(payload);
  if (bytes.size() > max_bytes_) return;
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored)) fs::permissions(folder_, fs::perms::owner_all, ignored);
  if (is_private() && publish_file(path_of(key), bytes)) trim(path_of(key));
}

std::vector<DiskCache::Entry> DiskCache::entries() const {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    if (!is_ours(file->path().filename().string())) continue;
    std::error_code gone;  // another process may be trimming too
    const std::uintmax_t bytes = file->file_size(gone);
    if (!gone) found.push_back({file->last_write_time(gone), bytes, file->path()});
  }
  return found;
}

/// `newest` ranks first whatever its timestamp. A write is stamped by a coarser clock than a use, or by another
/// machine's.
void DiskCache::trim(const fs::path& newest) const {
  std::vector<Entry> ranked = entries();
  for (Entry& entry : ranked) {
    if (entry.path == newest) entry.used = fs::file_time_type::max();
  }
  std::sort(ranked.begin(), ranked.end(), [](const Entry& a, const Entry& b) { return a.used > b.used; });
  std::uintmax_t total = 0;
  std::error_code ignored;
  for (const Entry& entry : ranked) {
    total += entry.bytes;
    if (total > max_bytes_) fs::remove(entry.path, ignored);
  }
}

DiskCache::Usage DiskCache::usage() const {
  Usage total;
  for (const Entry& entry : entries()) total = {total.entries + 1, total.bytes + entry.bytes};
  return total;
}

std::size_t DiskCache::clear() const {
  std::size_t removed = 0;
  for (const Entry& entry : entries()) {
    std::error_code error;
    removed += fs::remove(entry.path, error) ? 1 : 0;
    if (error) fail("cannot remove {}: {}", quote(entry.path.string()), error.message());
  }
  return removed;
}

}  // namespace tegula::detail
