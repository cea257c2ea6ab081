// The caller's floating-point environment reaches no result, and is left as it was.
#include <cfenv>

#include "backends/cpu/fixture.hpp"

namespace tests {
namespace {

using Bits = std::vector<std::uint32_t>;

/// Rounds upwards, flushes subnormal numbers and traps on a division by zero.
class OddEnvironment {
 public:
  OddEnvironment() {
    std::fegetenv(&usual_);
    std::fesetround(FE_UPWARD);
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_DIVBYZERO);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    asm volatile("msr fpcr, %0" ::"r"(control | 1 << 24));
#endif
  }
  OddEnvironment(const OddEnvironment&) = delete;
  OddEnvironment& operator=(const OddEnvironment&) = delete;
  ~OddEnvironment() {
    const volatile float tiny = 0x1p-140F, one = 1;
    EXPECT_EQ(std::bit_cast<std::uint32_t>(tiny * one), 0U) << "the caller's flushing was lost";
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetenv(&usual_);
  }

 private:
  std::fenv_t usual_{};
};

class FloatEnvironment : public testing::TestWithParam<std::string> {
 protected:
  /// A new CPU, whose helpers start in the odd environment.
  static tg::Device device() {
    cpu::Settings settings = cpu::Settings::from_environment();
    settings.threads = 3;
    return GetParam() == "cpu" ? new_cpu(settings).device() : tg::Device::check();
  }
  static Bits bits_of(const tg::TensorView<const float>& x) { return x.reinterpret<const std::uint32_t>().to_vector(); }
};
INSTANTIATE_TEST_SUITE_P(On, FloatEnvironment, testing::Values("check", "cpu"),
                         [](const auto& instance) { return instance.param; });

TEST_P(FloatEnvironment, ReachesNoKernelOnAnyThread) {
  const tg::Kernel divide{"divide", [](tg::Out<float, 1> z, tg::In<float, 1> x, tg::In<float, 1> y) {
                            z.store(x.load_like(z) / y.load_like(z));
                          }};
  std::vector<float> dividends, divisors;
  Bits expected;
  for (int program = 0; program < 1024; ++program) {
    dividends.insert(dividends.end(), {0x1p-140F, 0x1p-126F, 5, 1});
    divisors.insert(divisors.end(), {2, 4, 3, 0});
    expected.insert(expected.end(), {0x100, 0x200000, 0x3fd55555, 0x7f800000});
  }
  const tg::Device here = device();
  const auto x = tg::Tensor<float>::from(here, dividends, {4096}), y = tg::Tensor<float>::from(here, divisors, {4096});
  const OddEnvironment odd;
  for (int way = 0; way < 3; ++way) {
    auto z = tg::Tensor<float>::zeros(here, {4096});
    const tg::Launch launch = divide(z.partition({4}), x, y);
    way == 0 ? launch.sync() : way == 1 ? launch.submit().get() : launch.capture().replay().sync();
    EXPECT_EQ(bits_of(z), expected) << way;
  }
}

TEST_P(FloatEnvironment, ReachesNoConstantThatIsFolded) {
  const tg::Kernel constants{"constants", [](tg::Out<float, 1> tiny, tg::Out<float, 1> third) {
                               tiny.store(tg::full<float>({1}, 0x1p-140) / 2);
                               third.store(tg::full<float>({1}, 5) / 3);
                             }};
  auto z = tg::Tensor<float>::zeros(device(), {2});
  const OddEnvironment odd;
  constants(z.slice(0, 0, 1).partition({1}), z.slice(0, 1, 2).partition({1})).sync();
  EXPECT_EQ(bits_of(z), (Bits{0x100, 0x3fd55555}));
}

TEST_P(FloatEnvironment, ReachesNoScalarArgument) {
  const tg::Kernel given{"given",
                         [](tg::Out<float, 1> z, tg::Scalar<float> value) { z.store(tg::full<float>({1}, value)); }};
  auto z = tg::Tensor<float>::zeros(device(), {1});
  const volatile float tiny = -0x1p-140F;
  const OddEnvironment odd;
  given(z.partition({1}), float{tiny}).sync();
  EXPECT_EQ(bits_of(z), Bits{0x80000200});
  given(z.partition({1}), 0x1p-141).sync();
  EXPECT_EQ(bits_of(z), Bits{0x100});
  given(z.partition({1}), 1 + 0x1p-40).sync();
  EXPECT_EQ(bits_of(z), Bits{0x3f800000});
}

TEST_P(FloatEnvironment, ReachesNoNumberThatTheHostConverts) {
  const tg::Device here = device();
  const OddEnvironment odd;
  EXPECT_EQ(tg::f16(1 + 0x1p-20F).bits(), 0x3c00);
  EXPECT_EQ(tg::bf16(0x1p-130F).bits(), 8);
  EXPECT_EQ(std::bit_cast<std::uint32_t>(float{tg::e8m0::from_bits(0)}), 0x400000U);
  EXPECT_EQ(bits_of(tg::ops::full<float>(here, {1}, 1 + 0x1p-40).sync()), Bits{0x3f800000});
  const auto tiny = tg::ops::full<float>(here, {1}, 0x1p-140).sync();
  EXPECT_EQ(bits_of(tiny), Bits{0x200});
  EXPECT_THAT(tg::to_string(tiny), testing::HasSubstr("e-43"));
  EXPECT_EQ(std::bit_cast<std::uint64_t>(tg::ops::linspace<double>(here, 0, 1, 4).sync().to_vector()[1]),
            0x3fd5555555555555U);
  // The quotient is a little over 3, and rounds to it.
  EXPECT_EQ(tg::ops::arange<double>(here, 0, 1, 0x1.5555555555555p-2).sync().size(), 3);
}

}  // namespace
}  // namespace tests
