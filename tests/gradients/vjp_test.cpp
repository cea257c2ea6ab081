// How `vjp` takes its arguments, and all that it refuses.
#include "gradients/fixture.hpp"

namespace tests::gradients {
namespace {

using Vector = tg::Tile<float, 1>;
using Result = tg::Out<float, 1>;
using Source = tg::In<float, 1>;

class Vjp : public testing::Test {
 protected:
  static tg::Tensor<float> tensor(const std::vector<float>& elements) {
    return tg::Tensor<float>::from(tg::Device::check(), elements, {elements.size()});
  }
  tg::Backward of(const tg::Launch& launch) { return tg::vjp(launch, {{y, dy}}, {{x, dx}}); }

  /// The error starts with the line of `program` that has the offence, which is `distance` after its caller's.
  void expect_refusal(const std::string& reason, int distance, void (*program)(Result, Source),
                      tg::SourceLocation where = tg::here()) {
    const std::string error = error_of([&] { static_cast<void>(of(tg::Kernel("odd", program)(y.partition({4}), x))); });
    EXPECT_THAT(error, testing::HasSubstr(reason));
    EXPECT_THAT(error, testing::ContainsRegex("^vjp_test.cpp:" + std::to_string(where.line + distance) +
                                              ": (cannot differentiate \"odd\"|custom_vjp): "));
  }

