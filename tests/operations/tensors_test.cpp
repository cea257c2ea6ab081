// The operations that make, copy and print tensors.
#include <cmath>
#include <numeric>
#include <sstream>

#include "operations/fixture.hpp"

namespace tests {
namespace {

namespace ops = tg::ops;
using testing::ElementsAre;
using Floats = std::vector<float>;

SUITE_ON_DEVICES(TensorOps, "check", "cpu", "cuda", "vulkan");

template <class T>
auto values(const tg::Operation<tg::Tensor<T>>& operation) {
  return operation.sync().to_vector();
}

Words counting(std::size_t count) {
  Words all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

TEST_P(TensorOps, ConstantsOfEverySize) {
  EXPECT_THAT(values(ops::ones<bool>(device(), {3})), ElementsAre(true, true, true));
  EXPECT_THAT(values(ops::empty<bool>(device(), {2})), ElementsAre(false, false));
  EXPECT_THAT(values(ops::full<std::int16_t>(device(), {3}, -2)), ElementsAre(-2, -2, -2));
  EXPECT_THAT(values(ops::full<double>(device(), {1, 2}, 0.1)), ElementsAre(0.1, 0.1));
  EXPECT_THAT(values(ops::full<i64>(device(), {}, -1)), ElementsAre(-1));
  EXPECT_EQ(values(ops::eye<float>(device(), 2, 3)), (Floats{1, 0, 0, 0, 1, 0}));
  EXPECT_TRUE(values(ops::eye<float>(device(), 0)).empty());
  EXPECT_ERROR(ops::full<std::int8_t>(device(), {1}, 200).sync(), "200 does not fit in i8");
  EXPECT_ERROR(ops::zeros<float>(device(), {-1}).sync(), "not a count");
}

TEST_P(TensorOps, Ranges) {
  EXPECT_EQ(values(ops::arange<u32>(device(), 2500)), counting(2500));
  EXPECT_THAT(values(ops::arange<int>(device(), 5, -3, -3)), ElementsAre(5, 2, -1));
  EXPECT_EQ(values(ops::arange<float>(device(), 0, 1, 0.25)), (Floats{0, 0.25, 0.5, 0.75}));
  EXPECT_TRUE(values(ops::arange<int>(device(), 3, 1)).empty());
  EXPECT_EQ(values(ops::linspace<float>(device(), 1, 0, 5)), (Floats{1, 0.75, 0.5, 0.25, 0}));
  EXPECT_EQ(values(ops::linspace<double>(device(), 0.1, 0.7, 1030)).back(), 0.7);
  EXPECT_EQ(values(ops::linspace<float>(device(), 3, 4, 1)), Floats{3});
  EXPECT_ERROR(ops::linspace<double>(device(), -1e308, 1e308, 3), "linspace's step: inf");
  EXPECT_ERROR(ops::uniform<float>(device(), {3}, 1, -3e38, 3e38), "uniform's width");
  EXPECT_ERROR(ops::arange<int>(device(), 0, 5, 0), "a step other than 0");
  EXPECT_ERROR(ops::arange<float>(device(), 0, INFINITY), "finite");
  EXPECT_ERROR(ops::arange<i64>(device(), INT64_MIN, INT64_MAX), "too many elements");
  EXPECT_ERROR(ops::arange<std::uint8_t>(device(), 300), "299 is not a finite number that fits in u8");
}

TEST_P(TensorOps, RandomNumbersFollowTheirSeedAndDistribution) {
  const auto moments = [](const Floats& xs) {
    const double mean = std::accumulate(xs.begin(), xs.end(), 0.0) / static_cast<double>(xs.size());
    double squares = 0;
    for (const float x : xs) squares += (x - mean) * (x - mean);
    return Numbers{mean, std::sqrt(squares / static_cast<double>(xs.size()))};
  };
  const Floats uniform = values(ops::uniform<float>(device(), {50, 100}, 1, 2, 4));
  EXPECT_TRUE(agree(moments(uniform), {3, 2 / std::sqrt(12)}, {0, 0.03}));
  EXPECT_EQ(uniform, values(ops::uniform<float>(tg::Device::check(), {5000}, 1, 2, 4)));
  EXPECT_NE(uniform, values(ops::uniform<float>(device(), {5000}, 2, 2, 4)));
  EXPECT_TRUE(agree(moments(values(ops::normal<float>(device(), {5000}, 1, -1, 2))), {-1, 2}, {0, 0.1}));
}

TEST_P(TensorOps, ConvertAndCloneTakeAnyView) {
  const auto x = tg::Tensor<float>::from(device(), {1.5, -2.5, 3, 4}, {2, 2});
  EXPECT_THAT(values(ops::convert<int>(x)), ElementsAre(1, -2, 3, 4));
  EXPECT_THAT(values(ops::convert<int>(x.permute({1, 0}))), ElementsAre(1, 3, -2, 4));
  EXPECT_EQ(values(ops::clone(x.as_strided({3}, {0}), tg::Device::check())), Floats(3, 1.5));
}

TEST_P(TensorOps, CopiesBetweenAnyViewsAndDevices) {
  using Make = std::function<WordTensor()>;
  const std::vector<Make> homes{[] {
                                  return WordTensor::zeros(device(), {3, 5, 14});
                                },
                                [] {
                                  return WordTensor::zeros(tg::Device::check(), {3, 5, 14});
                                },
                                [] {
                                  return WordTensor::pinned(device(), {3, 5, 14});
                                }};
  // Each is [3, 5, 7]. The first is contiguous.
  const std::vector<tg::Shape> layouts{{35, 7, 1}, {70, 14, 2}, {1, 21, 3}};
  for (std::size_t way = 0; way < 81; ++way) {
    WordTensor source = homes[way % 3]();
    WordTensor target = homes[way / 3 % 3]();
    const tg::Shape& from = layouts[way / 9 % 3];
    const tg::Shape& to = layouts[way / 27];
    ops::copy(source, words(counting(210)).reshape({3, 5, 14})).submit();
    ops::copy(target.as_strided({3, 5, 7}, to), source.as_strided({3, 5, 7}, from)).submit();
    Words expected(210);
    for (int at = 0; at < 105; ++at) {
      const auto place = [&](const tg::Shape& strides) {
        return at / 35 * strides[0] + at / 7 % 5 * strides[1] + at % 7 * strides[2];
      };
      expected[place(to)] = static_cast<u32>(place(from));
    }
    EXPECT_EQ(target.to_vector(), expected) << "way " << way;
  }
}

TEST_P(TensorOps, BadCopiesAndFillsAreRefusedWithNothingWritten) {
  WordTensor z = words(counting(6));
  EXPECT_ERROR(ops::copy(z, filled(0, 5)).sync(), "the destination's shape is [6], but the source's is [5]");
  EXPECT_ERROR(ops::copy(z.slice(0, 0, 4), z.slice(0, 2, 6)).sync(), "may overlap the source");
  EXPECT_ERROR(ops::fill(z.as_strided({2}, {0}), 1).sync(), "may overlap itself");
  EXPECT_ERROR(ops::on_host(z.slice(0, 0, 6, 2), [](auto) {}).sync(), "on_host");
  EXPECT_EQ(z.to_vector(), counting(6));
  ops::copy(z.slice(0, 0, 6, 2), z.slice(0, 1, 6, 2)).sync();
  EXPECT_THAT(z.to_vector(), ElementsAre(1, 1, 3, 3, 5, 5));
}

TEST_P(TensorOps, SplitGivesDisjointPartsThatCoverTheTensor) {
  WordTensor z = WordTensor::zeros(device(), {2, 5});
  u32 number = 0;
  for (WordView part : z.split(-1, 3)) ops::fill(part, ++number).submit();
  EXPECT_THAT(z.to_vector(), ElementsAre(1, 1, 2, 2, 3, 1, 1, 2, 2, 3));
  EXPECT_EQ(z.split(0, 3).back().size(), 0);
  EXPECT_ERROR(z.split(0, 0), "not a count of parts");
  EXPECT_ERROR(z.split(2, 1), "axis 2 does not exist");
}

TEST_P(TensorOps, Printing) {
  std::ostringstream out;
  out << tg::Tensor<float>::from(device(), {1, -2.5, 3, 40}, {2, 1, 2});
  EXPECT_EQ(out.str(), "[[[ 1.0 -2.5]]\n\n [[ 3.0 40.0]]]");
  EXPECT_EQ(tg::to_string(words(counting(2000)).reshape({2, 1000})),
            "[[   0    1    2 ...  997  998  999]\n [1000 1001 1002 ... 1997 1998 1999]]");
  EXPECT_EQ(tg::to_string(filled(7, 1).reshape({})), "7");
  EXPECT_EQ(tg::to_string(filled(7, 0)), "[]");
  EXPECT_EQ(tg::to_string(filled(7, 1).as_strided({i64{1} << 50}, {0})), "[7 7 7 ... 7 7 7]");
}

SUITE_ON_EVERY_DEVICE(Transfers);

DEVICE_TEST(Transfers, LargeOnesAreStagedInChunks) {
  const Words all = counting(5'000'001);
  const WordTensor x = words(all);
  WordTensor wide = WordTensor::zeros(tg::Device::check(), {2, 2'500'001});
  ops::copy(wide.slice(1, 1, 2'500'001), x.slice(0, 1, 5'000'001).reshape({2, 2'500'000})).submit();
  EXPECT_TRUE(x.to_vector() == all);
  EXPECT_THAT(wide.slice(1, 0, 2'500'001, 1'250'000).to_vector(),
              ElementsAre(0, 1'250'000, 2'500'000, 0, 3'750'000, 5'000'000));
}

}  // namespace
}  // namespace tests
