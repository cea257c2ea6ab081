// The sampler's picks, against probabilities that the host finds by sorting.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/sampler.hpp"

namespace tegula::llm {
namespace {

class Samplers : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && Device::cuda_count() == 0) GTEST_SKIP() << "no GPU";
  }

  /// Over three chunks, with a dozen likely tokens above a long tail.
  static std::vector<float> varied_logits() {
    std::mt19937 engine(1);
    std::vector<float> logits(2500);
    for (float& logit : logits) logit = static_cast<float>(engine() % 100000) * 4e-5f - 6;
    for (int i = 0; i < 12; ++i) logits[(i * 811 + 5) % logits.size()] = 3 - 0.3f * static_cast<float>(i);
    return logits;
  }

  /// `count` picks for each sampling, all in one batch, and all from the same logits.
  static std::vector<std::vector<int>> batch_picks(const std::vector<float>& logits,
                                                   const std::vector<Sampling>& samplings, int count,
                                                   int64_t real_tokens = 2500, const std::vector<int>& prompt = {0}) {
    const Device device = Device::named(GetParam());
    const int64_t rows = std::ssize(samplings), first = std::ssize(prompt);
    std::vector<int> settings(rows * Sampler::setting_count);
    std::vector<float> all_logits;
    Sampler::Needs needs;
    for (int row = 0; row < rows; ++row) {
      Sampler::write_settings(samplings[row], row, std::span(settings).subspan(row * Sampler::setting_count));
      all_logits.insert(all_logits.end(), logits.begin(), logits.end());
      needs.add(samplings[row]);
    }
    const TensorView<int> unused = Tensor<int>::zeros(device, {1}).view();
    const StepInputs inputs{unused,
                            unused,
                            unused,
                            unused,
                            unused,
                            unused,
                            unused,
                            Tensor<int>::from(device, std::vector(rows, static_cast<int>(first - 1)), {rows}).view(),
                            Tensor<int>::from(device, settings, {rows, Sampler::setting_count}).view(),
                            Tensor<int>::zeros(device, {rows, pick_history}).view(),
                            Tensor<float>::from(device, all_logits, {rows, std::ssize(logits)}).view()};
    Sampler sampler(inputs, real_tokens);
    for (int row = 0; row < rows; ++row) sampler.prepare(row, samplings[row], prompt, first).sync();
    const Graph<> pick = sampler.pick(rows, needs).capture();
    std::vector<std::vector<int>> all(rows);
    for (int64_t position = first; position < first + count; ++position) {
      pick.replay().sync();
      const std::vector<int> history = inputs.picks.to_vector();
      for (int row = 0; row < rows; ++row) all[row].push_back(history[row * pick_history + position % pick_history]);
    }
    return all;
  }

  static std::vector<int> picks(const std::vector<float>& logits, const Sampling& sampling, int count,
                                int64_t real_tokens = 2500, const std::vector<int>& prompt = {0}) {
    return batch_picks(logits, {sampling}, count, real_tokens, prompt)[0];
  }

  /// As transformers does it: the temperature, then top-k, then top-p of what is left, then min-p.
  static std::vector<double> probabilities(const std::vector<float>& logits, const Sampling& sampling) {
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int id) { return logits[id]; });
    if (sampling.top_k > 0) order.resize(sampling.top_k);
    const auto weight = [&](int id) { return std::exp(double{logits[id]} / sampling.temperature); };
    double whole = 0, kept = 0;
    for (const int id : order) whole += weight(id);
    std::vector<double> result(logits.size());
    for (const int id : order) {
      if (kept < sampling.top_p * whole && weight(id) >= sampling.min_p * weight(order[0]))
        kept += result[id] = weight(id);
    }
    for (double& each : result) each /= kept;
    return result;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Samplers, testing::Values("cpu", "cuda"),
                         [](const auto& instance) { return instance.param; });