  const tg::Kernel<void(Result, Source, Source)> product{
      "product", [](Result z, Source a, Source b) { z.store(a.load_like(z) * b.load_like(z)); }};
  tg::Tensor<float> x = tensor({1, 2, 3, 4}), w = tensor({5, 6, 7, 8}), y = tensor({0, 0, 0, 0});
  tg::Tensor<float> dy = tensor({1, 1, 2, 2}), dx = tensor({9, 9, 9, 9});
};

TEST_F(Vjp, SumsOverTheArgumentsThatAreOneTensorUnlessOneIsNamedByPosition) {
  const tg::Launch square = product(y.partition({2}), x, x);
  of(square).sync();
  EXPECT_EQ(dx.to_vector(), (std::vector<float>{2, 4, 12, 16}));
  tg::vjp(square, {{0, dy}}, {{2, dx}}).sync();
  EXPECT_EQ(dx.to_vector(), (std::vector<float>{1, 2, 6, 8}));
  EXPECT_EQ(y.to_vector(), std::vector<float>(4));
}

TEST_F(Vjp, TakesGradientsOfOtherFloatsAndOfAnyStrides) {
  auto wide = tg::Tensor<double>::zeros(x.device(), {8});
  const auto ones = tg::Tensor<tg::bf16>::from(x.device(), {tg::bf16(1)}, {1});
  tg::vjp(product(y.partition({4}), x, w), {{y, ones.as_strided({4}, {0})}}, {{x, wide.slice(0, 0, 8, 2)}}).sync();
  EXPECT_EQ(wide.to_vector(), (Numbers{5, 0, 6, 0, 7, 0, 8, 0}));
}

TEST_F(Vjp, AGraphOfItFollowsItsVariables) {
  const tg::Kernel shift{
      "shift", [](Result z, Source in, tg::Scalar<int> by) { z.store(in.tiled({2}).load_at(z.offset(0) + by)); }};
  tg::Variable<int> by(1);
  const tg::Graph graph = of(shift(y.partition({2}), x, by)).capture();
  graph.replay().sync();
  EXPECT_EQ(dx.to_vector(), (std::vector<float>{0, 1, 1, 2}));
  by.set(-2);
  graph.replay().sync();
  EXPECT_EQ(dx.to_vector(), (std::vector<float>{2, 2, 0, 0}));
  for (const int number : {3, 0}) {
    of(shift(y.partition({2}), x, number)).sync();
    EXPECT_EQ(dx.to_vector()[3], number == 3 ? 1 : 2);
  }
}

TEST_F(Vjp, OtherSizesShareItsKernels) {
  const auto kernel_at = [&](i64 size) {
    auto z = y.slice(0, 0, size), a = x.slice(0, 0, size);
    const tg::Backward backward =
        tg::vjp(product(z.partition({1}), a, a), {{z, dy.slice(0, 0, size)}}, {{a, dx.slice(0, 0, size)}});
    return tg::detail::LaunchAccess::shared_kernel(backward.launches().at(0));
  };
  EXPECT_EQ(kernel_at(3), kernel_at(4));
}

TEST_F(Vjp, ABadIndexFailsTheBackwardPassToo) {
  const tg::Kernel pick{
      "pick", [](Result z, Source in, tg::In<int, 1> which) { z.store(in.tiled({2}).load(which.gather(z.index(0)))); }};
  EXPECT_ERROR(of(pick(y.partition({2}), x, tg::Tensor<int>::from(x.device(), {0, 2}, {2}))).sync(),
               "tile index 2 is out of range");
}

float rule_factor = 2;

TEST_F(Vjp, ARuleThatReadsAChangedGlobalIsRefused) {
  const tg::Kernel scaled{"scaled", [](Result z, Source in) {
                            z.store(tg::custom_vjp([](Vector v) { return v; },
                                                   [](Vector d, Vector) { return d * rule_factor; })(in.load_like(z)));
                          }};
  of(scaled(y.partition({4}), x)).sync();
  rule_factor += 1;
  EXPECT_ERROR(of(scaled(y.partition({4}), x)), "gives different code when traced again");
}

TEST_F(Vjp, RefusesGradientsThatDoNotSuitTheLaunch) {
  const tg::Launch launch = product(y.partition({2}), x, w);
  auto integers = tg::Tensor<int>::zeros(x.device(), {4});
  EXPECT_ERROR(tg::vjp(launch, {}, {{x, dx}}),
               "cannot differentiate \"product\": name at least one output and one input");
  EXPECT_ERROR(tg::vjp(launch, {{x, dy}}, {{x, dx}}),
               "output 1 of the list, of shape [4], is none of the launch's outputs");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{0, dx}}), "the launch has no input at position 0");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, dx}, {1, dx}}), "argument 2 (In<f32, 1>) is named twice");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy.slice(0, 0, 3)}}, {{x, dx}}),
               "argument 1 (Out<f32, 1>) is [4], but its gradient is [3]");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, integers}}), "is i32, but must be of floats");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, tg::Tensor<float>::zeros(tg::Device::cpu(), {4})}}),
               "but its gradient is on cpu");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, dy}}), "may overlap that of argument 1");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, w}}), "may overlap argument 3");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, dx}, {w, dx}}), "may overlap that of another input");
  EXPECT_ERROR(tg::vjp(launch, {{y, dy}}, {{x, dx.as_strided({4}, {0})}}), "may overlap itself");
  EXPECT_ERROR(of(product(y.partition({2}), x, x.as_strided({4}, {0}))),
               "which is another view; name each by its position");
  EXPECT_ERROR(of(product(y.partition({2}), x, w.slice(0, 0, 3))), "load_like needs equal extents");
  EXPECT_ERROR(of(product(y.partition({2}, 0, integers), x, w)), "the pieces of a ragged partition");
  const tg::Kernel convert{"convert", [](Result z, tg::In<int, 1> in) { z.store(tg::cast<float>(in.load_like(z))); }};
  EXPECT_ERROR(tg::vjp(convert(y.partition({2}), integers), {{y, dy}}, {{integers, dx}}), "does not hold floats");
  const tg::Tensor<float> taker = std::move(dx);
  EXPECT_ERROR(of(launch), "has been moved from");
}

TEST_F(Vjp, RefusesOutputsThatAreOverwrittenOrReadBack) {
  expect_refusal("may be overwritten at vjp_test.cpp:", 1, [](Result z, Source in) {
    z.store(in.load_like(z));
    z.tiled({2}).store(0, 1);
  });
  expect_refusal("may be overwritten in a later iteration", 1, [](Result z, Source in) {
    for (auto i : tg::range(3)) z.tiled({2}).store_at(in.tiled({2}).load_at(i), i);
  });
  expect_refusal("any of its values may be kept", 1, [](Result z, Source in) {
    z.scatter(tg::iota(4) / 2, in.load_like(z));  //
  });
  expect_refusal("may read back from an output", 2, [](Result z, Source in) {
    z.tiled({2}).store(in.tiled({2}).load(0), 0);
    z.tiled({2}).store(z.tiled({2}).load(0), 1);
  });
  expect_refusal("but the launch overwrites that", 1, [](Result z, Source in) {
    z.store(z.load() * in.load_like(z));  //
  });
  const tg::Kernel greatest{"greatest",
                            [](tg::Atomic<float, 1> z, Source in) { z.tiled({4}).max(in.tiled({4}).load(0), 0); }};
  EXPECT_ERROR(of(greatest(y, x).grid({1})), "has a gradient only if all its updates are");
}

