// Mixtures of experts and the recurrent layers, against their definitions in f64.
#include <algorithm>
#include <numeric>
#include <tegula/kernels/causal_conv1d.hpp>
#include <tegula/kernels/delta_rule.hpp>
#include <tegula/kernels/experts.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(Layers);

void expect_experts(tg::Device device, void (*run)(const tg::Operation<>&), i64 tokens, i64 count, i64 choices,
                    i64 width, i64 hidden, bool normalize) {
  using tg::bf16;
  // Small integers give exact logits, with ties. The last expert's are far below the others', so it gets no token.
  Numbers inputs = random_integers(tokens * width, 1, -2, 2), scores = random_integers(count * width, 2, -1, 1);
  for (i64 token = 0; token < tokens; ++token) inputs[token * width] = 1;
  scores[(count - 1) * width] = -200;
  const Array<bf16> x(device, {tokens, width}, inputs), router(device, {count, width}, scores),
      y(device, {tokens, width});
  const auto both = random_array<bf16>(device, {count, 2 * hidden, width}, 3, -0.3, 0.3);
  const auto down = random_array<bf16>(device, {count, width, hidden}, 4);
  const auto halves = both.view().split(1, 2);
  run(kernels::mixture_of_experts(y.view(), x.view(), router.view(), halves[0], halves[1], down.view(), choices,
                                  {normalize}));

  const Numbers ups = both.values(), downs = down.values();
  Numbers expected(tokens * width);
  for (i64 token = 0; token < tokens; ++token) {
    const double* own = &inputs[token * width];
    const Numbers shares = tabulate(count, [&](i64 e) { return std::exp(dot(own, &scores[e * width], width)); });
    std::vector<i64> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](i64 e) { return shares[e]; });
    double total = 0;
    for (i64 i = 0; i < (normalize ? choices : count); ++i) total += shares[order[i]];
    for (const i64 e : std::span(order).first(choices)) {
      const Numbers units = tabulate(hidden, [&](i64 h) {
        const double gate = dot(own, &ups[(2 * e * hidden + h) * width], width);
        return gate / (1 + std::exp(-gate)) * dot(own, &ups[((2 * e + 1) * hidden + h) * width], width);
      });
      for (i64 i = 0; i < width; ++i)
        expected[token * width + i] += shares[e] / total * dot(units.data(), &downs[(e * width + i) * hidden], hidden);
    }
  }
  EXPECT_TRUE(agree_in_scale(y.values(), expected, 0x1p-7));
}

TEST_P(Layers, ExpertsTakeTheirTokensInGroupsAndMayGetNone) {
  expect_experts(device(), run, 45, 5, 2, 72, 40, true);
  // Several programs sort these.
  if (GetParam() == "check" || GetParam() == "cuda" || GetParam() == "threads_90")
    expect_experts(device(), run, 700, 4, 3, 8, 8, true);
}

TEST_P(Layers, AFewTokensGoStraightToTheirExperts) { expect_experts(device(), run, 2, 17, 2, 24, 10, false); }

TEST_P(Layers, AnExpertsResultMayPassF16sRangeUntilItIsWeighted) {
  const auto filled = [&](const tg::Shape& shape, double value) {
    return Array<tg::f16>(device(), shape, Numbers(size_of(shape), value));
  };
  const auto y = filled({2, 1}, 0), gate = filled({1, 1, 1}, 128);
  run(kernels::apply_experts(y.view(), filled({2, 1}, 1).view(), Array<int>(device(), {2, 1}, {0, 0}).view(),
                             Array<float>(device(), {2, 1}, {0.125, 0.125}).view(), gate.view(), gate.view(),
                             filled({1, 1, 1}, 8).view()));
  EXPECT_EQ(y.values(), Numbers(2, 16384));
}

TEST_P(Layers, RoutingKeepsF64sPrecision) {
  const Array<int> chosen(device(), {1, 1});
  const Array<float> weights(device(), {1, 1});
  run(kernels::route_experts(chosen.view(), weights.view(), Array<double>(device(), {1, 3}, {1, 1 + 1e-9, 0}).view()));
  EXPECT_EQ(chosen.values(), Numbers{1});
}

template <class T>
void expect_delta_rule(tg::Device device, void (*run)(const tg::Operation<>&), i64 tokens, i64 size, i64 value_size,
                       bool normalize, double key_spread = 30, double value_spread = 1) {
  constexpr i64 heads = 2;
  const double spread = normalize ? key_spread : 1.5 / std::sqrt(size);
  // Nearly equal keys make the chunk's triangle as hard to invert as it gets.
  Numbers numbers = random_numbers(tokens * size, 2, -spread, spread);
  for (i64 i = size; i < std::min<i64>(tokens, 40) * size; ++i) numbers[i] = numbers[i % size] + numbers[i] / 16;
  Numbers logs = random_numbers(heads * tokens, 4, -0.05, 0);
  logs[tokens + 2] = -infinity, logs[tokens - 2] = -1e30;
  const auto q = random_array<T>(device, {1, 1, tokens, size}, 1, -spread, spread);
  const auto v = random_array<T>(device, {1, heads, tokens, value_size}, 3, -value_spread, value_spread);
  const Array<T> k(device, q.view().shape(), numbers), out(device, v.view().shape());
  const Array<float> g(device, {1, heads, tokens}, logs),
      beta = random_array<float>(device, {1, heads, tokens}, 5, 0.3, 1);
  const auto state = random_array<float>(device, {1, heads, size, value_size}, 6);
  Numbers memory = state.values(), qs = q.values(), ks = k.values(), expected(out.view().size());
  run(kernels::gated_delta_rule(out.view(), state.view(), q.view(), k.view(), v.view(), g.view(), beta.view(),
                                {.normalize = normalize}));

  for (i64 first = 0; normalize && first < tokens * size; first += size) {
    for (double* row : {&qs[first], &ks[first]}) {
      const double length = std::sqrt(dot(row, row, size) + 1e-6);
      for (i64 i = 0; i < size; ++i) row[i] /= length;
    }
  }
  const Numbers vs = v.values(), betas = beta.values();
  for (i64 at = 0; at < std::ssize(expected); ++at) {
    const i64 row = at / value_size, first = row % tokens * size;
    const auto cell = [&](i64 i) -> double& {
      return memory[(row / tokens * size + i) * value_size + at % value_size];
    };
    double recalled = 0;
    for (i64 i = 0; i < size; ++i) recalled += ks[first + i] * (cell(i) *= std::exp(logs[row]));
    for (i64 i = 0; i < size; ++i)
      expected[at] += qs[first + i] * (cell(i) += betas[row] * ks[first + i] * (vs[at] - recalled)) / std::sqrt(size);
  }
  const double share = sizeof(T) == 2 ? 0.02 : 2e-5;
  EXPECT_TRUE(agree_in_scale(out.values(), expected, share));
  EXPECT_TRUE(agree_in_scale(state.values(), memory, share));
}

