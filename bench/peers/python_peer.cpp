#include "bench/peers/python_peer.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace bench {

using tg::detail::fail;

PythonProcess::PythonProcess(const std::string& script_name, std::string argument, std::string needs)
    : needs_(std::move(needs)) {
  std::string python = "python3";
  std::string script = std::filesystem::read_symlink("/proc/self/exe").replace_filename(script_name);
  std::array<char*, 4> arguments{python.data(), script.data(), argument.data(), nullptr};
  // Unlike a pipe, a socket can be written without a signal when its reader has gone.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot connect to a Python peer: {}", std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error = posix_spawnp(&process_, python.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  fail("cannot start python3, which runs {} as a peer: {}", needs_, std::strerror(error));
}

PythonProcess::~PythonProcess() {
  close(socket_);
  waitpid(process_, nullptr, 0);
}

nlohmann::json PythonProcess::ask(const nlohmann::json& request) const {
  const std::string question = request.dump() + '\n';
  std::string line;
  bool is_open = send(socket_, question.data(), question.size(), MSG_NOSIGNAL) == std::ssize(question);
  for (char letter = 0; is_open && letter != '\n'; line += letter) is_open = read(socket_, &letter, 1) == 1;
  if (!is_open) fail("the Python peer has stopped; it needs {}, in the python3 on the PATH", needs_);
  nlohmann::json answer = nlohmann::json::parse(line);
  if (answer.contains("error")) fail("the Python peer failed: {}", answer["error"].get<std::string>());
  return answer;
}

Timings take_bursts(const Gpu& gpu, const Work& ours, const PythonProcess& theirs, int bursts) {
  constexpr int uncounted_bursts = 4;
  constexpr int turns = 8;
  constexpr int warm_up = 4;  // what Gpu::time adds to so many turns
  Timings timings;
  for (int burst = 0; burst < bursts; ++burst) {
    const bool is_ours = (burst + 1) / 2 % 2 == 0;
    const std::vector<double> seconds =
        is_ours ? gpu.time(ours, turns)
                : theirs.ask({{"turns", turns}, {"warm_up", warm_up}}).at("seconds").get<std::vector<double>>();
    std::vector<double>& side = is_ours ? timings.ours : timings.theirs;
    if (burst >= uncounted_bursts) side.insert(side.end(), seconds.begin(), seconds.end());
  }
  return timings;
}

PythonPeer::PythonPeer(const Gpu& gpu)
    : PythonProcess("tegula-bench-peers.py", gpu.ordinal(), "PyTorch with CUDA and Triton"), gpu_(gpu) {}

Timings PythonPeer::compare(const Work& ours, const nlohmann::json& request, int bursts) const {
  ask(request);
  return take_bursts(gpu_, ours, *this, bursts);
}

}  // namespace bench
