// Runs another program, with no shell between.
//
// This calls posix_spawn itself. libuv, POCO and Boost.Process would each give the static library's users something
// more to link, and Debian 12 lacks reproc. PStreams is only a header, but cannot set a child's environment, and its
// fork would run the host program's atfork handlers and copy its page tables for every compilation.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tegula::detail {

class Watchdog;

/// Finds an executable file: `name` itself if it has a slash, or else its first match in an absolute folder of the
/// PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

struct ProcessResult {
  std::string failure;  // as in "exited with status 1"; empty if it succeeded
  std::string output;   // the start of its standard output and error
};

struct EnvironmentChange {
  std::string name;
  std::optional<std::string> value;  // an empty optional unsets the variable
};

/// `arguments` start with the program's path. Its process group is killed after `limit`. With a `watchdog`, it is also
/// killed if the host program asks for an interruption, or if this process dies.
ProcessResult run_program(std::vector<std::string> arguments, std::chrono::seconds limit,
                          const std::vector<EnvironmentChange>& changes = {}, const Watchdog* watchdog = nullptr);

/// Returns an error number, or 0. An `input` of -1 means /dev/null. `output` gets both standard output and error.
int spawn_in_own_group(pid_t& process, std::vector<std::string> arguments, std::vector<std::string> variables,
                       int input, int output);

}  // namespace tegula::detail
