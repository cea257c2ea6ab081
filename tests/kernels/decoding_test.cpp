// The library's kernels for a decode step, and its block-sparse matmul.
#include <algorithm>
#include <tegula/kernels/block_sparse.hpp>
#include <tegula/kernels/decode_attention.hpp>
#include <tegula/kernels/kv_cache.hpp>
#include <tegula/kernels/matvec.hpp>
#include <tegula/kernels/rope.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using tg::bf16;

struct Decode {
  i64 heads, kv_heads, capacity, size;
  Numbers positions;
  double magnitude = 2;  // of q and k
};

Numbers attend(const Decode& step, const Numbers& q, const Numbers& k, const Numbers& v) {
  Numbers y(q.size());
  for (i64 head = 0; head < std::ssize(q) / step.size; ++head) {
    const i64 first = head / (step.heads / step.kv_heads) * step.capacity * step.size;
    const Numbers scores = tabulate(static_cast<i64>(step.positions[head / step.heads]) + 1, [&](i64 row) {
      return dot(&q[head * step.size], &k[first + row * step.size], step.size) / std::sqrt(step.size);
    });
    const double top = scores.empty() ? 0 : std::ranges::max(scores);
    double total = 0;
    for (const double score : scores) total += std::exp(score - top);
    for (i64 row = 0; row < std::ssize(scores); ++row) {
      const double weight = std::exp(scores[row] - top) / total;
      for (i64 i = 0; i < step.size; ++i) y[head * step.size + i] += weight * v[first + row * step.size + i];
    }
  }
  return y;
}

LIBRARY_SUITE(LibraryDecoding);

TEST_P(LibraryDecoding, AttentionReadsNoRowPastThePosition) {
  const auto check = [&]<class T>(T, const Decode& step, double slack) {
    const i64 batch = std::ssize(step.positions);
    const tg::Shape heads{batch, step.heads, step.size}, cache{batch, step.kv_heads, step.capacity, step.size};
    const auto filled = [&](int seed, double magnitude) {
      Numbers values = random_numbers(size_of(cache), seed, -magnitude, magnitude);
      for (i64 row = 0; row < size_of(cache) / step.size; ++row) {
        const bool is_past =
            static_cast<double>(row % step.capacity) > step.positions[row / step.capacity / step.kv_heads];
        if (is_past) std::fill_n(&values[row * step.size], step.size, not_a_number);
      }
      return Array<T>(device(), cache, values);
    };
    const Array<T> q = random_array<T>(device(), heads, 1, -step.magnitude, step.magnitude);
    const Array<T> k = filled(2, step.magnitude), v = filled(3, 1), y(device(), heads);
    run(kernels::decode_attention(y.view(), q.view(), k.view(), v.view(),
                                  Array<int>(device(), {batch}, step.positions).view()));
    EXPECT_TRUE(agree(y.values(), attend(step, q.values(), k.values(), v.values()), rounding_of<T>(slack)))
        << tg::to_string(cache);
  };
  check(bf16(), {6, 2, 300, 64, {299, 0, -1, 127}}, 4e-3);
  check(bf16(), {4, 1, 4200, 128, {4150}}, 3e-4);  // several blocks for each program
  check(tg::f16(), {2, 2, 150, 256, {140}, 30}, 1e-3);
  check(0.0f, {70, 1, 100, 5, {98}}, 1e-5);  // a group that takes two programs
}

// The last key has a program to itself, and must not count for as much as all the others.
TEST_P(LibraryDecoding, AttentionWeighsEqualScoresAlikeHoweverLargeOrNegative) {
  const Array<tg::f16> q(device(), {1, 2, 16}, tabulate(32, [](i64 i) { return i < 16 ? 32768 : -32768; }));
  const Array<tg::f16> k(device(), {1, 1, 65, 16}, Numbers(65 * 16, 3072));
  const Array<tg::f16> v(device(), {1, 1, 65, 16}, tabulate(65 * 16, [](i64 i) { return i / 16 == 64 ? 65 : 0; }));
  const Array<float> y(device(), {1, 2, 16});
  run(kernels::decode_attention(y.view(), q.view(), k.view(), v.view(), Array<int>(device(), {1}, Numbers{64}).view()));
  EXPECT_TRUE(agree(y.values(), Numbers(32, 1), rounding_of<float>()));
}

