// The library's attention, against a reference in f64.
#include <numeric>
#include <tegula/kernels/attention.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using tg::bf16;
using tg::f16;
using tg::kernels::attention;
using tg::kernels::AttentionOptions;
using tg::kernels::ScorePlace;

LIBRARY_SUITE(Attention);

struct Sizes {
  i64 batch, heads, shared_heads, queries, keys, size, value_size;
};

template <class T>
struct Problem {
  Problem(tg::Device device, const Sizes& sizes, double spread = 2, Arrangement arrangement = Arrangement::aligned)
      : n(sizes),
        q(random_array<T>(device, {n.batch, n.heads, n.queries, n.size}, 1, -spread, spread, arrangement)),
        k(random_array<T>(device, {n.batch, n.shared_heads, n.keys, n.size}, 2, -2, 2, arrangement)),
        v(random_array<T>(device, {n.batch, n.shared_heads, n.keys, n.value_size}, 3, -1, 1, arrangement)),
        out(device, {n.batch, n.heads, n.queries, n.value_size}, arrangement) {}

  /// `adjust` takes a scaled score, its head, its query and its key.
  Numbers expected(const AttentionOptions& options,
                   const std::function<double(double, i64, i64, i64)>& adjust = {}) const {
    const Numbers qs = q.values(), ks = k.values(), vs = v.values();
    const double scale = options.scale ? *options.scale : 1 / std::sqrt(n.size);
    Numbers result(n.batch * n.heads * n.queries * n.value_size);
    for (i64 row = 0; row < n.batch * n.heads * n.queries; ++row) {
      const i64 head = row / n.queries, query = row % n.queries, first = head / (n.heads / n.shared_heads) * n.keys;
      Numbers scores(options.causal ? std::max<i64>(query + n.keys - n.queries + 1, 0) : n.keys);
      double top = -infinity;
      for (i64 key = 0; key < std::ssize(scores); ++key) {
        const double* own = &qs[row * n.size];
        const double score = scale * std::inner_product(own, own + n.size, &ks[(first + key) * n.size], 0.0);
        top = std::max(top, scores[key] = adjust ? adjust(score, head % n.heads, query, key) : score);
      }
      if (top == -infinity) continue;
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - top);
      for (i64 key = 0; key < std::ssize(scores); ++key) {
        const double weight = scores[key] / total;
        const double* value = &vs[(first + key) * n.value_size];
        double* sums = &result[row * n.value_size];
        for (i64 i = 0; i < n.value_size; ++i) sums[i] += weight * value[i];
      }
    }
    return result;
  }

  /// The weights and the result are each rounded to T once, and the values are at most 1.
  static constexpr double step = std::is_same_v<T, bf16> ? 0x1p-8 : sizeof(T) == 2 ? 0x1p-10 : 1e-5;
  static constexpr Tolerance tolerance{2 * step, step};

  Sizes n;
  Array<T> q, k, v, out;
};

/// On a GPU, through both pipelines.
template <class T>
void check(tg::Device device, void (*run)(const tg::Operation<>&), const Sizes& sizes, AttentionOptions options,
           double spread = 2, Arrangement arrangement = Arrangement::aligned) {
  for (int pipeline = 0; pipeline < (device.name().starts_with("cuda") ? 2 : 1); ++pipeline) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(sizes.queries, sizes.keys, sizes.size, options.causal, pipeline)));
    if (pipeline == 1) options.launch = {.force_mma_sync = true, .schedule = tg::Schedule::folded};
    const Problem<T> p(device, sizes, spread, arrangement);
    run(attention(p.out.view(), p.q.view(), p.k.view(), p.v.view(), options));
    EXPECT_TRUE(agree(p.out.values(), p.expected(options), p.tolerance));
  }
}

TEST_P(Attention, RaggedLengthsAndSharedHeadsWorkCausalOrNot) {
  check<bf16>(device(), run, {2, 4, 2, 70, 141, 64, 64}, {});
  check<bf16>(device(), run, {1, 2, 1, 150, 290, 128, 128}, {.causal = true});
}

TEST_P(Attention, HeadSizesMayBeLargeOddOrDifferent) {
  check<f16>(device(), run, {1, 1, 1, 130, 100, 256, 256}, {.causal = true});
  check<bf16>(device(), run, {1, 2, 2, 9, 133, 37, 21}, {.scale = 0.3f}, 2, Arrangement::unaligned);
  check<float>(device(), run, {1, 1, 1, 20, 45, 24, 24}, {.causal = true});
}

TEST_P(Attention, QueriesThatSeeNoKeyGiveZeros) {
  check<bf16>(device(), run, {1, 2, 1, 260, 3, 128, 128}, {.causal = true});
  if (GetParam() != "nvrtc") check<bf16>(device(), run, {1, 2, 1, 70, 0, 64, 64}, {});
}

// The maximum jumps between blocks by far more than a float's exponent can hold.
TEST_P(Attention, HugeScoresNeitherOverflowNorVanish) {
  for (const double spread : {30, 1000}) {
    check<bf16>(device(), run, {1, 2, 2, 70, 384, 64, 64}, {}, spread);
    check<f16>(device(), run, {1, 1, 1, 70, 200, 256, 256}, {.causal = true}, spread);
  }
}

