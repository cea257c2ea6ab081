#include "bench/peers/python_peer.hpp"

#include <csignal>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace bench {

using tg::detail::fail;

PythonProcess::PythonProcess(const std::string& script_name, std::string argument, std::string needs)
    : needs_(std::move(needs)) {
  const std::string script =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("tegula-bench-scripts") / script_name;
  process_.open("python3", {"python3", script, std::move(argument)});
  if (!process_.is_open())
    fail("cannot start python3, which runs {} as a peer: {}", needs_, std::strerror(process_.rdbuf()->error()));
  // A write to a peer that has stopped must fail, and not end this program.
  std::signal(SIGPIPE, SIG_IGN);
}

PythonProcess::~PythonProcess() {
  process_.close();
  std::signal(SIGPIPE, SIG_DFL);
}

nlohmann::json PythonProcess::ask(const nlohmann::json& request) const {
  process_ << request.dump() << std::endl;
  std::string line;
  if (!std::getline(process_, line) || process_.eof())
    fail("the Python peer has stopped; it needs {}, in the python3 on the PATH", needs_);
  nlohmann::json answer = nlohmann::json::parse(line);
  if (answer.contains("error")) fail("the Python peer failed: {}", answer["error"].get<std::string>());
  return answer;
}

Timings take_bursts(const Gpu& gpu, const Work& ours, const PythonProcess& theirs, int bursts) {
  constexpr int uncounted_bursts = 4;
  constexpr int runs = 8;
  constexpr int warm_up = 4;  // what Gpu::time adds to this many runs
  Timings timings;
  for (int burst = 0; burst < bursts; ++burst) {
    const bool is_ours = (burst + 1) / 2 % 2 == 0;
    const std::vector<double> seconds =
        is_ours ? gpu.time(ours, runs)
                : theirs.ask({{"turns", runs}, {"warm_up", warm_up}}).at("seconds").get<std::vector<double>>();
    std::vector<double>& side = is_ours ? timings.ours : timings.theirs;
    if (burst >= uncounted_bursts) side.insert(side.end(), seconds.begin(), seconds.end());
  }
  return timings;
}

PythonPeer::PythonPeer(const Gpu& gpu)
    : PythonProcess("peers.py", gpu.ordinal(), "PyTorch with CUDA and Triton"), gpu_(gpu) {}

Timings PythonPeer::compare(const Work& ours, const nlohmann::json& request, int bursts) const {
  ask(request);
  return take_bursts(gpu_, ours, *this, bursts);
}

}  // namespace bench
