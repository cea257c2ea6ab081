#include "tuning/winner_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <vector>

#include "support/disk_cache.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

namespace fs = std::filesystem;

constexpr int version = 1;
constexpr std::size_t max_bytes = 64 << 20;

std::string header() { return text("tegula-tuning {}", version); }

/// The lines after the header, without a byte-order mark or trailing white space that an editor may have added.
std::vector<std::string> read_lines(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  const std::optional<std::string> bytes = read_file(path, max_bytes);
  if (!bytes)
    fail("cannot read the tuning file {}: it must be a readable file of at most 64 MiB", quote(path.string()));
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::istringstream stream(bytes->substr(bytes->starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty()) lines.push_back(line);
  }
  if (lines.empty()) return lines;
  if (lines[0] != header()) {
    fail("the tuning file {} starts with {}, not {}; delete it, or name another in TEGULA_TUNING_FILE",
         quote(path.string()), quote(lines[0].substr(0, 40)), quote(header()));
  }
  lines.erase(lines.begin());
  return lines;
}

std::string subject_of(const WinnerKey& key) { return text("{}\t{}\t{}\t", key.tuner, key.card, key.bucket); }

/// Serialises writers. It locks the folder, since each write replaces the file. If the folder cannot be locked, a race
/// loses only one winner.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace

WinnerFile::WinnerFile(const std::string& path)
    : path_(path.empty() ? environment("TEGULA_TUNING_FILE").value_or("") : path) {
  // A write replaces the file, and would otherwise replace a link to it.
  if (std::error_code error; fs::is_symlink(path_, error) && fs::exists(path_, error)) path_ = fs::canonical(path_);
  if (!path_.empty()) return;
  is_named_ = false;
  // Versions of Tegula share the cache, so each format has a file of its own there.
  if (const auto cache = DiskCache::from_environment()) path_ = cache->folder() / text("tuning-{}.txt", version);
}

std::optional<std::vector<std::string>> WinnerFile::read() const {
  if (is_named_) return read_lines(path_);
  try {
    return read_lines(path_);
  } catch (const Error&) {
    // The user did not name this file, and searches can rebuild all of it.
    const fs::path aside = path_.string() + ".damaged";
    std::error_code error;
    fs::rename(path_, aside, error);
    std::fprintf(
        stderr, "tegula: the tuning file %s is damaged or cannot be read, so its winners are searched for again; %s\n",
        quote(path_.string()).c_str(),
        (error ? "it cannot be moved aside: " + error.message() : "it is now " + quote(aside.string())).c_str());
    return error ? std::nullopt : std::optional(std::vector<std::string>());
  }
}

std::optional<std::string> WinnerFile::find(const WinnerKey& key) const {
  const FolderLock lock(folder());  // or this could set aside a file that another process has just replaced
  const std::string start = subject_of(key) + key.space + '\t';
  for (const std::string& line : read().value_or(std::vector<std::string>())) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return std::nullopt;
}

void WinnerFile::store(const WinnerKey& key, const std::string& settings) const {
  if (path_.empty()) return;
  std::error_code ignored;
  if (fs::create_directories(folder(), ignored) && !is_named_) fs::permissions(folder(), fs::perms::owner_all, ignored);
  const FolderLock lock(folder());
  std::optional<std::vector<std::string>> known = read();
  if (!known) return;
  std::vector<std::string>& lines = *known;
  const std::string subject = subject_of(key);
  std::erase_if(lines, [&](const std::string& line) { return line.starts_with(subject); });
  lines.push_back(text("{}{}\t{}", subject, key.space, settings));
  std::sort(lines.begin(), lines.end());
  const fs::file_status old = fs::status(path_, ignored);
  if (!publish_file(path_, text("{}\n{}\n", header(), join(lines, "\n"))) && is_named_)
    fail("cannot write the tuning file {}", quote(path_.string()));
  // Those who could read the old file still can.
  if (fs::exists(old)) fs::permissions(path_, old.permissions(), ignored);
}

}  // namespace tegula::detail