// Every third key ties for the greatest score, in every block, or all the others do. The scores are exact in f32.
template <class T>
void check_ties(tg::Device device, void (*run)(const tg::Operation<>&), i64 doublings, const auto&... function) {
  Problem<T> p(device, {1, 1, 1, 2 * doublings, 300, 32, 32});
  p.q.fill(tabulate(p.n.queries * 32,
                    [](i64 i) { return std::ldexp(i / 32 % 2 == 0 ? 5 : -7, static_cast<int>(i / 64) - 8); }));
  p.k.fill(tabulate(300 * 32, [](i64 i) { return i / 32 % 3 == 0 ? 3072 : 2048; }));
  run(attention(p.out.view(), p.q.view(), p.k.view(), p.v.view(), {}, function...));
  EXPECT_TRUE(agree(p.out.values(), p.expected({}), p.tolerance));
}

constexpr auto unchanged = [](const tg::Tile<float, 2>& scores, const ScorePlace&) { return scores; };

TEST_P(Attention, EqualScoresGetEqualWeightsHoweverLarge) {
  check_ties<f16>(device(), run, 22);
  check_ties<bf16>(device(), run, 120);
  check_ties<f16>(device(), run, 22, unchanged);
  check_ties<bf16>(device(), run, 108, unchanged);
}

/// One query, and heads whose first element alone is not 0. The scale is 1.
template <class T>
double attend_once(tg::Device device, void (*run)(const tg::Operation<>&), double query, const Numbers& keys,
                   const Numbers& values, const auto&... function) {
  const auto padded = [&](const Numbers& firsts) {
    return Array<T>(device, {1, 1, std::ssize(firsts), 32},
                    tabulate(std::ssize(firsts) * 32, [&](i64 i) { return i % 32 == 0 ? firsts[i / 32] : 0; }));
  };
  const Array<T> out(device, {1, 1, 1, 32});
  run(attention(out.view(), padded({query}).view(), padded(keys).view(), padded(values).view(), {.scale = 1.0f},
                function...));
  return out.values()[0];
}

TEST_P(Attention, ScoresAndValuesMayLieAnywhereInTheirTypesRange) {
  const auto check_type = [&]<class T>(T, const auto&... function) {
    const auto expect = [&](double query, const Numbers& keys, const Numbers& values, double expected) {
      EXPECT_TRUE(agree({attend_once<T>(device(), run, query, keys, values, function...)}, {expected},
                        {Problem<T>::tolerance.relative}))
          << name_of(tg::dtype_of<T>) << ", q " << query << ", k " << keys[0] << ", v " << values[0];
    };
    expect(1e4, {1e4, 9900}, {1, 2}, 1);
    expect(-1e4, {1e4, 9900}, {1, 2}, 2);
    expect(1, {0, -infinity}, {3, not_a_number}, 3);
    expect(1, {not_a_number, 0}, {1, 2}, not_a_number);
    expect(1, {0, 0}, {infinity, 2}, infinity);
    if constexpr (std::is_same_v<T, f16>) {
      // The weight is rounded up by nearly half a unit.
      expect(0x1p-10, {0.5625}, {65504}, 65504);
    } else {
      for (const double value : {1e32, 3.38e38, flushes_subnormals(device(), tg::DType::f32) ? 1e-30 : 1e-37}) {
        for (const double query : {4, -4, 0}) expect(query, {4, 4, 3}, Numbers(3, value), value);
      }
      expect(0, {0, 0, 0, 0}, {0x1p127, 0x1p127, -0x1p127, 0}, 0x1p125);
      if (sizeof...(function) > 0) return;
      expect(1e30, {2e30, 1e30}, {1, 2}, 1);
      expect(-1e30, {2e30, 1e30}, {1, 2}, 2);
    }
  };
  check_type(0.0f);
  check_type(bf16());
  check_type(f16());
  check_type(bf16(), unchanged);
  EXPECT_NEAR(attend_once<float>(device(), run, 1e4, {1e4, 9990}, {1, 2}), 1, 1e-6);
  EXPECT_NEAR(attend_once<float>(device(), run, 4, {4, 0}, {1e32, 1e32}), 1e32, 1e26);
}

TEST_P(Attention, AFunctionMayReturnAnyFloatAndIsRefusedAScoreThatIsNone) {
  const auto capped = [](const tg::Tile<float, 2>& scores, const ScorePlace&) {
    return tg::minimum(scores, std::numeric_limits<float>::max());
  };
  EXPECT_EQ(attend_once<bf16>(device(), run, 1e30, {2e30, 1, 1e30}, {1, 9, 2}, capped), 1.5);
  EXPECT_EQ(attend_once<bf16>(device(), run, -3e38, {1, 1}, {1, 2}, unchanged), 1.5);
  for (const double query : {1e30, -1e30}) {
    EXPECT_ERROR(attend_once<bf16>(device(), run, query, {2e30, 1e30}, {1, 2}, unchanged),
                 "attention: a scaled score is too large for the f32 that a score function takes");
  }
}