TEST_P(Samplers, PickEachTokenAsOftenAsItsProbability) {
  constexpr int count = 1500;
  const std::vector<float> logits = varied_logits();
  for (const Sampling& sampling :
       {Sampling{1, 0, 1, 7}, Sampling{0.6f, 0, 1, 8}, Sampling{2, 5, 1, 9}, Sampling{1, 0, 0.4f, 10},
        Sampling{1.5f, 20, 0.8f, 11}, Sampling{2, 0, 1, 12, 0.5f}, Sampling{1, 20, 0.8f, 13, 0.35f}}) {
    SCOPED_TRACE(sampling.seed);
    const std::vector<double> expected = probabilities(logits, sampling);
    std::vector<int> times(logits.size());
    for (const int id : picks(logits, sampling, count)) {
      ASSERT_GT(expected.at(id), 0) << "id " << id << " is cut off";
      ++times[id];
    }
    double tail = 0, tail_times = 0;
    const auto expect_near = [](double seen, double share) {
      EXPECT_NEAR(seen, count * share, 4.5 * std::sqrt(count * share * (1 - share)) + 0.5);
    };
    for (std::size_t id = 0; id < logits.size(); ++id) {
      if (expected[id] > 0.01) {
        expect_near(times[id], expected[id]);
      } else {
        tail += expected[id];
        tail_times += times[id];
      }
    }
    expect_near(tail_times, tail);
  }
}

TEST_P(Samplers, RepeatForOneSeedOnly) {
  const auto with_seed = [](uint64_t seed) { return picks(varied_logits(), {.temperature = 1, .seed = seed}, 20); };
  EXPECT_EQ(with_seed(1), with_seed(1));
  EXPECT_NE(with_seed(1), with_seed(2));
}

TEST_P(Samplers, PickInABatchWhatEachWouldAlone) {
  const std::vector<Sampling> samplings{{},
                                        {3, 0, 1, 1},
                                        {3, 700, 1, 2},
                                        {2, 0, 0.7f, 3},
                                        {1.5f, 9, 0.8f, 4, 0.2f},
                                        {.frequency_penalty = 0.5f, .biases = {{2000, 8.f}}}};
  const auto together = batch_picks(varied_logits(), samplings, 60);
  for (std::size_t row = 0; row < samplings.size(); ++row)
    EXPECT_EQ(together[row], picks(varied_logits(), samplings[row], 60)) << row;
}

TEST_P(Samplers, TakeTheFirstOfTheBestRealTokensWhenGreedyOrNearly) {
  std::vector<float> logits = varied_logits();
  logits[1030] = 9;
  logits[2400] = logits[2499] = 50;
  for (const Sampling& sampling : {Sampling{}, Sampling{1, 1}, Sampling{1e-30f}, Sampling{5, 0, 1e-9f}})
    EXPECT_EQ(picks(logits, sampling, 3, 2040), std::vector(3, 1030));
  EXPECT_EQ(picks(logits, {}, 1), std::vector{2400});
}

TEST_P(Samplers, PickNoTokenWhereTheBestLogitIsNotFinite) {
  for (const Sampling& sampling : {Sampling{}, Sampling{1, 20, 0.9f}}) {
    EXPECT_EQ(picks(std::vector(2500, -INFINITY), sampling, 1), std::vector{no_token});
    std::vector<float> logits(2500, -INFINITY);
    logits[7] = 1;
    EXPECT_EQ(picks(logits, sampling, 1), std::vector{7});
    for (const float logit : {NAN, INFINITY}) {
      logits[1500] = logit;
      EXPECT_EQ(picks(logits, sampling, 2), std::vector(2, no_token)) << logit;
      EXPECT_EQ(picks(logits, sampling, 1, 1500), std::vector{7}) << logit;
    }
  }
}

TEST_P(Samplers, PenaliseEachTokenOfThePromptAndReplyOnce) {
  std::vector<float> logits(2500, -50);
  logits[5] = 10, logits[1030] = 9, logits[2499] = 8, logits[0] = 4.75f;
  const Sampling penalised{.repetition_penalty = 2};
  EXPECT_EQ(picks(logits, penalised, 5, 2500, {1030, 1030, 3}), (std::vector{5, 2499, 5, 5, 5}));
  // A negative logit is multiplied.
  for (float& logit : logits) logit -= 12;
  EXPECT_EQ(picks(logits, penalised, 4, 2500, {3}), (std::vector{5, 1030, 5, 5}));
}

TEST_P(Samplers, SuppressATokenUntilTheSequenceIsLongEnough) {
  std::vector<float> logits(2500);
  logits[2100] = 90, logits[5] = 60, logits[1030] = 30;
  for (const float temperature : {0.f, 1.f}) {
    const Sampling sampling{.temperature = temperature, .suppressions = {{2100, 5}, {2100, 1}, {5, 3}, {9999, 9}}};
    EXPECT_EQ(picks(logits, sampling, 5, 2500, {1, 2}), (std::vector{1030, 5, 5, 2100, 2100}));
  }
}

}  // namespace
}  // namespace tegula::llm