TEST_P(LibraryDecoding, AttentionTakesScoresAndValuesFromAnywhereInTheirRange) {
  const auto check = [&]<class T>(T) {
    // 64 rows take the first key and value, and 6 the second. Only a head's first element scores.
    const auto expect = [&](double query, std::array<double, 2> keys, std::array<double, 2> values, double expected) {
      const Array<T> q(device(), {1, 1, 16}, tabulate(16, [&](i64 i) { return i == 0 ? query : 0; }));
      const Array<T> k(device(), {1, 1, 70, 16}, tabulate(1120, [&](i64 i) { return i % 16 ? 0 : keys[i / 1024]; }));
      const Array<T> v(device(), {1, 1, 70, 16}, tabulate(1120, [&](i64 i) { return values[i / 1024]; }));
      const Array<T> y(device(), {1, 1, 16});
      run(kernels::decode_attention(y.view(), q.view(), k.view(), v.view(),
                                    Array<int>(device(), {1}, Numbers{69}).view()));
      EXPECT_TRUE(agree(y.values(), Numbers(16, expected), {2 * rounding_of<T>().relative}))
          << name_of(tg::dtype_of<T>) << ", q " << query << ", k " << keys[0] << ", v " << values[0];
    };
    expect(1, {-infinity, 0}, {1, 1}, 1);
    expect(1, {-infinity, -infinity}, {1, 1}, 0);
    expect(1, {not_a_number, 0}, {1, 1}, not_a_number);
    expect(1e30, {1e30, 2e30}, {1, 2}, 2);
    expect(-1e30, {1e30, 2e30}, {1, 2}, 1);
    for (const double value : {3e38, 1e-37}) expect(1, {1, 2}, {value, value}, value);
  };
  check(0.0f);
  check(bf16());
}

TEST_P(LibraryDecoding, AttentionIsRightInEveryHeadWhereTheAccumulatorOverflows) {
  const Decode step{6, 2, 300, 64, {299, 70}};
  const auto q = random_array<bf16>(device(), {2, 6, 64}, 1), k = random_array<bf16>(device(), {2, 2, 300, 64}, 2);
  const auto v = random_array<bf16>(device(), {2, 2, 300, 64}, 3, 0, 3e38);
  const Array<bf16> y(device(), {2, 6, 64});
  run(kernels::decode_attention(y.view(), q.view(), k.view(), v.view(),
                                Array<int>(device(), {2}, step.positions).view()));
  EXPECT_TRUE(agree(y.values(), attend(step, q.values(), k.values(), v.values()), rounding_of<bf16>()));
}

TEST_P(LibraryDecoding, RopeRotatesHalvesOrNeighboursAndLeavesTheRest) {
  const tg::Shape shape{2, 5, 19, 44};
  const std::vector<float> frequencies = kernels::rope_frequencies(40, 1e6);
  EXPECT_FLOAT_EQ(frequencies.at(10), 1e-3f);
  const Numbers positions{0, 100000};
  for (const bool in_halves : {true, false}) {
    const auto x = random_array<float>(device(), shape, 4, -1e30, 1e30);
    Numbers expected = x.values();
    for (i64 row = 0; row < 2 * 5 * 19; ++row) {
      for (i64 i = 0; i < 20; ++i) {
        // Rounded to f32, as the models were trained with it.
        const double angle = (static_cast<float>(positions[row / 95]) + static_cast<float>(row % 19)) * frequencies[i];
        double& a = expected[row * 44 + (in_halves ? i : 2 * i)];
        double& b = expected[row * 44 + (in_halves ? i + 20 : 2 * i + 1)];
        std::tie(a, b) =
            std::pair(a * std::cos(angle) - b * std::sin(angle), b * std::cos(angle) + a * std::sin(angle));
      }
    }
    // The halves are turned in place, and the neighbours from a source.
    const Array<float> y = in_halves ? x : Array<float>(device(), shape);
    run(kernels::rope(y.view(), tg::Tensor<float>::from(device(), frequencies, {20}),
                      Array<int>(device(), {2}, positions).view(),
                      in_halves ? kernels::RopePairs::halves : kernels::RopePairs::neighbours,
                      in_halves ? std::nullopt : std::optional<tg::TensorView<const float>>(x.view())));
    EXPECT_TRUE(agree(y.values(), expected, rounding_of<float>(1e24)));
  }
}

