// The library's kernels that work along the last axis.
#include <algorithm>
#include <numeric>
#include <tegula/kernels/argmax.hpp>
#include <tegula/kernels/norms.hpp>
#include <tegula/kernels/softmax.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

using tg::bf16;

/// Several rows a program, one row a program, rows too long for most devices to hold, and rows that need a cluster.
const std::vector<tg::Shape> row_shapes{{2, 19, 75}, {2, 2500}, {2, 16500}, {2, 33000}};

/// The results of `of_row`, end to end.
Numbers by_rows(const Numbers& values, i64 columns, const std::function<Numbers(Numbers)>& of_row) {
  Numbers results;
  for (auto first = values.begin(); first != values.end(); first += columns) {
    const Numbers row = of_row({first, first + columns});
    results.insert(results.end(), row.begin(), row.end());
  }
  return results;
}

double sum_of(const Numbers& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

Numbers softmax_of(Numbers row) {
  const double top = std::ranges::max(row);
  for (double& value : row) value = std::exp(value - top);
  const double total = sum_of(row);
  for (double& value : row) value /= total;
  return row;
}

/// LayerNorm, or without a bias RMSNorm.
Numbers norm_of(const Numbers& values, double epsilon, const Numbers& weight, const Numbers& bias = {}) {
  // Its range holds the square of any double.
  using Wide = long double;
  const auto count = static_cast<Wide>(weight.size());
  return by_rows(values, std::ssize(weight), [&](const Numbers& given) {
    std::vector<Wide> row(given.begin(), given.end());
    if (!bias.empty()) {
      for (Wide& value : row) value -= given[0];
      const Wide mean = std::accumulate(row.begin(), row.end(), Wide{0}) / count;
      for (Wide& value : row) value -= mean;
    }
    const Wide root = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), Wide{0}) / count + epsilon);
    return tabulate(std::ssize(row), [&](i64 i) {
      return static_cast<double>(row[i] / root) * weight[i] + (bias.empty() ? 0 : bias[i]);
    });
  });
}

LIBRARY_SUITE(LibraryRows);

TEST_P(LibraryRows, SoftmaxTakesRowsOfAnyLengthFarFromZero) {
  for (const tg::Shape& shape : row_shapes) {
    const auto x = random_array<float>(device(), shape, 1, 1e5, 1e5 + 20);
    const Array<float> y(device(), shape);
    run(kernels::softmax(y.view(), x.view()));
    EXPECT_TRUE(agree(y.values(), by_rows(x.values(), shape[-1], softmax_of), rounding_of<float>(0)))
        << tg::to_string(shape);
  }
}

TEST_P(LibraryRows, ManyRowsThatNoClusterHoldsAreReadTwice) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "it takes a row for each multiprocessor of a real GPU";
  const tg::Shape shape{device().multiprocessors(), 262500};
  const auto x = random_array<float>(device(), shape, 1, 100, 120);
  const auto weight = random_array<float>(device(), {shape[1]}, 2);
  const Array<float> y(device(), shape);
  run(kernels::softmax(y.view(), x.view()));
  EXPECT_TRUE(agree(y.values(), by_rows(x.values(), shape[1], softmax_of), rounding_of<float>(0)));
  run(kernels::layer_norm(y.view(), x.view(), weight.view(), weight.view()));
  EXPECT_TRUE(agree(y.values(), norm_of(x.values(), 1e-5, weight.values(), weight.values()), rounding_of<float>(1e-5)));
}

