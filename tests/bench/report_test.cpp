// The benchmark's arithmetic and output. Its timings are never tested.
#include "bench/harness/report.hpp"

#include <nlohmann/json.hpp>

#include "bench/harness/data.hpp"
#include "bench/harness/machine_code.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

TEST(Bench, JsonHasEveryFieldAndARatioAboveOneWhenWeAreFaster) {
  const bench::Row row{"gemm", "a \"case\"", "cuBLAS", "TFLOP/s", 750, 600, {1.125, 1.5}};
  EXPECT_EQ(nlohmann::json::parse(bench::to_json("abc", "H100", {row})), nlohmann::json::parse(R"(
      {"commit": "abc", "device": "H100", "rows": [{"suite": "gemm", "case": "a \"case\"", "peer": "cuBLAS",
       "unit": "TFLOP/s", "ours": 750, "theirs": 600, "ratio": 1.25, "interval": [1.125, 1.5]}]})"));
  EXPECT_THAT(bench::table_line(row), testing::EndsWith("1.2500  1.1250-1.5000"));
  EXPECT_THAT(bench::table_summary({row, {"gemm", "", "", "", 600, 750, {0.5, 1.5}}}),
              testing::EndsWith("1.0000  0.7500-1.5000"));
}

TEST(Bench, TheIntervalHoldsTheTrueRatioAndNarrowsWithMorePairs) {
  const auto interval = [](int pairs) {
    return bench::ratio_interval({random_numbers(pairs, 1, 0.9, 1.1), random_numbers(pairs, 2, 1.8, 2.2)});
  };
  const auto [low, high] = interval(200);
  EXPECT_TRUE(low < 2 && 2 < high) << low << " to " << high;
  EXPECT_LT(high - low, interval(10)[1] - interval(10)[0]);
}

TEST(Bench, MachineCodeIgnoresNamesAndLinesButNotInstructions) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  auto z = tg::Tensor<float>::zeros(tg::Device::check(), {8});
  const auto code = [&](const auto& kernel) { return bench::machine_code(kernel(z.partition({8})), {90}); };
  const tg::Kernel one{"one", [](tg::Out<float, 1> out) { out.store(1); }};
  const tg::Kernel also_one{"also_one", [](tg::Out<float, 1> out) { out.store(1); }};
  const tg::Kernel two{"two", [](tg::Out<float, 1> out) { out.store(2); }};
  EXPECT_EQ(code(one), code(also_one));
  EXPECT_NE(code(one), code(two));
}

TEST(Bench, TheMedianIgnoresOutliers) {
  EXPECT_EQ(bench::median({9, 1, 2}), 2);
  EXPECT_EQ(bench::median({100, 1, 2, 4}), 3);
}

TEST(Bench, AWrongOrUnwrittenResultStopsTheRun) {
  bench::check_element("add", 0, tg::bf16(1.003), 1.003f, 0);
  EXPECT_ERROR(bench::check_element("add", 7, tg::bf16(1.01), 1, 0), "add: wrong result: element 7");
  EXPECT_ERROR(bench::check_element("add", 7, tg::bf16(not_a_number), 1, 1), "wrong result");
}

TEST(Bench, ADeviceThatIsNoGpuIsRefused) { EXPECT_ERROR(bench::Gpu{tg::Device::check()}, "need a GPU"); }

}  // namespace
}  // namespace tests
