// Attention's log-sum-exp and gradients, for dense and packed sequences, against a reference in f64.
#include <tegula/kernels/attention_backward.hpp>

#include "kernels/attention_reference.hpp"

namespace tests {
namespace {

class GradientsFixture : public LibraryTest {
 protected:
  struct Extents {
    i64 batch, heads, shared_heads, queries, keys, size, value_size;
    /// With these, the batch is 1 and the sequences are packed.
    Numbers query_starts{}, key_starts{};
    Numbers sinks{};
    double spread = 2, key_spread = 2, dout_spread = 1;
  };

  template <class T, class... Function>
  static void expect_gradients(const Extents& n, kernels::AttentionOptions options,
                               const std::function<double(double, i64, i64)>& reference = {},
                               const Function&... function) {
    const bool is_packed = !n.query_starts.empty();
    const auto shape_of = [&](i64 heads, i64 rows, i64 size) {
      return is_packed ? tg::Shape{rows, heads, size} : tg::Shape{n.batch, heads, rows, size};
    };
    // Rows that are in no sequence hold NaN.
    const auto input = [&](i64 heads, i64 rows, i64 size, const Numbers& starts, int seed, double spread) {
      Numbers numbers = random_numbers(n.batch * heads * rows * size, seed, -spread, spread);
      for (i64 i = 0; is_packed && i < std::ssize(numbers); ++i) {
        const i64 row = i / (heads * size);
        if (row < static_cast<i64>(starts.front()) || row >= static_cast<i64>(starts.back())) numbers[i] = not_a_number;
      }
      return Array<T>(device(), shape_of(heads, rows, size), numbers);
    };
    const auto q = input(n.heads, n.queries, n.size, n.query_starts, 1, n.spread);
    const auto k = input(n.shared_heads, n.keys, n.size, n.key_starts, 2, n.key_spread);
    const auto v = input(n.shared_heads, n.keys, n.value_size, n.key_starts, 3, 1);
    const auto dout = input(n.heads, n.queries, n.value_size, n.query_starts, 4, n.dout_spread);
    const Array<T> out(device(), dout.view().shape()), dq(device(), q.view().shape());
    const Array<T> dk(device(), k.view().shape()), dv(device(), v.view().shape());
    const Array<float> lse(device(), kernels::detail::without_last(q.view().shape())), dsinks(device(), {n.heads});
    const auto vector_of = [](const Numbers& numbers) {
      return Array<int>(device(), {std::ssize(numbers)}, numbers).view();
    };
    if (is_packed) options.query_starts = vector_of(n.query_starts), options.key_starts = vector_of(n.key_starts);
    if (!n.sinks.empty())
      options.sinks = Array<float>(device(), {n.heads}, n.sinks).view(), options.sinks_gradient = dsinks.view();
    options.log_sum_exp = lse.view();
    run(kernels::attention_backward(dq.view(), dk.view(), dv.view(), dout.view(), out.view(), lse.view(), q.view(),
                                    k.view(), v.view(), options, function...),
        kernels::attention(out.view(), q.view(), k.view(), v.view(), options, function...));

    AttentionReference exact{q.values(),   k.values(), v.values(), n.heads,       n.shared_heads, n.size,
                             n.value_size, options,    n.sinks,    dout.values(), reference};
    for (i64 s = 0; s < (is_packed ? std::ssize(n.query_starts) - 1 : n.batch); ++s) {
      const auto length = [&](const Numbers& starts, i64 rows) {
        return is_packed ? static_cast<i64>(starts[s + 1] - starts[s]) : rows;
      };
      const auto rows_of = [&](const Numbers& starts, i64 heads, i64 rows) -> RowOf {
        if (is_packed)
          return [=, first = static_cast<i64>(starts[s])](i64 head, i64 row) { return (first + row) * heads + head; };
        return [=](i64 head, i64 row) { return (s * heads + head) * rows + row; };
      };
      exact.add_sequence(length(n.query_starts, n.queries), length(n.key_starts, n.keys),
                         rows_of(n.query_starts, n.heads, n.queries), rows_of(n.key_starts, n.shared_heads, n.keys));
    }
    const double step = std::is_same_v<T, tg::bf16> ? 0x1p-7 : sizeof(T) == 2 ? 0x1p-10 : 1e-5;
    EXPECT_TRUE(agree_in_scale(out.values(), exact.out, step));
    EXPECT_TRUE(agree(lse.values(), exact.lse, {1e-5, 1e-4}));
    EXPECT_TRUE(agree_in_scale(dq.values(), exact.dq, 2 * step));
    EXPECT_TRUE(agree_in_scale(dk.values(), exact.dk, 2 * step));
    EXPECT_TRUE(agree_in_scale(dv.values(), exact.dv, step));
    if (n.sinks.empty()) return;
    EXPECT_TRUE(agree_in_scale(dsinks.values(), exact.dsinks, 4 * step));
  }