TEST_P(LibraryRows, SoftmaxOfMaskedAndVeryNegativeRows) {
  const auto softmax = [&](const tg::Shape& shape, const Numbers& values) {
    const Array<float> x(device(), shape, values), y(device(), shape);
    run(kernels::softmax(y.view(), x.view()));
    return y.values();
  };
  Numbers masked(100000, -infinity), one_hot(100000, 0);
  masked[77777] = 10;
  one_hot[77777] = 1;
  EXPECT_TRUE(agree(softmax({100000}, masked), one_hot));
  // A CPU takes these rows whole, since each thread gets one. They end with a chunk, and all but one are masked.
  const i64 rows = device() == tg::Device::cpu() ? device().multiprocessors() + 1 : 2;
  masked.assign(rows * 20480, -infinity), one_hot.assign(rows * 20480, 0);
  masked.back() = -1e30, one_hot.back() = 1;
  EXPECT_TRUE(agree(softmax({rows, 20480}, masked), one_hot));
  EXPECT_TRUE(agree(softmax({3, 2}, {-1e5, -1e5, -infinity, -infinity, not_a_number, 0}),
                    {0.5, 0.5, 0, 0, not_a_number, not_a_number}));
}

TEST_P(LibraryRows, SoftmaxAndArgmaxIgnoreThePaddingOfATileOfFour) {
  const auto check = [&]<class T>(T) {
    const Array<T> x(device(), {3}, {-3, -2, -1}), y(device(), {3});
    const Array<int> position(device(), {});
    run(kernels::softmax(y.view(), x.view()));
    run(kernels::argmax(position.view(), x.view()));
    EXPECT_TRUE(agree(y.values(), {0.090031, 0.244728, 0.665241}, rounding_of<T>()));
    EXPECT_EQ(position.values(), Numbers{2});
  };
  check(0.0f);
  check(bf16());
  check(tg::e4m3());
}

TEST_P(LibraryRows, ArgmaxGivesTheFirstGreatestOrTheFirstNaN) {
  for (const i64 columns : {3, 9000}) {
    Numbers values = random_numbers(5 * columns, 2, -2e30, -1e30);
    const auto row = [&](i64 number) { return values.begin() + number * columns; };
    const i64 middle = columns / 2, last = columns - 1;
    row(0)[last] = -1;
    row(1)[middle] = row(1)[last] = 5;
    std::fill_n(row(2), columns, -infinity);
    std::fill_n(row(3), columns, not_a_number);
    row(4)[0] = infinity;
    row(4)[middle] = row(4)[last] = not_a_number;
    const Array<int> positions(device(), {5});
    run(kernels::argmax(positions.view(), Array<float>(device(), {5, columns}, values).view()));
    EXPECT_THAT(positions.values(), testing::ElementsAre(last, middle, 0, 0, middle));
  }
}

TEST_P(LibraryRows, ARowMayHaveMoreChunksThanOneTileOfStatisticsHolds) {
  constexpr int columns = 257 * 4096;
  std::vector<float> values(columns, -infinity);
  values[5] = 0;
  values[columns - 2] = std::log(3.0f);
  const auto x = tg::Tensor<float>::from(device(), values, {columns});
  auto y = tg::ops::full<float>(device(), {columns}, not_a_number).sync();
  const Array<int> position(device(), {});
  run(kernels::softmax(y, x).then(kernels::argmax(position.view(), x)));
  const std::vector<float> ys = y.to_vector();
  EXPECT_TRUE(agree({ys[5], ys[columns - 2]}, {0.25, 0.75}, rounding_of<float>()));
  EXPECT_EQ(std::count(ys.begin(), ys.end(), 0), columns - 2);
  EXPECT_EQ(position.values(), Numbers{columns - 2});
}

TEST_P(LibraryRows, RmsNormTakesLargeValuesAloneOrAfterAResidual) {
  for (const tg::Shape& shape : row_shapes) {
    const auto x = random_array<bf16>(device(), shape, 3, -1e15, 1e15);
    const auto residual = random_array<bf16>(device(), shape, 4, -1e15, 1e15);
    const auto weight = random_array<bf16>(device(), {shape[-1]}, 5);
    const Array<bf16> y(device(), shape), fused(device(), shape);
    run(kernels::rms_norm(y.view(), x.view(), weight.view(), 1e29));
    const Numbers xs = x.values(), before = residual.values();
    EXPECT_TRUE(agree(y.values(), norm_of(xs, 1e29, weight.values()), rounding_of<bf16>()));
    run(kernels::add_rms_norm(fused.view(), residual.view(), x.view(), weight.view()));
    EXPECT_TRUE(agree(residual.values(), tabulate(size_of(shape), [&](i64 i) { return before[i] + xs[i]; }),
                      rounding_of<bf16>()));
    EXPECT_TRUE(agree(fused.values(), norm_of(residual.values(), 1e-6, weight.values()), rounding_of<bf16>()));
  }
}

