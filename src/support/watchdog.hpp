// Cleans up after a compilation if this process dies during it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

namespace tegula::detail {

/// A helper process. If this process dies in any way, the helper kills a process group and removes a folder. A library
/// cannot use a signal handler for that: the handlers belong to the program, and SIGKILL has none.
class Watchdog {
 public:
  /// If it cannot be started, nothing is watched.
  explicit Watchdog(const std::filesystem::path& folder);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Ends the helper, which leaves the folder alone.
  ~Watchdog();

  /// Replaces the group to kill. 0 means none.
  void watch_group(pid_t group) const;

 private:
  void tell(const std::string& line) const;

  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace tegula::detail
