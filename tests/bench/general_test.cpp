// The kernels of the suites `general` and `spellings`, at small sizes. On a GPU the suite checks them against PyTorch.
#include "bench/general/problem.hpp"
#include "bench/session.hpp"
#include "harness/harness.hpp"

namespace tests {
namespace {

namespace general = bench::general;

void expect_variants_to_agree(const general::Case& which) {
  const general::Problem problem(which, tg::Device::check(), general::Size::ragged);
  ASSERT_GE(problem.variants().size(), 2U);
  general::Results first;
  for (const general::Variant& variant : problem.variants()) {
    SCOPED_TRACE(which.name + ", " + variant.name);
    EXPECT_NO_THROW({
      const general::Results results = problem.run(variant.launch);
      if (first.empty()) first = results;
      problem.compare(results, first);
    });
  }
}

TEST(BenchGeneral, EveryTileSizeWritesAllOfTheSameResult) {
  for (const general::Case& which : general::general_cases()) expect_variants_to_agree(which);
}

TEST(BenchGeneral, EverySpellingWritesAllOfTheSameResult) {
  for (const general::Case& which : general::spelling_cases()) expect_variants_to_agree(which);
}

TEST(BenchGeneral, AWrongOrUnwrittenElementIsFound) {
  const tg::Kernel scale{"scale", [](tg::Out<float, 1> y, tg::In<float, 1> x, tg::Scalar<float> factor) {
                           y.store(x.load_like(y) * factor);
                         }};
  const auto define = [&](general::Problem& problem) {
    const auto x = problem.normal<float>("x", {100});
    auto y = problem.output<float>("y", {100}, general::f32_error);
    for (const float factor : {1.0f, 1.00001f, 1.01f}) problem.add("", scale(y.partition({64}), x, factor));
    problem.add("", scale(y.partition({64}), x, 1.0f).first_pieces({1}));
  };
  const general::Problem problem({"scale", "", define}, tg::Device::check(), general::Size::ragged);
  const auto result = [&](int variant) { return problem.run(problem.variants()[variant].launch); };
  problem.compare(result(1), result(0));
  EXPECT_ERROR(problem.compare(result(2), result(0)), " of y is ");
  EXPECT_ERROR(problem.compare(result(3), result(0)), "element 64 of y");
  EXPECT_ERROR(problem.compare(result(3), result(3)), "element 64 of y");
}

TEST(BenchGeneral, ASessionChoosesByPartsOfNamesAndGoesOnAfterAFailure) {
  bench::Session session;
  EXPECT_TRUE(session.wants("stencil"));
  session.kernels = {"int4", "sort"};
  EXPECT_TRUE(session.wants("bitonic sort"));
  EXPECT_FALSE(session.wants("stencil"));
  session.attempt("first", [] { throw tg::Error("wrong"); });
  session.attempt("second", [] {});
  EXPECT_THAT(session.failed, testing::ElementsAre("first"));
}

}  // namespace
}  // namespace tests
