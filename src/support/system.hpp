// The process's environment variables, files and shared libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::detail {

/// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

/// All of `digits` as a decimal number that is not negative.
std::optional<std::int64_t> parse_count(std::string_view digits);

/// Nothing if it is not a regular file, cannot be read, or is longer than `max_bytes`.
std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t max_bytes);

/// What `publish_file` adds to a path while it writes, with a random character for each X.
inline constexpr std::string_view temporary_suffix = ".XXXXXX";

/// Writes beside `path` and renames, so that a reader sees the whole file or none of it. False if that fails.
bool publish_file(const std::filesystem::path& path, std::string_view bytes);

/// Where the loader looks for this program's libraries, apart from its cache: the program's run path, LD_LIBRARY_PATH
/// and the system's folders. Only absolute ones are given.
std::vector<std::filesystem::path> library_folders();

/// A library loaded at run time. It is never unloaded, since threads and destructors may still call into it.
class SharedLibrary {
 public:
  /// On failure, appends the loader's reason to `reasons`.
  static std::optional<SharedLibrary> open(const std::string& path, std::string& reasons);

  bool is_same_as(const SharedLibrary& other) const { return handle_ == other.handle_; }
  /// The file that the loader found.
  std::filesystem::path file() const;

  /// Throws an Error if the library lacks the function.
  template <class Function>
  void load(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

  /// Leaves null if the library lacks the function.
  template <class Function>
  void load_if_there(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }

 private:
  SharedLibrary(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}
  void* find(const char* name) const;
  void* symbol(const char* name) const;

  void* handle_;
  std::string path_;
};

}  // namespace tegula::detail
