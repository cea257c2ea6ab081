// Reading a model's files, and refusing them by name.
#pragma once

#include <cstddef>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <tegula/error.hpp>

namespace tegula::llm {

template <class... Parts>
std::string joined(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void refuse_file(const std::filesystem::path& file, const Parts&... cause) {
  throw Error(joined(file.string(), ": ", cause...));
}

/// A line on standard error.
void warn(const std::string& text);

/// Text from a file, fit for a message: in quotes, cut short, and without control characters.
std::string excerpt(std::string_view text);

/// Also true of a link that leads nowhere, so that it is reported rather than passed over.
bool is_present(const std::filesystem::path& file);

/// A whole file, read-only. Refuses a Git LFS pointer, which is what a clone without LFS has in a large file's place.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace tegula::llm