TEST_P(LibraryDecoding, RopeTellsApartPositionsThatF32Cannot) {
  const Array<float> x(device(), {1, 1, 4, 2}, {1, 0, 1, 0, 1, 0, 1, 0});
  constexpr double first = 0x1p24 - 1;
  run(kernels::rope(x.view(), Array<float>(device(), {1}, {1}).view(), Array<int>(device(), {1}, {first}).view()));
  const auto turned = [](i64 i) {
    const i64 token = i / 2;
    const double angle = first + static_cast<double>(token);
    return i % 2 == 0 ? std::cos(angle) : std::sin(angle);
  };
  EXPECT_TRUE(agree(x.values(), tabulate(8, turned), rounding_of<float>()));
}

TEST_P(LibraryDecoding, AppendWritesItsRowsAndNoOthers) {
  const tg::Shape cache{2, 2, 150, 72};
  for (const i64 tokens : {1, 45}) {
    const auto k_cache = random_array<bf16>(device(), cache, 5), v_cache = random_array<bf16>(device(), cache, 6);
    const auto k = random_array<bf16>(device(), {2, 2, tokens, 72}, 7, -1e30, 1e30);
    const auto v = random_array<bf16>(device(), {2, 2, tokens, 72}, 8, -1e30, 1e30);
    const auto append = [&](i64 first, i64 second) {
      const Array<int> positions(device(), {2}, {static_cast<double>(first), static_cast<double>(second)});
      return kernels::append_kv(k_cache.view(), v_cache.view(), k.view(), v.view(), positions.view());
    };
    const auto appended = [&](Numbers rows, const Numbers& fresh) {
      for (i64 head = 0; head < 4; ++head) {
        std::copy_n(&fresh[head * tokens * 72], tokens * 72, &rows[(head * 150 + (head < 2 ? 29 : 150 - tokens)) * 72]);
      }
      return rows;
    };
    const Numbers keys = appended(k_cache.values(), k.values()), values = appended(v_cache.values(), v.values());
    EXPECT_ERROR(append(-1, 151 - tokens).sync(), "would pass the end of the cache");
    run(append(29, 150 - tokens));
    EXPECT_TRUE(agree(k_cache.values(), keys));
    EXPECT_TRUE(agree(v_cache.values(), values));
  }
}

TEST_P(LibraryDecoding, MatvecTakesEitherLayoutAndSplitsLongRows) {
  for (const tg::Shape& shape : {tg::Shape{2, 150, 70}, tg::Shape{1, 3, 17000}}) {
    for (const Arrangement arrangement : {Arrangement::aligned, Arrangement::transposed}) {
      const auto a = random_array<bf16>(device(), shape, 9, -1e15, 1e15, arrangement);
      const auto x = random_array<bf16>(device(), {shape[0], shape[2]}, 10, -1e15, 1e15);
      const Array<float> y(device(), {shape[0], shape[1]});
      run(kernels::matvec(y.view(), a.view(), x.view()));
      const Numbers as = a.values(), xs = x.values();
      const auto row = [&](i64 i) { return dot(&as[i * shape[2]], &xs[i / shape[1] * shape[2]], shape[2]); };
      EXPECT_TRUE(agree(y.values(), tabulate(shape[0] * shape[1], row), rounding_of<float>(1e26)));
    }
  }
  const Array<float> y(device(), {2});
  run(kernels::matvec(y.view(), Array<bf16>(device(), {2, 0}).view(), Array<bf16>(device(), {0}).view()));
  EXPECT_EQ(y.values(), Numbers(2, 0));
}

TEST_P(LibraryDecoding, BlockSparseMatmulSumsIntegersPastI32) {
  const Array<std::int16_t> blocks(device(), {1, 1, 4}, Numbers(4, 30000)), b(device(), {4, 1}, Numbers(4, 30000));
  const Array<i64> c(device(), {1, 1});
  run(kernels::block_sparse_matmul(c.view(), blocks.view(), Array<int>(device(), {1}, Numbers{0}).view(),
                                   Array<int>(device(), {2}, {0, 1}).view(), b.view()));
  EXPECT_EQ(c.values(), Numbers{3.6e9});
}