  /// The forward pass must run first, but the backward pass's launches are the ones to compile.
  static void run(const tg::Operation<>& backward, const tg::Operation<>& forward) {
    forward.sync();
    LibraryTest::run(backward);
  }
};

class AttentionGradients : public GradientsFixture {};
INSTANTIATE_TEST_SUITE_P(On, AttentionGradients, testing::Values(TEGULA_EVERY_BACKEND),
                         [](const auto& instance) { return instance.param; });

TEST_P(AttentionGradients, RaggedLengthsAndSharedHeadsWorkCausalOrNot) {
  expect_gradients<tg::bf16>({1, 2, 1, 70, 141, 128, 128}, {.causal = true});
  expect_gradients<tg::bf16>({.batch = 2,
                              .heads = 1,
                              .shared_heads = 1,
                              .queries = 133,
                              .keys = 20,
                              .size = 40,
                              .value_size = 24,
                              .spread = 20},
                             {.atomic_dq = true});
}

TEST_P(AttentionGradients, HeadsMayBeWideOrOfF32) {
  expect_gradients<tg::bf16>({1, 1, 1, 40, 35, 256, 256}, {.causal = true});
  expect_gradients<float>({1, 1, 1, 21, 37, 24, 24}, {.scale = 0.3f, .window = 9, .soft_cap = 2});
}

TEST_P(AttentionGradients, PackedSequencesMayBeEmptyAndHaveWindowsCapsAndSinks) {
  expect_gradients<tg::bf16>({1, 2, 1, 170, 300, 32, 32, {1, 4, 4, 150, 160, 168}, {2, 9, 20, 290, 290, 293}, {0.5, 3}},
                             {.causal = true, .window = 70, .soft_cap = 3});
}

TEST_P(AttentionGradients, OfTheScoresMayBeBelowF16sRange) {
  // In the second, a large scale makes dq and dk normal numbers all the same.
  expect_gradients<tg::f16>({1, 2, 1, 200, 150, 16, 16, {1, 2, 199}, {0, 1, 150}, {}, 1, 1, 2e-3}, {.atomic_dq = true});
  expect_gradients<tg::f16>({1, 1, 1, 20, 300, 16, 16, {}, {}, {}, 1e-3, 1e-3, 2e-3}, {.scale = 3e5f});
}

TEST_P(AttentionGradients, ScoresMayLieFarBelowOrAboveAHighCap) {
  for (const float scale : {0.1f, 2.0f, 40.0f})
    expect_gradients<tg::bf16>({1, 1, 1, 20, 35, 32, 32}, {.scale = scale, .soft_cap = 16});
}

TEST_P(AttentionGradients, AScoreFunctionIsDifferentiated) {
  const auto function = [](const tg::Tile<float, 2>& scores, const kernels::ScorePlace& place, tg::Scalar<i64> reach) {
    const auto distance = tg::cast<float>(place.rows() - place.columns() + reach);
    return tg::tanh(scores) * scores + tg::log(tg::maximum(distance, 0));
  };
  const auto reference = [](double score, i64 query, i64 key) {
    return std::tanh(score) * score + std::log(std::max<i64>(query - key - 2, 0));
  };
  expect_gradients<tg::bf16>({1, 1, 1, 140, 75, 32, 32}, {}, reference, function, -2);
}

TEST(AttentionGradientsArguments, MistakesAreRefusedByName) {
  const tg::Device device = tg::Device::check();
  const auto tokens = [&](i64 count) { return random_array<tg::bf16>(device, {count, 2, 8}, 1).view(); };
  const auto starts = [&](const Numbers& numbers) { return Array<int>(device, {std::ssize(numbers)}, numbers).view(); };
  const auto x = tokens(6);
  const auto forward = [&](const kernels::AttentionOptions& options) {
    kernels::attention(tokens(6), x, x, x, options).sync();
  };
  EXPECT_ERROR(forward({.query_starts = starts({0, 4, 3})}), "attention: query_starts must not fall");
  EXPECT_ERROR(forward({.query_starts = starts({0, 6}), .key_starts = starts({0, 7})}),
               "attention: key_starts must not fall");
  EXPECT_ERROR(forward({.query_starts = starts({0, 6}), .key_starts = starts({0})}),
               "key_starts is [1], but must be [2]");
  EXPECT_ERROR(forward({.window = -1, .query_starts = starts({0, 6})}), "the window is -1");
  EXPECT_ERROR(forward({.soft_cap = not_a_number, .query_starts = starts({0, 6})}), "soft_cap is nan");
  const auto backward = [&](double lse, const auto&... function) {
    kernels::attention_backward(tokens(6), tokens(6), tokens(6), x, x,
                                Array<float>(device, {6, 2}, Numbers(12, lse)).view(), x, x, x,
                                {.query_starts = starts({0, 6})}, function...)
        .sync();
  };
  EXPECT_ERROR(backward(-1e9), "attention_backward: a log-sum-exp is past 2^15");
}

}  // namespace
}  // namespace tests
