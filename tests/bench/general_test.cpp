// The kernels of the suites `general` and `spellings`, at small sizes. On a GPU the suite checks them against PyTorch.
#include "bench/general/problem.hpp"
#include "bench/harness/session.hpp"
#include "harness/harness.hpp"
#include "support/text.hpp"
#include "threads/device.hpp"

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

/// A case, a size, and a card for which it is compiled.
class CompiledCases : public testing::TestWithParam<std::tuple<int, general::Size, const char*>> {};
const general::Case& case_numbered(int index) {
  const auto count = static_cast<int>(general::general_cases().size());
  return index < count ? general::general_cases()[index] : general::spelling_cases()[index - count];
}
std::string name_of_case(const testing::TestParamInfo<CompiledCases::ParamType>& instance) {
  const auto [index, size, card] = instance.param;
  return tg::detail::identifier(case_numbered(index).name) + (size == general::Size::even ? "_even_" : "_ragged_") +
         card;
}
INSTANTIATE_TEST_SUITE_P(Bench, CompiledCases,
                         testing::Combine(testing::Range<int>(0, static_cast<int>(general::general_cases().size() +
                                                                                  general::spelling_cases().size())),
                                          testing::Values(general::Size::ragged, general::Size::even),
                                          testing::Values("sm_90", "sm_80")),
                         name_of_case);

TEST_P(CompiledCases, AgreeWithTheInterpreter) {
  const auto [index, size, card] = GetParam();
  const general::Problem reference(case_numbered(index), tg::Device::check(), size);
  const general::Results expected = reference.run(reference.variants()[0].launch);
  const general::Problem problem(case_numbered(index), threads::device(card), size);
  for (const general::Variant& variant : problem.variants()) {
    SCOPED_TRACE(variant.name);
    try {
      problem.compare(problem.run(variant.launch), expected);
    } catch (const tg::Error& error) {
      // The tile sizes were chosen for Hopper.
      EXPECT_THAT(error.what(), testing::HasSubstr("its tiles are too large for sm_80"));
      continue;
    }
    if (!runs_long_tests()) break;
  }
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
