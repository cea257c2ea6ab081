#include "bench/suites/python_suite.hpp"

#include <nlohmann/json.hpp>

#include "bench/harness/cases.hpp"
#include "bench/peers/python_peer.hpp"
#include "support/subprocess.hpp"
#include "support/text.hpp"

namespace bench {

bool has_python_package() {
  const auto python = tg::detail::find_program("python3");
  return python &&
         tg::detail::run_program({*python, "-c", "from tegula import add"}, std::chrono::seconds(60)).failure.empty();
}

void python_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const std::string device = gpu.device().name();
  const PythonProcess python("python_calls.py", device.substr(device.find(':') + 1),
                             "tegula, PyTorch with CUDA and Triton");
  for (const std::string name : {"add", "softmax", "rms_norm", "matmul"}) {
    const nlohmann::json seconds = python.ask({{"case", name}});
    const Timings timings{seconds.at("ours").get<std::vector<double>>(),
                          seconds.at("theirs").get<std::vector<double>>()};
    add({"", name, "Triton", "calls/ms", 1e-3 / median(timings.ours), 1e-3 / median(timings.theirs),
         ratio_interval(timings)});
  }
}

void python_library_suite(const std::string& suite, const std::string& device, Session& session,
                          const std::function<void(Row)>& add) {
  const nlohmann::json settings{
      {"suite", suite}, {"device", device}, {"seed", session.seed}, {"has_peer", session.has_peer}};
  const PythonProcess python("run_races.py", settings.dump(), "tegula and PyTorch");
  for (const auto& name : python.ask({{"list", true}}).at("names").get<std::vector<std::string>>()) {
    if (!session.wants(name)) continue;
    session.attempt(name, [&] {
      const nlohmann::json answer = python.ask({{"case", name}});
      if (answer.contains("times")) session.show(name, answer["times"].get<std::string>());
      for (const nlohmann::json& each : answer.at("rows")) {
        const Timings seconds{each.at("ours").get<std::vector<double>>(), each.at("theirs").get<std::vector<double>>()};
        Row row = row_of(each.at("name"), each.at("peer"), each.at("unit"), seconds, each.at("our_amount"),
                         each.at("their_amount"));
        row.notes = each.at("notes").get<std::vector<std::string>>();
        add(std::move(row));
      }
    });
  }
}

}  // namespace bench
