#include "bench/suites/python_suite.hpp"

#include <nlohmann/json.hpp>

#include "bench/peers/python_peer.hpp"
#include "support/subprocess.hpp"

namespace bench {

bool has_python_package() {
  const auto python = tg::detail::find_program("python3");
  return python &&
         tg::detail::run_program({*python, "-c", "from tegula import add"}, std::chrono::seconds(60)).failure.empty();
}

void python_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  const std::string device = gpu.device().name();
  const PythonProcess python("tegula-bench-python-calls.py", device.substr(device.find(':') + 1),
                             "tegula, PyTorch with CUDA and Triton");
  for (const std::string name : {"add", "softmax", "rms_norm", "matmul"}) {
    const nlohmann::json seconds = python.ask({{"case", name}});
    const Timings timings{seconds.at("ours").get<std::vector<double>>(),
                          seconds.at("theirs").get<std::vector<double>>()};
    add({"", name, "Triton", "calls/ms", 1e-3 / median(timings.ours), 1e-3 / median(timings.theirs),
         ratio_interval(timings)});
  }
}

}  // namespace bench