TEST_P(LibraryDecoding, BlockSparseMatmulMatchesTheDenseOne) {
  for (const auto& [height, width] : {std::pair<i64, i64>{64, 32}, {3, 5}}) {
    // Three rows of blocks, of which the second is empty and the last ragged, as the last column is.
    const i64 rows = 3 * height - 1, depth = 3 * width - 2, columns = 270;
    const Numbers starts{0, 2, 2, 3}, places{2, 0, 1};
    const auto blocks = random_array<bf16>(device(), {3, height, width}, 11, -1e15, 1e15);
    const auto b = random_array<bf16>(device(), {depth, columns}, 12, -1e15, 1e15);
    const Array<float> c(device(), {rows, columns});
    const auto multiply = [&](const Numbers& block_columns, const Numbers& row_starts) {
      return kernels::block_sparse_matmul(c.view(), blocks.view(), Array<int>(device(), {3}, block_columns).view(),
                                          Array<int>(device(), {4}, row_starts).view(), b.view());
    };
    EXPECT_ERROR(multiply({2, 3, 1}, starts).sync(), "index 3 is out of range");
    EXPECT_ERROR(multiply(places, {0, 2, 1, 4}).sync(), "row_starts must not fall");
    run(multiply(places, starts));
    const Numbers as = blocks.values(), bs = b.values();
    Numbers expected(rows * columns);
    for (i64 at = 0; at < std::ssize(as); ++at) {
      const i64 block = at / width / height;
      const i64 i = (block < 2 ? 0 : 2) * height + at / width % height,
                k = static_cast<i64>(places[block]) * width + at % width;
      for (i64 j = 0; j < columns && i < rows && k < depth; ++j)
        expected[i * columns + j] += as[at] * bs[k * columns + j];
    }
    EXPECT_TRUE(agree(c.values(), expected, rounding_of<float>(1e26)));
  }
}

TEST(LibraryDecodingErrors, NameTheFunctionAndTheCause) {
  const tg::Device device = tg::Device::check();
  const auto tensor = [&](const tg::Shape& shape) { return tg::Tensor<float>::zeros(device, shape); };
  const auto positions = tg::Tensor<int>::from(device, {4}, {1});
  const auto decode = [&](const tg::Shape& q, const tg::Shape& cache) {
    return kernels::decode_attention(tensor(q), tensor(q), tensor(cache), tensor(cache), positions);
  };
  EXPECT_ERROR(decode({1, 2, 8}, {1, 2, 4, 8}).sync(), "a position is outside the cache");
  const auto with = [&](const auto& position, double scale) {
    return kernels::decode_attention(tensor({1, 1, 8}), tensor({1, 1, 8}), tensor({1, 1, 5, 8}), tensor({1, 1, 5, 8}),
                                     position, scale);
  };
  EXPECT_ERROR(with(tg::Tensor<std::uint64_t>::from(device, {UINT64_MAX}, {1}), 1).sync(), "outside the cache");
  EXPECT_ERROR(with(positions, infinity), "the scale is inf, but must be finite");
  EXPECT_ERROR(decode({1, 3, 8}, {1, 2, 5, 8}), "3 heads are not a multiple of 2 KV heads");
  EXPECT_ERROR(decode({1, 2, 257}, {1, 2, 5, 257}), "a head's size is 257, but the limit is 256");
  EXPECT_ERROR(decode({1, 2, 8}, {1, 2, 5, 4}), "k_cache is [1, 2, 5, 4], but must be [1, 2, 5, 8]");
  EXPECT_ERROR(kernels::rope(tensor({1, 1, 1, 4}), tensor({3}), positions), "must be a vector of at most 2");
  EXPECT_ERROR(kernels::rope_frequencies(5), "the size must be even");
  EXPECT_ERROR(kernels::matvec(tensor({2}), tensor({2, 3}), tensor({2})), "matvec: x is [2], but must be [3]");
  EXPECT_ERROR(kernels::block_sparse_matmul(tensor({1, 1}), tensor({1, 129, 1}), positions, positions, tensor({1, 1})),
               "a block is [129, 1], but its extents must be from 1 to 128");
}

}  // namespace
}  // namespace tests
