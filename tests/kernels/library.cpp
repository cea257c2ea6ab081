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
    const auto* launch = std::get_if<tg::Launch>(&step.work);
    if (launch == nullptr) continue;
    const auto expect_clean = [&](const char* target) {
      // C75xx are ptxas's remarks that it has serialised wgmma or ignored setmaxnreg.
      EXPECT_THAT(launch->cuda_resources(target).log, testing::Not(testing::ContainsRegex("warning|C75")));
    };
    expect_clean("sm_90");
    // Only matmuls are lowered differently for other cards.
    if (launch->ir().find(" mma ") != std::string::npos) expect_clean("sm_80");
  }
}

}  // namespace tests
