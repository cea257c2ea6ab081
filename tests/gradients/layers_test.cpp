// The backward passes of common layers: their values, and at full size the kernels and temporaries that they take.
#include "gradients/layers.hpp"

#include "gradients/fixture.hpp"
#include "support/shapes.hpp"
#include "threads/device.hpp"

namespace tests::gradients {

std::vector<std::pair<std::string, tg::Launch>> small_layers(tg::Device device, const MakeTensor& make) {
  using namespace layers;
  const auto out = [&](const tg::Shape& shape, const tg::Shape& piece) {
    return blank(device, shape).partition(piece);
  };
  const tg::Shape rows{37, 11};
  const Array<int> labels(device, {5}, {3, 10, 0, 8, 3});
  return {
      {"rms_norm", launch<rms_norm<double>>(out(rows, {2, 16}), make(rows, 1), make({11}, 2))},
      {"linear",
       launch<linear<double>>(out({19, 21}, {8, 16}), make({19, 18}, 1), make({21, 18}, 2), make({21}, 3), 4)},
      {"cross_entropy", launch<cross_entropy<double>>(out({5}, {1}), make({5, 11}, 1), labels.view(), 4)},
      {"rms_norm", launch<long_rms_norm<double>>(out(rows, {1, tg::whole}), make(rows, 1), make({11}, 2), 4)},
      {"layer_norm", launch<layer_norm<double>>(out(rows, {1, 16}), make(rows, 1), make({11}, 2), make({11}, 3))},
      {"row_softmax", launch<softmax<double>>(out(rows, {4, 16}), make(rows, 1))},
      {"swiglu", launch<swiglu<double>>(out(rows, {8, 8}), make(rows, 1), make(rows, 2))},
      {"rope", launch<rope<double>>(out({5, 3, 8}, {2, 2, 8}), make({5, 3, 8}, 1), make({5, 4}, 2), make({5, 4}, 3))},
      {"stencil", launch<stencil<double>>(out(rows, {4, 8}), make(rows, 1))}};
}

namespace {

using tg::bf16;

GRADIENT_SUITE(LayerGradients);

TEST_P(LayerGradients, AgreeWithFiniteDifferences) {
  auto launches =
      small_layers(device(), [](const tg::Shape& shape, int seed) { return random_tensor(device(), shape, seed); });
  if (!takes_all_cases()) launches.erase(launches.begin() + 3, launches.end());
  for (const auto& [name, launch] : launches) {
    SCOPED_TRACE(name);
    expect_right_gradients(Differentiated(launch));
  }
}

TEST_P(LayerGradients, InBf16AreCloseToThoseInF64) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const auto gradients = [&]<class T>(tg::Device on, T) {
    const auto make = [&](const tg::Shape& shape, int k) {
      Numbers numbers = quarters(tg::detail::element_count(shape), k);
      for (double& number : numbers) number /= 4;
      return Array<T>(on, shape, numbers).view();
    };
    return Differentiated(layers::launch<layers::linear<T>>(make({100, 72}, 0).partition({64, 64}), make({100, 80}, 1),
                                                            make({72, 80}, 2), make({72}, 3), 32))
        .run();
  };
  EXPECT_TRUE(agree(gradients(device(), bf16()), gradients(tg::Device::check(), 0.0), {0x1p-7, 0.02}));
}

/// The operands are cast to T, which holds these numbers exactly.
template <class T>
void matmul_in(tg::Out<float, 3> c, tg::In<float, 3> a, tg::In<float, 2> b) {
  auto sum = tg::zeros<tg::Accumulator<T>>(c.tile_shape());
  for (auto k : tg::range(b.tiled({32, 32}).tiles(0))) {
    const auto left = a.tiled({1, 16, 32}).load(c.index(0), c.index(1), k);
    sum = tg::mma(tg::cast<T>(left), tg::cast<T>(b.tiled({32, 32}).load(k, c.index(2))), sum);
  }
  c.store(tg::cast<float>(sum));
}

TEST_P(LayerGradients, OfABatchOfMatmulsAreExactInEveryType) {
  if (!takes_all_cases()) GTEST_SKIP() << "the interpreters take it";
  const auto gradients = [&]<class T>(tg::Device on, T) {
    const auto make = [&](const tg::Shape& shape, int k) {
      return Array<float>(on, shape, quarters(tg::detail::element_count(shape), k)).view();
    };
    return Differentiated(layers::launch<matmul_in<T>>(make({2, 20, 40}, 0).partition({1, 16, 32}),
                                                       make({2, 20, 72}, 1), make({72, 40}, 2)))
        .run();
  };
  const Numbers expected = gradients(tg::Device::check(), 0.0);
  EXPECT_TRUE(agree(gradients(device(), tg::tf32()), expected));
  EXPECT_TRUE(agree(gradients(device(), tg::e4m3()), expected));
}

/// Of a launch on an H100 that is never run.
class FullSize : public testing::Test {
 protected:
  template <class T = bf16>
  static tg::TensorView<T> tensor(const tg::Shape& shape) {
    return tg::ops::empty<T>(threads::device("sm_90"), shape).sync().view();
  }

