#include "kernels/library.hpp"

#include "runtime/operations/recorder.hpp"
#include "runtime/operations/run.hpp"

namespace tests {

void LibraryTest::run(const tg::Operation<>& operation) {
  operation.sync();
  if (GetParam() != "nvrtc") return;
  tg::detail::Recorder recorder;
  tg::detail::record(node_of(operation), recorder);
  const tg::detail::Recording recording = recorder.finish();
  for (const tg::detail::RecordedStep& step : recording.steps) {
    if (const auto* launch = std::get_if<tg::Launch>(&step.work)) expect_to_compile(*launch);
  }
}

}  // namespace tests
