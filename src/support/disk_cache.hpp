// Compiled code, kept between processes. docs/reference/formats.md describes the entries.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::detail {

/// Any number of processes may share a folder. A cache that cannot be read or written only costs a compile, so
/// neither `find` nor `store` throws.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, std::uintmax_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}
  /// The cache that TEGULA_CACHE_DIR and TEGULA_CACHE_MB describe; nothing if it is turned off or has no folder.
  static std::optional<DiskCache> from_environment();

  const std::filesystem::path& folder() const { return folder_; }
  std::uintmax_t max_bytes() const { return max_bytes_; }
  /// Whether no other user can write to the folder. If one can, the cache is neither read nor written.
  bool is_private() const;

  /// `key` is a digest. An entry that is damaged, or of another format version, counts as absent.
  std::optional<std::string> find(const std::string& key) const;
  /// Stores the entry, then evicts the least recently used ones until the folder is within its bound.
  void store(const std::string& key, std::string_view payload) const;

  struct Usage {
    std::size_t entries = 0;
    std::uintmax_t bytes = 0;
  };
  Usage usage() const;
  /// Removes the entries and no other file, and gives their number. Throws an Error if one cannot be removed.
  std::size_t clear() const;

 private:
  struct Entry {
    std::filesystem::file_time_type used;
    std::uintmax_t bytes;
    std::filesystem::path path;
  };

  std::filesystem::path path_of(const std::string& key) const;
  std::vector<Entry> entries() const;
  void trim(const std::filesystem::path& newest) const;

  std::filesystem::path folder_;
  std::uintmax_t max_bytes_;
};

}  // namespace tegula::detail