// The marked rows lie in two of the second launch's programs, and take several of its blocks.
TEST_P(Attention, RowsThatOverflowAreRightAmongOthersInAnyHead) {
  Problem<bf16> p(device(), {2, 2, 1, 520, 70, 32, 32});
  Numbers qs = p.q.values(), vs = p.v.values();
  for (const i64 row : {460, 520 + 511, 3 * 520 + 519}) {
    for (i64 i = 0; i < 32; ++i) qs[row * 32 + i] *= 1e38;
  }
  p.q.fill(qs);
  const AttentionOptions options{.causal = true};
  const Numbers expected = p.expected(options);
  // Only the last query of the first batch sees this value.
  vs[69 * 32] = not_a_number;
  p.v.fill(vs);
  run(attention(p.out.view(), p.q.view(), p.k.view(), p.v.view(), options));
  const auto with_nan = [&](i64 i) { return i == 519 * 32 || i == 1039 * 32 ? not_a_number : expected[i]; };
  EXPECT_TRUE(agree(p.out.values(), tabulate(std::ssize(expected), with_nan), p.tolerance));
}

TEST_P(Attention, AScoreFunctionTakesTensorsAndNumbersAndMayMask) {
  const auto function = [](const tg::Tile<float, 2>& scores, const ScorePlace& place, tg::In<float, 1> slopes,
                           tg::Scalar<i64> window) {
    const auto distance = place.rows() - place.columns();
    const auto biased = scores - slopes.gather(place.head) * tg::cast<float>(distance) - 500.0f;
    return tg::where(distance < window, tg::where(place.columns() < 130, -1e30f, biased), -INFINITY);
  };
  const Problem<bf16> p(device(), {1, 2, 1, 400, 400, 32, 32});
  const Array<float> slopes(device(), {2}, {0.5, 0.0625});
  const AttentionOptions options{.causal = true};
  run(attention(p.out.view(), p.q.view(), p.k.view(), p.v.view(), options, function, slopes.view(), 200));
  const auto adjust = [](double score, i64 head, i64 query, i64 key) -> double {
    const auto distance = static_cast<double>(query - key);
    return distance >= 200 ? -infinity : key < 130 ? -1e30 : score - (head == 0 ? 0.5 : 0.0625) * distance;
  };
  EXPECT_TRUE(agree(p.out.values(), p.expected(options, adjust), p.tolerance));

  // Sums of such values overflow, so the second launch calls the function, on tiles of its own.
  Problem<bf16> huge(device(), {1, 2, 1, 3, 400, 32, 32});
  huge.v.fill(random_numbers(400 * 32, 4, 1e38, 3e38));
  run(attention(huge.out.view(), huge.q.view(), huge.k.view(), huge.v.view(), options, function, slopes.view(), -130));
  const auto shifted = [&](double score, i64 head, i64 query, i64 key) {
    return key - query <= 130 ? -infinity : adjust(score, head, query, key);
  };
  EXPECT_TRUE(agree(huge.out.values(), huge.expected(options, shifted), huge.tolerance));
}

TEST_P(Attention, BlocksRunManyProgramsOfUnequalLength) {
  if (GetParam() != "cuda" && GetParam() != "tileir") GTEST_SKIP() << "only a GPU has blocks";
  if (GetParam() == "tileir" && !has_tileiras()) GTEST_SKIP() << "what is not simulated is not bundled";
  check<bf16>(device(), run, {3, 47, 1, 400, 300, 8, 8}, {.causal = true, .tile_queries = 192}, 20);
  check<bf16>(device(), run, {1, 301, 7, 130, 140, 8, 8}, {});
}

TEST(AttentionArguments, MismatchesAreRefusedByName) {
  const auto zeros = [](const tg::Shape& shape) { return tg::Tensor<bf16>::zeros(tg::Device::check(), shape); };
  auto out = zeros({1, 4, 8, 16});
  const auto x = zeros({1, 4, 8, 16});
  const auto three = zeros({1, 3, 8, 16});
  EXPECT_ERROR(attention(out, x, zeros({4, 8, 16}), x), "attention: each tensor must be [batch, heads, length, size]");
  EXPECT_ERROR(attention(out, x, three, three), "q's heads must be a multiple of k's, but out is [1, 4, 8, 16]");
  EXPECT_ERROR(attention(out, x, zeros({1, 4, 8, 32}), x), "q and k must have one batch and one head size");
  EXPECT_ERROR(attention(out, x, x, zeros({1, 4, 9, 16})), "k and v may differ only in their head size");
  EXPECT_ERROR(attention(out, x, x, zeros({1, 4, 8, 8})), "out must have q's extents, with v's head size");
  EXPECT_ERROR(attention(out, zeros({1, 4, 8, 300}), zeros({1, 4, 8, 300}), x), "head sizes must be from 1 to 256");
  EXPECT_ERROR(attention(out, x, x, x, {.scale = 0.0f}), "the scale must be positive");
  EXPECT_ERROR(attention(out, out, x, x).sync(), "overlaps");
}

}  // namespace
}  // namespace tests
