// Winners, kept between processes. docs/reference/formats.md describes the format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tegula::detail {

/// None of these holds a tab or a line break.
struct WinnerKey {
  std::string tuner;
  std::string card;
  std::string bucket;
  std::string space;  // its fingerprint
};

/// Any number of processes may share a file. If a file that the user named is of another kind or version, `find` and
/// `store` throw. The cache's own file is set aside instead.
class WinnerFile {
 public:
  /// The file at `path`; if that is empty, as the environment asks. With the disk cache off, it may keep nothing.
  explicit WinnerFile(const std::string& path);

  /// The winner's settings, as text.
  std::optional<std::string> find(const WinnerKey& key) const;
  /// Replaces the winner of that tuner, card and bucket. It throws if a file that the user named cannot be written.
  void store(const WinnerKey& key, const std::string& settings) const;

 private:
  std::filesystem::path folder() const { return path_.has_parent_path() ? path_.parent_path() : "."; }
  /// The winners' lines, or nothing if the file is damaged and must not be written. It needs the folder's lock.
  std::optional<std::vector<std::string>> read() const;

  std::filesystem::path path_;
  bool is_named_ = true;
};

}  // namespace tegula::detail