TEST_P(LibraryRows, LayerNormKeepsASmallVarianceBesideALargeMean) {
  for (const tg::Shape& shape : row_shapes) {
    const auto x = random_array<float>(device(), shape, 6, 999, 1001, Arrangement::unaligned);
    const auto residual = random_array<float>(device(), shape, 7);
    const auto weight = random_array<float>(device(), {shape[-1]}, 8);
    const auto bias = random_array<float>(device(), {shape[-1]}, 9);
    const Array<float> y(device(), shape), fused(device(), shape);
    const Tolerance tolerance = rounding_of<float>(1e-5);
    run(kernels::layer_norm(y.view(), x.view(), weight.view(), bias.view()));
    const Numbers xs = x.values(), before = residual.values();
    EXPECT_TRUE(agree(y.values(), norm_of(xs, 1e-5, weight.values(), bias.values()), tolerance));
    run(kernels::add_layer_norm(fused.view(), residual.view(), x.view(), weight.view(), bias.view()));
    EXPECT_TRUE(agree(residual.values(), tabulate(size_of(shape), [&](i64 i) { return before[i] + xs[i]; }),
                      rounding_of<float>()));
    EXPECT_TRUE(agree(fused.values(), norm_of(residual.values(), 1e-5, weight.values(), bias.values()), tolerance));
  }
}

/// Rows that are ordinary, huge, tiny, constant, or nearly constant, for a type whose greatest number is `most`.
Numbers hard_rows(i64 columns, double most, double least, double step) {
  const Numbers noise = random_numbers(columns, 11);
  const std::vector<std::function<double(i64)>> rows{[&](i64 i) { return noise[i]; },
                                                     [&](i64 i) { return noise[i] * most; },
                                                     [&](i64 i) { return (0.75 + noise[i] / 4) * most; },
                                                     [&](i64 i) { return noise[i] * std::sqrt(least) / 1e4; },
                                                     [&](i64 i) { return noise[i] * least / 4; },
                                                     [&](i64) { return 10000.1; },
                                                     [&](i64) { return most / 3; },
                                                     [&](i64 i) { return i == 1 ? 8192 * (1 + step) : 8192; },
                                                     [&](i64 i) { return 10000.1 * (1 + 4 * step * noise[i]); },
                                                     [&](i64 i) { return i == 1 ? not_a_number : noise[i]; }};
  return tabulate(std::ssize(rows) * columns, [&](i64 i) { return rows[i / columns](i % columns); });
}

