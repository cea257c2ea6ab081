// Each operation's rule, against finite differences and against PyTorch.
#include <cmath>

#include "gradients/fixture.hpp"
#include "harness/python.hpp"
#include "support/shapes.hpp"

namespace tests::gradients {

const std::vector<RuleCase>& rule_cases() {
  using X = const Matrix&;
  static constexpr auto keep = tg::keepdims;
  static const std::vector<RuleCase> cases{
      {"statistics", [](X x, X w) { return (x - tg::mean(x, 1, keep)) * tg::rsqrt(tg::var(w, 0, keep) + 1); }},
      {"cumsum", [](X x, X w) { return tg::cumsum(x * w, 1) * tg::cumsum(w, 0, tg::reverse); }},
      {"arithmetic", [](X x, X w) { return -x * w + (2 - x) / (w + 2) + tg::fma(x, w, x) + (x + 7.1) % (w + 3); }},
      {"powers", [](X x, X w) { return tg::pow(x + 2, w) + tg::sqrt(x + 2) * tg::rsqrt(w + 2); }},
      {"exponentials", [](X x, X w) { return tg::exp(x) * tg::exp2(w) + tg::expm1(x * w) + tg::sigmoid(3 * x); }},
      {"logarithms", [](X x, X w) { return tg::log(x + 2) * tg::log2(w + 2) + tg::log1p(x * w / 2); }},
      {"circular", [](X x, X w) { return tg::sin(x) * tg::cos(w) + tg::tan(x * w) + tg::atan2(x, w + 2); }},
      {"inverse_circular", [](X x, X w) { return tg::asin(x / 2) * tg::acos(w / 2) + tg::atan(x * w); }},
      {"hyperbolic", [](X x, X w) { return tg::sinh(x) * tg::cosh(w) + tg::tanh(x * w); }},
      {"inverse_hyperbolic", [](X x, X w) { return tg::asinh(x) * tg::acosh(w + 3) + tg::atanh(x * w / 2); }},
      {"error_functions", [](X x, X w) { return tg::erf(x) * tg::erfc(w); }},
      {"steps", [](X x, X w) { return x * (tg::floor(w) + tg::ceil(w) + tg::rint(w) + tg::sign(x)); }},
      {"signs", [](X x, X w) { return tg::copysign(x * w, w - 0.1) + x * tg::trunc(3.3 * w); }},
      {"casts", [](X x, X w) { return x * tg::cast<double>(tg::cast<int>(3 * w)) + tg::cast<double>(w > 0); }},
      {"choices",
       [](X x, X w) { return tg::maximum(x, w) + 2 * tg::minimum(x, w) + tg::where(x < w, x * w, tg::abs(x)); }},
      {"sums", [](X x, X w) { return tg::sum(tg::exp(x), 0, keep) * tg::sum(x / (w + 2), 1, keep) + tg::sum(x * w); }},
      {"extremes", [](X x, X w) { return tg::max(x - 2, 1, keep) * w + tg::min(w + 2, 0, keep) * x; }},
      {"extreme_of_all", [](X x, X w) { return tg::max(x - 2) * w + tg::min(w + 2); }},
      {"products", [](X x, X w) { return tg::prod(x, 1, keep) + tg::prod(w, 0, keep) * x; }},
      {"running_products",
       [](X x, X w) {
         return tg::cumprod(x, 1) * w + tg::cumprod(1 / (w + 2), 0, tg::reverse) + tg::cumprod(x * w, 1, tg::reverse);
       }},
      {"recurrences",
       [](X x, X w) {
         const auto gain = tg::sum(w);
         const auto step = [](auto a, auto b, auto c, auto d) { return std::tuple{a * c, c * b + d}; };
         const auto with_gain = [&](auto a, auto b) { return a + b + gain; };
         return std::get<1>(tg::scan(std::tuple{x, w}, 1, step)) * tg::scan(x, 0, with_gain, tg::reverse);
       }},
      {"own_reductions",
       [](X x, X w) {
         const auto add_logs = [](auto a, auto b) { return tg::log(tg::exp(a) + tg::exp(b)); };
         return w * tg::reduce(x, 1, add_logs, keep) + x * tg::reduce(w, 0, -INFINITY, add_logs, keep);
       }},
      {"extreme_numbers",
       [](X x, X w) {
         return tg::nanmax(tg::where(tg::iota(x.shape(), 1) == 2, NAN, x - 2), 1, keep) * w + tg::nanmin(w + 2);
       }},
      {"sorts",
       [](X x, X w) {
         const auto best = tg::sum(tg::exp(tg::topk(x * w, 2).values), 1, keep);
         return tg::sort(x) * w + tg::sort(w, 0, tg::descending) * best * tg::cast<double>(tg::argsort(x));
       }},
      {"softmax",
       [](X x, X w) {
         const auto e = tg::exp(x - tg::max(x, 1, keep));
         return w * e / tg::sum(e, 1, keep);
       }},
      {"shift_that_stays", [](X x, X w) { return w * tg::exp(x - tg::max(x, 1, keep)); }},
      {"shift_by_columns",
       [](X x, X w) {
         const auto e = tg::exp(x - tg::max(x, 0, keep));
         return w * e / tg::sum(e, 1, keep);
       }},
      {"matmuls", [](X x, X w) { return tg::mma(tg::mma(x, tg::transpose(tg::exp(w))), w, x); }},
      {"matmul_of_quotients",
       [](X x, X w) { return tg::mma(tg::mma(x / tg::sum(x * x, 1, keep), tg::transpose(w)), w); }},
      {"batches",
       [](X x, X w) {
         const auto square = tg::mma(tg::expand_dims(x, 2), tg::expand_dims(w, 1));
         return tg::squeeze(tg::mma(tg::expand_dims(w, 1), square), 1);
       }},
      {"reshapes",
       [](X x, X w) {
         return w * tg::reshape(tg::permute(tg::reshape(x, {3, 2, 3}), {2, 0, 1}), {3, 6});
       },
       false},
      {"flip_and_roll",
       [](X x, X w) { return tg::flip(x, 1) * tg::roll(w, 2, 1) + tg::roll(x, tg::program_id(0) - 1, 0); }, false},
      {"parts",
       [](X x, X w) {
         const auto [first, second, third] = tg::split<3>(x, 1);
         return w * tg::concatenate({third, first * second, first}, 1);
       },
       false},
      {"slices", [](X x, X w) { return w * tg::concatenate(tg::slice(x, 1, 1, 5), tg::slice(w, 1, 5, 0, -3), 1); },
       false},
      {"traced_offsets",
       [](X x, X w) {
         const auto one = tg::program_id(0) + 1;
         const auto part =
             tg::extract_at(x, {2, 3}, tg::indices(one, 2 * one)) * tg::extract(w, {1, 3}, tg::indices(one, one));
         return tg::update_at(w, part, tg::indices(0, one));
       },
       false},
      {"repeats", [](X x, X w) { return w * tg::repeat(tg::slice(x, 1, 0, 3), 2, 1); }, false},
      {"takes",
       [](X x, X w) {
         const auto places = tg::iota<int>({3, 6}, 1) * tg::iota<int>({3, 6}, 0) % 4;
         return tg::take_along_axis(x, places) * tg::take_along_axis(w, tg::argmax(x, 1, keep));
       },
       false},
  };
  return cases;
}

tg::Launch launch_rule(int which, const tg::TensorView<double>& x, const tg::TensorView<double>& w, bool is_ragged) {
  static const tg::Kernel apply{"apply", [](Output y, Input first, Input second, tg::Const<int> number) {
                                  y.store(rule_cases()[number].function(first.load_like(y), second.load_like(y)));
                                }};
  return apply(blank(x.device(), {3, 6}).partition(is_ragged ? tg::Shape{4, 8} : tg::Shape{3, 6}), x, w, which);
}

namespace {

GRADIENT_SUITE(GradientRules);

TEST_P(GradientRules, AgreeWithFiniteDifferences) {
  for (int which = 0; which < (takes_all_cases() ? std::ssize(rule_cases()) : 2); ++which) {
    for (const bool is_ragged : {true, false}) {
      if (is_ragged ? !rule_cases()[which].allows_padding : !takes_all_cases()) continue;
      SCOPED_TRACE(rule_cases()[which].name + (is_ragged ? ", ragged" : ""));
      const auto x = random_tensor(device(), {3, 6}, 1), w = random_tensor(device(), {3, 6}, 2);
      expect_right_gradients(Differentiated(launch_rule(which, x, w, is_ragged)));
    }
  }
}

TEST(GradientsOfPyTorch, AreThoseOfTheRulesAndLayersAtTiesAndRaggedEdges) {
  std::istringstream output = output_of_script(TEGULA_TESTS_DIR "/gradients/references.py");
  std::map<std::string, Numbers> expected;
  std::size_t count = 0;
  for (std::string name; output >> name >> count;) {
    for (expected[name].resize(count); double& number : expected[name]) output >> number;
  }
  if (expected.empty()) GTEST_SKIP() << "no PyTorch";
  const tg::Device check = tg::Device::check();
  const MakeTensor make = [&](const tg::Shape& shape, int position) {
    return Array<double>(check, shape, quarters(tg::detail::element_count(shape), position)).view();
  };
  auto launches = small_layers(check, make);
  for (int which = 0; which < std::ssize(rule_cases()); ++which) {
    for (const bool is_ragged : {false, rule_cases()[which].allows_padding})
      launches.emplace_back(rule_cases()[which].name, launch_rule(which, make({3, 6}, 1), make({3, 6}, 2), is_ragged));
  }
  for (const auto& [name, launch] : launches)
    EXPECT_TRUE(agree(Differentiated(launch).run(), expected[name], {1e-10, 1e-10})) << name;
}

TEST_P(GradientRules, NothingFlowsFromElementsThatAreNotChosenOrDoNotExist) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const tg::Kernel roots{"roots", [](Output y, Input x, Input scale) {
                           const auto v = x.load_like(y), s = scale.tiled({1, 1}).load(0, 0);
                           y.store(tg::where(v > 0, tg::sqrt(v) * s / v, 0) + tg::sum(tg::sqrt(tg::abs(v) * s)));
                         }};
  const Array<double> x(device(), {1, 3}, {-4, 0, 4}), scale(device(), {1, 1}, {1}), dy(device(), {1, 3}, {1, 1, 1});
  const Array<double> dx(device(), {1, 3}), dscale(device(), {1, 1});
  auto y = blank(device(), {1, 3});
  tg::vjp(roots(y.partition({2, 4}), x.view(), scale.view()), {{y, dy.view()}},
          {{x.view(), dx.view()}, {scale.view(), dscale.view()}})
      .sync();
  EXPECT_TRUE(agree(dx.values(), {-0.75, 0, 0.75 - 0.0625}, {1e-12}));
  EXPECT_TRUE(agree(dscale.values(), {6.5}, {1e-12}));
}

TEST_P(GradientRules, TheLargestValuesAtARaggedEdgeGetTheGradient) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const tg::Kernel best{"best", [](Output y, Input x) {
                          const auto row = tg::cast<float>(x.tiled({1, 8}).load(0, 0));
                          y.store(tg::cast<double>(tg::topk(row, 2).values + tg::slice(tg::sort(row), 1, 0, 2) * 4));
                        }};
  const Array<double> x(device(), {1, 5}, {-3, -1, -4, -2, -5});
  const Numbers dy = quarters(2, 0);
  EXPECT_TRUE(agree(Differentiated(best(blank(device(), {1, 2}).partition({1, 2}), x.view())).run(),
                    {0, dy[0], 4 * dy[1], dy[1], 4 * dy[0]}));
}

