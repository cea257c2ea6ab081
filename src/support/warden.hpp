// Cleans up after a compilation if this process dies during it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

namespace tegula::detail {

/// A process that outlives this one, however this one ends, to kill a process group and remove a folder. A library
/// cannot do that in a signal handler: the handlers are the program's, and SIGKILL has none.
class Warden {
 public:
  /// If it cannot be started, nothing is watched.
  explicit Warden(const std::filesystem::path& folder);
  Warden(const Warden&) = delete;
  Warden& operator=(const Warden&) = delete;
  /// Dismisses it, and leaves the folder alone.
  ~Warden();

  /// In place of the last one. 0 is none.
  void watch_group(pid_t group) const;

 private:
  void tell(const std::string& line) const;

  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace tegula::detail
