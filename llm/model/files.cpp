#include "model/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace tegula::llm {

void warn(const std::string& text) { std::fprintf(stderr, "tegula-llm: %s\n", text.c_str()); }

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 80);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;  // a whole character
  std::string shown(text.substr(0, length));
  for (char& c : shown) {
    if (static_cast<unsigned char>(c) < ' ') c = '?';
  }
  return '"' + shown + (length < text.size() ? "...\"" : "\"");
}

bool is_present(const std::filesystem::path& file) {
  struct stat status {};
  return lstat(file.c_str(), &status) == 0;
}

MappedFile::MappedFile(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would block
  if (descriptor < 0) refuse_file(file, "cannot open it: ", std::strerror(errno));
  struct stat status {};
  const bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const std::size_t size = is_regular ? status.st_size : 0;
  void* address = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int cause = errno;
  close(descriptor);
  if (!is_regular) refuse_file(file, "it is not a regular file");
  if (address == MAP_FAILED) refuse_file(file, "cannot map its ", size, " bytes: ", std::strerror(cause));
  bytes_ = {static_cast<const char*>(address), size};
  if (bytes_.starts_with("version https://git-lfs")) {
    munmap(address, size);
    refuse_file(file, "it is a Git LFS pointer, not the file itself; run `git lfs pull` in that folder");
  }
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace tegula::llm
