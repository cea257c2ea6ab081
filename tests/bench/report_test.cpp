// The benchmark's arithmetic and output. Its timings are never tested.
#include "bench/report.hpp"

#include <nlohmann/json.hpp>

#include "bench/data.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

TEST(Bench, JsonHasEveryFieldAndARatioAboveOneWhenWeAreFaster) {
  const bench::Row row{"gemm", "a \"case\"", "cuBLAS", "TFLOP/s", 750, 600};
  EXPECT_EQ(nlohmann::json::parse(bench::to_json("abc", "H100", {row})), nlohmann::json::parse(R"(
      {"commit": "abc", "device": "H100", "rows": [{"suite": "gemm", "case": "a \"case\"", "peer": "cuBLAS",
       "unit": "TFLOP/s", "ours": 750, "theirs": 600, "ratio": 1.25}]})"));
  EXPECT_THAT(bench::table_line(row), testing::EndsWith("1.250"));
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

TEST(Bench, ADeviceThatIsNoGpuIsRefused) { EXPECT_ERROR(bench::Gpu{tg::Device::check()}, "need an NVIDIA GPU"); }

}  // namespace
}  // namespace tests