TEST_F(Vjp, RefusesWhatHasNoRule) {
  expect_refusal("is a while_loop or has a break_if", 2, [](Result z, Source in) {
    auto value = in.load_like(z);
    tg::while_loop([&] { return tg::sum(value) < 100; }, [&] { value *= 2; });
    z.store(value);
  });
  expect_refusal("makes a float from the bits of one", 1, [](Result z, Source in) {
    z.store(tg::bitcast<float>(tg::bitcast<int>(in.load_like(z)) + 1));  //
  });
  expect_refusal("mma_scaled has no derivative", 3, [](Result z, Source in) {
    const auto factor = tg::cast<tg::e4m3>(tg::broadcast_to(in.gather(0), {32, 32}));
    const auto scales = tg::cast<tg::e8m0>(tg::ones<float>({32, 1}));
    z.store(tg::sum(tg::mma_scaled(factor, scales, factor, tg::transpose(scales))));
  });
  const tg::Kernel raw{"raw", [](Result z, Source in) { z.store(tg::unsafe::pointer(in).load()); }};
  EXPECT_ERROR(of(tg::unsafe::allow(raw(y.partition({4}), x))), "it uses tg::unsafe here");
}

template <std::size_t>
using Factor = Source;

template <std::size_t... Each>
void product_of_all(Result z, Factor<Each>... factors) {
  z.store((factors.load_like(z) * ...));
}

template <std::size_t... Each>
tg::Launch launch_product(const tg::Partition<float>& z, const tg::Tensor<float>& x, std::index_sequence<Each...>) {
  return tg::Kernel("product", &product_of_all<Each...>)(z, x.slice(0, 0 * Each, 4)...);
}

TEST_F(Vjp, RefusesWhatWouldPassALimit) {
  std::vector<tg::InputGradient> all;
  for (int position = 1; position <= 16; ++position) all.emplace_back(position, tensor({0, 0, 0, 0}));
  EXPECT_ERROR(tg::vjp(launch_product(y.partition({4}), x, std::make_index_sequence<16>()), {{y, dy}}, all),
               "needs 33 parameters, but the limit is 32");
  const tg::Kernel first{"first",
                         [](Result z, tg::In<float, 6> in) { z.store(in.gather(tg::indices(0, 0, 0, 0, 0, 0))); }};
  const tg::Shape deep{1, 1, 1, 1, 1, 4};
  EXPECT_ERROR(tg::vjp(first(y.partition({2}), x.reshape(deep)), {{y, dy}}, {{1, dx.reshape(deep)}}),
               "would need a seventh axis");
}

Vector same(const Vector& x) { return x; }
Vector passed_on(const Vector& above, const Vector& /*x*/) { return above; }

TEST_F(Vjp, RefusesRulesThatWouldLoseAGradient) {
  expect_refusal("captures a value that needs a gradient", 2, [](Result z, Source in) {
    const auto value = in.load_like(z);
    z.store(tg::custom_vjp([&](const Vector& v) { return v * value; }, passed_on)(value));
  });
  expect_refusal("is used outside it", 2, [](Result z, Source in) {
    auto leaked = tg::zeros<float>({4});
    const auto result = tg::custom_vjp([&](const Vector& v) { return leaked = v; }, passed_on)(in.load_like(z));
    z.store(result + leaked);
  });
  expect_refusal("argument 1 is [4], but the rule gives a gradient of [1]", 1, [](Result z, Source in) {
    z.store(tg::custom_vjp(same, [](Vector d, Vector) { return tg::sum(d, 0, tg::keepdims); })(in.load_like(z)));
  });
  expect_refusal("a rule may not write to a tensor", 1, [](Result z, Source in) {
    z.store(tg::custom_vjp(same, [&](Vector d, Vector) { return z.store(d), d; })(in.load_like(z)));
  });
  expect_refusal("a rule may not jump", 1, [](Result z, Source in) {
    z.store(tg::custom_vjp(same, [&](Vector d, Vector) { return tg::return_if(z.index(0) > 0), d; })(in.load_like(z)));
  });
  expect_refusal("inside value_and_derivative", 1, [](Result z, Source in) {
    z.store(tg::value_and_derivative(tg::custom_vjp(same, passed_on), in.load_like(z)).derivative);
  });
}

}  // namespace
}  // namespace tests::gradients