TEST_P(Layers, TheDeltaRuleGoesOnFromItsStateByChunksOrBySteps) {
  expect_delta_rule<tg::bf16>(device(), run, 75, 128, 72, true);
  expect_delta_rule<tg::bf16>(device(), run, 3, 24, 40, true);
  if (GetParam() == "check" || GetParam() == "cuda") expect_delta_rule<float>(device(), run, 150, 20, 12, false);
}

TEST_P(Layers, TheDeltaRuleInF16TakesAnyKeysAndRefusesAHugeState) {
  expect_delta_rule<tg::f16>(device(), run, 12, 16, 8, true, 1e4, 1e-3);
  expect_delta_rule<tg::f16>(device(), run, 12, 16, 8, true, 1e-4, 1e3);
  const Array<tg::f16> x(device(), {1, 1, 9, 1}, Numbers(9, 1)), out(device(), {1, 1, 9, 1});
  const Array<float> state(device(), {1, 1, 1, 1}, {1e5}), zeros(device(), {1, 1, 9}, Numbers(9, 0));
  EXPECT_ERROR(run(kernels::gated_delta_rule(out.view(), state.view(), x.view(), x.view(), x.view(), zeros.view(),
                                             zeros.view())),
               "too large for f16");
}

TEST_P(Layers, ACausalConvolutionGoesOnFromItsState) {
  constexpr i64 channels = 20, taps = 4, tokens = 23;
  const auto x = random_array<float>(device(), {1, tokens, channels}, 1),
             weight = random_array<float>(device(), {channels, taps}, 2);
  const auto bias = random_array<float>(device(), {channels}, 3);
  const Array<float> y(device(), {1, tokens, channels}),
      state(device(), {1, taps - 1, channels}, Numbers((taps - 1) * channels));
  for (const auto& [begin, end] : {std::pair<i64, i64>(0, 21), {21, 22}, {22, tokens}}) {
    run(kernels::causal_conv1d(y.view().slice(1, begin, end), x.view().slice(1, begin, end), weight.view(),
                               {bias.view(), state.view(), true}));
  }
  const Numbers xs = x.values(), weights = weight.values(), biases = bias.values();
  const auto convolved = [&](i64 i) {
    double sum = biases[i % channels];
    for (i64 back = 0; back < taps && back <= i / channels; ++back)
      sum += weights[i % channels * taps + taps - 1 - back] * xs[i - back * channels];
    return sum / (1 + std::exp(-sum));
  };
  EXPECT_TRUE(agree(y.values(), tabulate(tokens * channels, convolved), rounding_of<float>()));
  EXPECT_TRUE(agree(state.values(), Numbers(xs.end() - (taps - 1) * channels, xs.end())));
}

TEST(LayersArguments, ADeltaRuleThatDivergesIsNamed) {
  const auto filled = [](const tg::Shape& shape, auto value) {
    return Array<decltype(value)>(tg::Device::check(), shape, Numbers(size_of(shape), value)).view();
  };
  const auto tokens = [&] { return filled({1, 1, 64, 16}, tg::bf16(1)); };
  EXPECT_ERROR(kernels::gated_delta_rule(tokens(), filled({1, 1, 16, 16}, 0.0f), tokens(), tokens(), tokens(),
                                         filled({1, 1, 64}, 0.0f), filled({1, 1, 64}, 1.0f))
                   .sync(),
               "gated_delta_rule: the state grows more than 65,504 times");
}

TEST(LayersArguments, AnExpertThatDoesNotExistIsNamed) {
  const tg::Device device = tg::Device::check();
  const auto random = [&](const tg::Shape& shape) { return random_array<tg::bf16>(device, shape, 1).view(); };
  for (const i64 tokens : {1, 3, 2100}) {
    for (const double expert : {-1, 2}) {
      Numbers chosen(tokens, 1);
      chosen.back() = expert;
      EXPECT_ERROR(kernels::apply_experts(random({tokens, 8}), random({tokens, 8}),
                                          Array<int>(device, {tokens, 1}, chosen).view(),
                                          random_array<float>(device, {tokens, 1}, 1).view(), random({2, 4, 8}),
                                          random({2, 4, 8}), random({2, 8, 4}))
                       .sync(),
                   "apply_experts: a chosen expert is negative, or past the last");
    }
  }
}

}  // namespace
}  // namespace tests