TEST_P(GradientRules, ATieInALoopGoesToTheFirstIteration) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const tg::Kernel pool{"pool", [](Output y, Input x) {
                          auto top = tg::full<double>({1, 2}, -INFINITY);
                          for (auto i : tg::range(x.extent(0))) top = tg::maximum(top, x.tiled({1, 2}).load(i, 0));
                          y.store(top);
                        }};
  const Array<double> x(device(), {3, 2}, {1, 5, 4, 5, 4, 5});
  const Numbers dy = quarters(2, 0);
  EXPECT_TRUE(agree(Differentiated(pool(blank(device(), {1, 2}).partition({1, 2}), x.view())).run(),
                    {0, dy[1], dy[0], 0, 0, 0}));
}

TEST_P(GradientRules, AHandWrittenRuleReplacesTheDerivedOne) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  using X = const Matrix&;
  const tg::Kernel rounded{"rounded", [](Output y, Input x, Input bias) {
                             const auto straight_through =
                                 tg::custom_vjp([](X v) { return tg::trunc(v); }, [](X dy, X) { return dy; });
                             const auto v = x.load_like(y);
                             y.store(straight_through(v + bias.tiled({1, 1}).load(0, 0)) * tg::stop_gradient(v));
                           }};
  const Array<double> x(device(), {1, 3}, {-1.5, 2, 4.25}), bias(device(), {1, 1}, {0.5});
  const Array<double> y(device(), {1, 3});
  const tg::Launch launch = rounded(y.partition({1, 2}), x.view(), bias.view());
  run(launch);
  EXPECT_TRUE(agree(y.values(), {1.5, 4, 17}));
  const Numbers dy = quarters(3, 0), dx{-1.5 * dy[0], 2 * dy[1], 4.25 * dy[2]};
  EXPECT_TRUE(agree(Differentiated(launch).run(), {dx[0], dx[1], dx[2], dx[0] + dx[1] + dx[2]}));
}

TEST_P(GradientRules, AHandWrittenRuleLeavesOutPadding) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  using X = const Matrix&;
  const tg::Kernel centre{"centre", [](Output y, Input x, Input w, Input bias) {
                            const auto centred = [](X v) { return v - tg::mean(v, 1, tg::keepdims); };
                            const auto function = tg::custom_vjp(
                                [&](X a, X b) { return centred(a) * b; },
                                [&](X dy, X a, X b) { return std::tuple(centred(dy * b), dy * centred(a)); });
                            y.store(function(tg::exp(x.load_like(y) + bias.tiled({1, 1}).load(0, 0)), w.load_like(y)));
                          }};
  expect_right_gradients(
      Differentiated(centre(blank(device(), {3, 5}).partition({2, 8}), random_tensor(device(), {3, 5}, 1),
                            random_tensor(device(), {3, 5}, 2), random_tensor(device(), {1, 1}, 3))));
}

}  // namespace
}  // namespace tests::gradients
