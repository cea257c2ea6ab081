// A place for the files that pass between Tegula and another program.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "support/subprocess.hpp"
#include "support/watchdog.hpp"

namespace tegula::detail {

/// A folder that only this user can enter, removed with all that is in it.
class PrivateFolder {
 public:
  PrivateFolder();
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  std::filesystem::path file(const std::string& name) const { return path_ / name; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;
  /// As `run_program`, with this folder for the program's temporary files. A watchdog then ensures that neither the
  /// program nor the folder outlives this process.
  ProcessResult run(std::vector<std::string> arguments, std::chrono::seconds limit,
                    std::vector<EnvironmentChange> changes = {});

 private:
  std::filesystem::path path_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace tegula::detail