  /// From the output at position 0.
  static tg::Backward backward(const tg::Launch& launch, std::initializer_list<int> inputs) {
    using namespace tg::detail;
    const auto pair = [&](int position) {
      const TensorData& like = LaunchAccess::arguments(launch)[position].tensor;
      const NodePtr made = transfer::allocate(like.device(), like.dtype, like.shape, transfer::Contents::unspecified);
      return GradientPair{position, {}, unbox<TensorData>(tg::detail::sync(made))};
    };
    std::vector<GradientPair> wanted;
    for (const int input : inputs) wanted.push_back(pair(input));
    return derive_backward(launch, std::array{pair(0)}, wanted);
  }

  /// `steps` counts fills as well as launches.
  static void expect_cost(const tg::Backward& derived, int steps, i64 most_bytes) {
    EXPECT_EQ(derived.capture().size(), steps);
    EXPECT_LE(derived.temporary_bytes(), most_bytes);
    EXPECT_THAT(derived.remarks(), testing::IsEmpty());
    for (const tg::Launch& launch : derived.launches()) {
      EXPECT_THAT(launch.ir(), testing::Not(testing::HasSubstr("atomic")));
      for (const tg::BoundsCheck& check : launch.bounds_report())
        EXPECT_TRUE(check.place <= tg::BoundsCheck::Place::launch || check.reason.find("memory") != std::string::npos)
            << to_string(check);
    }
  }

  static int count_in_first(const tg::Backward& derived, const std::string& word) {
    const std::string ir = derived.launches()[0].ir();
    int count = 0;
    for (std::size_t at = 0; (at = ir.find(word, at)) != std::string::npos; ++at) ++count;
    return count;
  }
};

using namespace layers;

TEST_F(FullSize, InputsThatAreReadPieceByPieceTakeOneKernelAndNoTemporary) {
  const tg::Shape shape{4000, 4096}, heads{4096, 32, 128}, table{4096, 64};
  expect_cost(backward(launch<swiglu<bf16>>(tensor(shape).partition({1, 2048}), tensor(shape), tensor(shape)), {1, 2}),
              1, 0);
  expect_cost(
      backward(launch<rope<bf16>>(tensor(heads).partition({1, 16, 128}), tensor(heads), tensor(table), tensor(table)),
               {1}),
      1, 0);
  expect_cost(backward(launch<stencil<float>>(tensor<float>(shape).partition({4, 512}), tensor<float>(shape)), {1}), 1,
              0);
}

TEST_F(FullSize, ASoftmaxTakesNoGradientThroughItsMaximum) {
  const tg::Shape shape{4096, 4096};
  const tg::Backward rows = backward(launch<softmax<bf16>>(tensor(shape).partition({1, 4096}), tensor(shape)), {1});
  expect_cost(rows, 1, 0);
  EXPECT_EQ(count_in_first(rows, "= reduce "), 3);
  const tg::Backward losses = backward(
      launch<cross_entropy<bf16>>(tensor<float>({512}).partition({1}), tensor({512, 32000}), tensor<int>({512}), 4096),
      {1});
  expect_cost(losses, 1, 0);
  EXPECT_EQ(count_in_first(losses, "loop "), 2);
}

TEST_F(FullSize, AWeightsPartialSumsAreFarSmallerThanTheInput) {
  for (const i64 rows : {8192, 8191}) {
    const tg::Shape shape{rows, 4096};
    const auto y = tensor(shape).partition({1, 4096});
    const auto x = tensor(shape), w = tensor({4096});
    expect_cost(backward(launch<rms_norm<bf16>>(y, x, w), {1, 2}), 2, 2 * x.size() / 7);
    expect_cost(backward(launch<layer_norm<bf16>>(y, x, w, w), {1, 2, 3}), 3, 2 * x.size() / 3);
    expect_cost(backward(launch<long_rms_norm<bf16>>(tensor(shape).partition({1, tg::whole}), x, w, 1024), {1}), 1, 0);
  }
}

TEST_F(FullSize, AMatmulsGradientsAreMatmulsOfItsOwnTiles) {
  const tg::Shape shape{4096, 4096};
  const tg::Backward derived = backward(
      launch<linear<bf16>>(tensor(shape).partition({128, 256}), tensor(shape), tensor(shape), tensor({4096}), 64),
      {1, 2, 3});
  expect_cost(derived, 4, 2 * 4096 * (4096 + 64));
  for (const int step : {2, 3}) {
    EXPECT_THAT(
        derived.launches().at(step).ir(),
        testing::AllOf(testing::HasSubstr("Out<bf16, 2> in pieces of [128, 256]"),
                       testing::HasSubstr("bf16[64, 256] = load"), testing::Not(testing::HasSubstr(" = exp "))));
  }
}

}  // namespace
}  // namespace tests::gradients