TEST_P(LibraryRows, NormsAreRightForAnyFiniteValues) {
  const auto check = [&]<class T>(T, i64 columns, double step, bool has_residual) {
    using Limits = std::numeric_limits<kernels::detail::Real<T>>;
    const double least = Limits::min() * (flushes_subnormals(device(), tg::dtype_of<T>) ? 0x1p40 : 1);
    const Numbers values = hard_rows(columns, 0.99 * Limits::max(), least, step);
    const tg::Shape shape{std::ssize(values) / columns, columns};
    const Array<T> x(device(), shape, values), y(device(), shape);
    const auto weight = random_array<T>(device(), {columns}, 12, 0.5, 1),
               bias = random_array<T>(device(), {columns}, 13);
    for (const double epsilon : {1e-5, 0.0}) {
      for (const bool is_centred : {false, true}) {
        const Array<T> residual(device(), shape, Numbers(values.size()));
        if (has_residual) {
          run(is_centred
                  ? kernels::add_layer_norm(y.view(), residual.view(), x.view(), weight.view(), bias.view(), epsilon)
                  : kernels::add_rms_norm(y.view(), residual.view(), x.view(), weight.view(), epsilon));
          EXPECT_TRUE(agree(residual.values(), x.values()));
        } else {
          run(is_centred ? kernels::layer_norm(y.view(), x.view(), weight.view(), bias.view(), epsilon)
                         : kernels::rms_norm(y.view(), x.view(), weight.view(), epsilon));
        }
        const Numbers expected = norm_of(x.values(), epsilon, weight.values(), is_centred ? bias.values() : Numbers());
        EXPECT_TRUE(agree(y.values(), expected, rounding_of<T>(is_centred ? 1e-5 : 1e-37)))
            << name_of(tg::dtype_of<T>) << tg::to_string(shape) << ", epsilon " << epsilon << ", centred "
            << is_centred;
      }
    }
  };
  check(0.0f, 75, 0x1p-23, false);
  check(0.0f, 16500, 0x1p-23, true);
  check(bf16(), 2500, 0x1p-7, true);
  check(0.0, 75, 0x1p-52, false);
}

TEST_P(LibraryRows, NormsOfAConstantAndOfHugeValuesAreExact) {
  const Array<float> constant(device(), {4096}, Numbers(4096, 10000.1)), y(device(), {4096});
  const Array<float> ones(device(), {4096}, Numbers(4096, 1)), zeros(device(), {4096}, Numbers(4096));
  run(kernels::layer_norm(y.view(), constant.view(), ones.view(), zeros.view()));
  EXPECT_TRUE(agree(y.values(), Numbers(4096)));
  const Array<float> huge(device(), {3}, {1e20, -1e20, 0}), z(device(), {3});
  run(kernels::rms_norm(z.view(), huge.view(), ones.view().slice(0, 0, 3)));
  EXPECT_TRUE(agree(z.values(), {std::sqrt(1.5), -std::sqrt(1.5), 0}, {1e-6}));
}

TEST_P(LibraryRows, DoublesAreComputedAsDoubles) {
  const auto x = random_array<double>(device(), {3, 50}, 10, -30, 30);
  const Array<double> y(device(), {3, 50});
  run(kernels::softmax(y.view(), x.view()));
  EXPECT_TRUE(agree(y.values(), by_rows(x.values(), 50, softmax_of), rounding_of<double>(0)));
}

TEST(LibraryRowErrors, NameTheFunctionAndTheCause) {
  const auto tensor = [](const tg::Shape& shape) { return Array<float>(tg::Device::check(), shape).view(); };
  const auto positions = [](const tg::Shape& shape) { return Array<std::int8_t>(tg::Device::check(), shape).view(); };
  EXPECT_ERROR(kernels::softmax(tensor({2, 4}), tensor({2, 3})), "softmax: y is [2, 4], but must be [2, 3]");
  EXPECT_ERROR(kernels::softmax(tensor({}), tensor({})), "softmax: x is [], but must be [..., columns]");
  EXPECT_ERROR(kernels::rms_norm(tensor({2, 3}), tensor({2, 3}), tensor({2})),
               "rms_norm: the weight is [2], but must be [3]");
  EXPECT_ERROR(kernels::layer_norm(tensor({3}), tensor({3}), tensor({3}), tensor({3}), -1),
               "layer_norm: epsilon is -1");
  EXPECT_ERROR(kernels::argmax(positions({2}), tensor({2, 0})), "whose rows have no element to choose");
  EXPECT_ERROR(kernels::argmax(positions({}), tensor({129})), "positions in rows of 129 do not fit in i8");
  for (const tg::Shape& empty : {tg::Shape{0, 3}, tg::Shape{3, 0}}) {
    EXPECT_NO_THROW(kernels::softmax(tensor(empty), tensor(empty)).sync());
    EXPECT_NO_THROW(kernels::rms_norm(tensor(empty), tensor(empty), tensor({empty[1]})).sync());
  }
}

}  // namespace
}  // namespace tests
