#include "support/subprocess.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <sstream>
#include <system_error>
#include <tegula/detail/interop.hpp>

#include "support/system.hpp"
#include "support/text.hpp"
#include "support/watchdog.hpp"

namespace tegula::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_output_bytes = 8192;

std::atomic<bool (*)()> is_interrupted{nullptr};

std::string cannot_start(int error) { return "could not start: " + std::generic_category().message(error); }

std::vector<std::string> changed_environment(const std::vector<EnvironmentChange>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) entries.emplace_back(*entry);
  for (const EnvironmentChange& change : changes) {
    std::erase_if(entries, [&](const std::string& entry) { return entry.starts_with(change.name + '='); });
    if (change.value) entries.push_back(change.name + '=' + *change.value);
  }
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Waits a little for output, and keeps it. False if there was none.
bool collect(pollfd& pipe, int milliseconds, std::string& output) {
  if (poll(&pipe, 1, milliseconds) <= 0) return false;
  std::array<char, 4096> bytes{};
  const ssize_t count = read(pipe.fd, bytes.data(), bytes.size());
  if (count == 0) pipe.fd = -1;  // which poll ignores
  if (count > 0) output.append(bytes.data(), std::min<std::size_t>(count, most_output_bytes - output.size()));
  return count > 0;
}

}  // namespace

void interop::set_interrupt_test(bool (*test)()) { is_interrupted = test; }

int spawn_in_own_group(pid_t& process, std::vector<std::string> arguments, std::vector<std::string> variables,
                       int input, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, output, stream);
  if (input < 0) posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawn(&process, arguments[0].c_str(), &actions, &attributes, pointers_to(arguments).data(),
                                pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

std::optional<fs::path> find_program(const std::string& name) {
  const auto can_run = [](const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return can_run(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  std::istringstream folders(environment("PATH").value_or("/usr/local/bin:/usr/bin:/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/') && can_run(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  return std::nullopt;
}

ProcessResult run_program(std::vector<std::string> arguments, std::chrono::seconds limit,
                          const std::vector<EnvironmentChange>& changes, const Watchdog* watchdog) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {cannot_start(errno), ""};
  pid_t process = 0;
  const int error = spawn_in_own_group(process, std::move(arguments), changed_environment(changes), -1, ends[1]);
  if (watchdog != nullptr && error == 0) watchdog->watch_group(process);
  close(ends[1]);
  ProcessResult result{error != 0 ? cannot_start(error) : "", ""};
  const auto deadline = std::chrono::steady_clock::now() + limit;
  pollfd pipe{ends[0], POLLIN, 0};
  // If the host program reaps children itself the status stays 0, and the caller judges by what was produced.
  int status = 0;
  while (error == 0 && waitpid(process, &status, WNOHANG) == 0) {
    if (result.failure.empty()) {
      if (std::chrono::steady_clock::now() > deadline)
        result.failure = text("did not finish within {} s", limit.count());
      // Only a compilation can be interrupted. A query, as of a tool's version, would have its failure cached.
      if (const auto test = is_interrupted.load(); watchdog != nullptr && test != nullptr && test())
        result.failure = "was interrupted";
      if (!result.failure.empty()) kill(-process, SIGKILL);
    }
    collect(pipe, pipe.fd < 0 ? 1 : 50, result.output);
  }
  if (watchdog != nullptr) watchdog->watch_group(0);
  while (result.output.size() < most_output_bytes && collect(pipe, 0, result.output)) continue;
  close(ends[0]);
  if (!result.failure.empty()) return result;
  if (WIFSIGNALED(status)) result.failure = text("was ended by signal {}", WTERMSIG(status));
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
    result.failure = text("exited with status {}", WEXITSTATUS(status));
  return result;
}

}  // namespace tegula::detail
