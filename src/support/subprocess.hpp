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

class Warden;

/// `name` itself if it has a slash, and else its first match in an absolute folder of the PATH; if that can be run.
std::optional<std::filesystem::path> find_program(const std::string& name);

struct Ending {
  std::string trouble;  // as in "exited with status 1"; empty if it succeeded
  std::string output;   // the start of both streams
};

struct EnvironmentChange {
  std::string name;
  std::optional<std::string> value;  // nothing unsets it
};

/// `arguments` start with the program's path. Past `limit`, it is killed with all that it has started. So it is if the
/// host program asks for an interruption, or, by `warden`, if this process dies.
Ending run_program(std::vector<std::string> arguments, std::chrono::seconds limit,
                   const std::vector<EnvironmentChange>& changes = {}, const Warden* warden = nullptr);

/// Gives an error number, or 0. An `input` of -1 is an empty one, and `output` takes both of the program's streams.
int spawn_in_own_group(pid_t& process, std::vector<std::string> arguments, std::vector<std::string> variables,
                       int input, int output);

}  // namespace tegula::detail
