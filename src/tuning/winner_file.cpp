#include "tuning/winner_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "runtime/disk_cache.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

namespace fs = std::filesystem;

constexpr int version = 1;
constexpr std::size_t max_bytes = 64 << 20;

std::string header() { return text("tegula-tuning {}", version); }

/// Those after the header, without what an editor may have added around them.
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

/// Makes writers take turns. It is on the folder, since each write replaces the file. Where a folder cannot be locked,
/// a race costs only a winner.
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
  if (!path_.empty()) return;
  is_named_ = false;
  // Versions of Tegula share the cache, so each format has a file of its own there.
  if (const auto cache = DiskCache::from_environment()) path_ = cache->folder() / text("tuning-{}.txt", version);
}

std::optional<std::string> WinnerFile::find(const WinnerKey& key) const {
  const std::string start = subject_of(key) + key.space + '\t';
  for (const std::string& line : read_lines(path_)) {
    if (line.starts_with(start)) return line.substr(start.size());
  }
  return std::nullopt;
}

void WinnerFile::store(const WinnerKey& key, const std::string& settings) const {
  if (path_.empty()) return;
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  std::error_code ignored;
  if (fs::create_directories(folder, ignored) && !is_named_) fs::permissions(folder, fs::perms::owner_all, ignored);
  const FolderLock lock(folder);
  std::vector<std::string> lines = read_lines(path_);
  const std::string subject = subject_of(key);
  std::erase_if(lines, [&](const std::string& line) { return line.starts_with(subject); });
  lines.push_back(text("{}{}\t{}", subject, key.space, settings));
  std::sort(lines.begin(), lines.end());
  if (!publish_file(path_, text("{}\n{}\n", header(), join(lines, "\n"))) && is_named_) {
    fail("cannot write the tuning file {}", quote(path_.string()));
  }
}

}  // namespace tegula::detail
