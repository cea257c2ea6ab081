// What differs between instruction sets and compilers, on each of them; and what the generator promises about memory.
#include <cmath>
#include <numeric>

#include "backends/cpu/fixture.hpp"
#include "fakes/surroundings.hpp"
#include "support/subprocess.hpp"

namespace tests {
namespace {

/// The parameter is an instruction set, an underscore and `gcc` or `clang`. AVX-512 includes bf16 if the processor has
/// it. The way of reading memory is set here, so that both ways run on any processor.
class CpuTargets : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    cpu::Settings settings{.compiler = tg::detail::find_program(GetParam().ends_with("gcc") ? "g++" : "clang++")};
    if (!settings.compiler) GTEST_SKIP() << "no such compiler";
    try {
      settings.target = cpu::Target::named(GetParam().substr(0, GetParam().rfind('_')));
    } catch (const tg::Error& error) {
      GTEST_SKIP() << error.what();
    }
    if (settings.target.set == cpu::InstructionSet::avx512) settings.target = cpu::Target::native();
    settings.target.needs_many_sequences = GetParam().starts_with("avx") && GetParam().ends_with("gcc");
    device_ = new_cpu(settings).device();
  }

  static void run_beside_check(const tg::Launch& launch, Tolerance tolerance = {}) {
    const tg::Launch reference = copy_to(tg::Device::check(), launch);
    launch.sync();
    reference.sync();
    EXPECT_TRUE(buffers_agree(launch, reference, tolerance));
  }

  /// Special numbers, then some of every size, then many of everyday size.
  static Numbers assorted_floats() {
    Numbers numbers{0,      -0.0, 1,    -1,   infinity, -infinity, not_a_number, 1e-45,
                    3.4e38, 88.7, 89.4, -103, 0.5,      2.5,       448,          65520};
    for (const double power : random_numbers(2032, 1, -149, 128))
      numbers.push_back(std::exp2(power) * (numbers.size() % 2 == 0 ? 1 : -1));
    for (const double bound : {1.0, 4.0, 100.0}) {
      for (const double number : random_numbers(2048, 2, -bound, bound)) numbers.push_back(number);
    }
    return numbers;
  }

  tg::Device device_ = tg::Device::check();
};
INSTANTIATE_TEST_SUITE_P(On, CpuTargets,
                         testing::Values("baseline_gcc", "avx2_gcc", "avx2_clang", "avx512_gcc", "avx512_clang"),
                         [](const auto& instance) { return instance.param; });

/// Stores each tile in a row of its own.
template <class... Tiles>
void store_as_rows(const tg::Out<float, 2>& z, const Tiles&... tiles) {
  int row = 0;
  (z.tiled({1, z.tile_extent(1)}).store(tg::cast<float>(tiles), row++, 0), ...);
}

TEST_P(CpuTargets, MathsFunctionsAreWithinFiveUnitsEverywhere) {
  const tg::Kernel kernel{"maths", [](tg::Out<float, 2> z, tg::In<float, 2> in) {
                            const auto x = in.tiled({1, 64}).load(0, z.index(1));
                            store_as_rows(z, exp(x), exp2(x), log(x), log2(x), sin(x), cos(x), tan(x), asin(x), acos(x),
                                          atan(x), sinh(x), cosh(x), tanh(x), asinh(x), acosh(x), atanh(x), erf(x),
                                          rsqrt(x));
                          }};
  const Numbers numbers = assorted_floats();
  const Array<float> x(device_, {1, std::ssize(numbers)}, numbers), z(device_, {18, std::ssize(numbers)});
  run_beside_check(kernel(z.partition({18, 64}), x.view()), {5 * 0x1p-24, 0x1p-148});
}

TEST_P(CpuTargets, ApproximateExp2IsCloseAndKeepsItsLimits) {
  const tg::Kernel kernel{
      "exp2", [](tg::Out<float, 1> z, tg::In<float, 1> x) { z.store(tg::approximate::exp2(x.load_like(z))); }};
  const Numbers numbers = assorted_floats();
  const Array<float> x(device_, {std::ssize(numbers)}, numbers), z(device_, {std::ssize(numbers)});
  run_beside_check(kernel(z.partition({64}), x.view()), {0x1p-20, 0x1p-126});
  EXPECT_EQ(z.values()[0], 1);
}

TEST_P(CpuTargets, PowAndAtan2AreWithinFiveUnitsEverywhere) {
  const tg::Kernel kernel{"pairs", [](tg::Out<float, 2> z, tg::In<float, 2> first, tg::In<float, 2> second) {
                            const auto x = first.tiled({1, 64}).load(0, z.index(1));
                            const auto y = second.tiled({1, 64}).load(0, z.index(1));
                            store_as_rows(z, pow(x, y), atan2(x, y));
                          }};
  Numbers xs, ys;
  const Numbers numbers = assorted_floats();
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const double x = numbers[i], other = numbers[i * 37 % numbers.size()];
    // The last brings the power near the ends of the range, where the logarithm's error counts most.
    for (const double y :
         {numbers[i % 16], other, std::round(other), (i % 2 == 0 ? 127 : -140) / std::log2(std::fabs(x))})
      xs.push_back(x), ys.push_back(y);
  }
  for (int i = 0; i < 256; ++i) xs.push_back(numbers[i / 16]), ys.push_back(numbers[i % 16]);
  const i64 count = std::ssize(xs);
  const Array<float> x(device_, {1, count}, xs), y(device_, {1, count}, ys), z(device_, {2, count});
  run_beside_check(kernel(z.partition({2, 64}), x.view(), y.view()), {5 * 0x1p-24, 0x1p-148});
}

TEST_P(CpuTargets, FloatsArePackedTransposedAndComparedExactly) {
  constexpr i64 rows = 32, columns = 288;
  const tg::Kernel kernel{"halves", [](tg::Out<tg::bf16, 2> z, tg::Out<tg::bf16, 2> turned, tg::Out<float, 2> extremes,
                                       tg::In<float, 2> x) {
                            const auto given = x.load_like(z);
                            z.store(tg::cast<tg::bf16>(given));
                            turned.store(tg::transpose(z.load()));
                            const auto wide = tg::cast<float>(z.load());
                            store_as_rows(extremes, expand_dims(max(wide, 1), 0), expand_dims(min(wide, 1), 0),
                                          expand_dims(max(given, 1), 0), expand_dims(min(given, 1), 0));
                          }};
  Numbers numbers = assorted_floats();
  numbers.resize(rows * columns);
  // Each of the last rows is one number, but for one other.
  i64 row = rows;
  for (const auto& [usual, odd] : std::vector<std::pair<double, double>>{{-0.0, 0},
                                                                         {0, -0.0},
                                                                         {-2, -1},
                                                                         {2, 1},
                                                                         {-1, -not_a_number},
                                                                         {1, -not_a_number},
                                                                         {-1, not_a_number},
                                                                         {-infinity, -infinity},
                                                                         {1e-39, infinity}}) {
    std::fill_n(&numbers[--row * columns], columns, usual);
    numbers[row * columns + (row % 2 == 0 ? columns - 1 : row)] = odd;
  }
  const Array<float> x(device_, {rows, columns}, numbers), extremes(device_, {4, rows});
  const Array<tg::bf16> z(device_, {rows, columns}), turned(device_, {columns, rows});
  run_beside_check(
      kernel(z.partition({rows, columns}), turned.partition({columns, rows}), extremes.partition({4, rows}), x.view()));
}

TEST_P(CpuTargets, ALongRowIsRoundedToBf16Exactly) {
  const tg::Kernel kernel{"row", [](tg::Out<tg::bf16, 1> z, tg::In<std::uint32_t, 1> bits) {
                            z.store(tg::cast<tg::bf16>(tg::bitcast<float>(bits.load_like(z))));
                          }};
  std::vector<i64> uppers{0, 0x7f7f, 0x7f80, 0x7fff, 0x8000, 0xff7f, 0xff80, 0xffff};
  for (i64 upper = 1; upper < 0x10000; upper += 37) uppers.push_back(upper);
  Numbers bits;
  for (const i64 upper : uppers) {
    for (const i64 lower : {0, 0x7fff, 0x8000, 0x8001, 0xffff})
      bits.push_back(static_cast<double>(upper << 16 | lower));
  }
  const Array<std::uint32_t> x(device_, {std::ssize(bits)}, bits);
  const Array<tg::bf16> z(device_, {std::ssize(bits)});
  run_beside_check(kernel(z.partition({8192}), x.view()));
}

TEST_P(CpuTargets, ARowFromBf16ToBf16KeepsItsOrderAndItsNans) {
  const tg::Kernel kernel{
      "row", [](tg::Out<tg::bf16, 2> z, tg::In<tg::bf16, 2> x, tg::In<tg::bf16, 2> across, tg::In<float, 2> row) {
        const auto shared = row.tiled({1, 256}).load(0, 0);
        z.store(tg::cast<tg::bf16>(tg::cast<float>(x.load_like(z)) * shared + tg::iota<float>({4, 256}, 1) -
                                   tg::cast<float>(across.load_like(z))));
      }};
  Numbers numbers = random_numbers(1024, 1, -100, 100);
  for (int index = 0; index < 1024; index += 37) numbers[index] = not_a_number;
  const Array<tg::bf16> x(device_, {4, 256}, numbers), z(device_, {4, 256});
  const Array<tg::bf16> turned(device_, {256, 4}, random_numbers(1024, 2, -100, 100));
  const Array<float> row(device_, {1, 256}, random_numbers(256, 3, -2, 2));
  run_beside_check(kernel(z.partition({4, 256}), x.view(), turned.view().permute({1, 0}), row.view()));
}

TEST_P(CpuTargets, RowsThatShareAVectorAreSummedTogether) {
  const tg::Kernel kernel{
      "rows", [](tg::Out<float, 1> y, tg::In<tg::bf16, 2> w, tg::In<float, 2> x, tg::Const<i64> depth) {
        const auto rows = w.tiled({y.tile_extent(0), depth});
        auto totals = tg::zeros<float>(y.tile_shape());
        for (auto k : tg::range(rows.tiles(1)))
          totals += sum(tg::cast<float>(rows.load(y.index(0), k)) * x.tiled({1, depth}).load(0, k), 1);
        y.store(totals);
      }};
  constexpr i64 rows = 13, columns = 4096 + 16 + 3;
  const Array<tg::bf16> w(device_, {rows, columns}, random_integers(rows * columns, 1, -4, 4));
  const Array<float> x(device_, {1, columns}, random_integers(columns, 2, -4, 4));
  for (const auto& [height, depth] : {std::pair<i64, i64>{8, columns}, {6, 512}}) {
    const Array<float> y(device_, {rows});
    run_beside_check(kernel(y.partition({height}), w.view(), x.view(), depth));
  }
}

TEST_P(CpuTargets, BytesOfEitherSignAreWidenedAndSummedInGroups) {
  const tg::Kernel kernel{
      "groups", [](tg::Out<float, 1> y, tg::In<std::uint8_t, 3> a, tg::In<std::int8_t, 3> b, tg::In<tg::bf16, 3> s) {
        const auto load = [&](const auto& x, i64 lanes) { return x.tiled({16, 17, lanes}, 0).load(y.index(0), 0, 0); };
        y.store(
            sum((tg::cast<float>(load(a, 16)) + tg::cast<float>(load(b, 16))) * tg::cast<float>(load(s, 1)), {1, 2}));
      }};
  constexpr i64 rows = 35, count = rows * 17;
  const Array<std::uint8_t> a(device_, {rows, 17, 16}, random_integers(count * 16, 1, 0, 255));
  const Array<std::int8_t> b(device_, {rows, 17, 16}, random_integers(count * 16, 2, -128, 127));
  const Array<tg::bf16> scales(device_, {rows, 17, 1}, random_integers(count, 3, -4, 4));
  run_beside_check(kernel(Array<float>(device_, {rows}).partition({16}), a.view(), b.view(), scales.view()));
}

TEST_P(CpuTargets, RoundingIsExact) {
  const tg::Kernel kernel{"rounding", [](tg::Out<float, 2> z, tg::In<float, 2> in) {
                            const auto x = in.tiled({1, 64}).load(0, z.index(1));
                            store_as_rows(z, tg::cast<tg::f16>(x), tg::cast<tg::bf16>(x), tg::cast<tg::tf32>(x),
                                          tg::cast<tg::e4m3>(x), tg::cast<tg::e5m2>(x), tg::cast<std::int8_t>(x),
                                          tg::cast<std::uint32_t>(x), tg::cast<i64>(x), floor(x), ceil(x), rint(x),
                                          sqrt(x), fma(x, x, x), maximum(x, 0.0f), minimum(x, -0.0f));
                          }};
  const Numbers numbers = assorted_floats();
  const Array<float> x(device_, {1, std::ssize(numbers)}, numbers), z(device_, {15, std::ssize(numbers)});
  run_beside_check(kernel(z.partition({15, 64}), x.view()));
}

TEST_P(CpuTargets, MatmulsCoverEveryBlockAndRemainder) {
  constexpr i64 rows = 9, columns = 512 + 64 + 16 + 3, depth = 512 + 35;
  const tg::Kernel kernel{
      "product", [](tg::Out<float, 2> c, tg::In<tg::bf16, 2> a, tg::In<tg::bf16, 2> b) {
        c.store(mma(a.tiled({rows, depth}).load(0, 0), b.tiled({depth, columns}).load(0, 0), c.load()));
      }};
  for (const Arrangement arrangement : {Arrangement::unaligned, Arrangement::transposed}) {
    const Array<tg::bf16> a(device_, {rows, depth}, random_integers(rows * depth, 1, -4, 4), arrangement);
    const Array<tg::bf16> b(device_, {depth, columns}, random_integers(depth * columns, 2, -4, 4), arrangement);
    const Array<float> c(device_, {rows, columns}, counting(rows * columns));
    run_beside_check(kernel(c.partition({rows, columns}), a.view(), b.view()));
  }
}

cpu::GeneratedKernel baseline_code_of(const tg::Launch& launch) {
  const tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
  return cpu::generate(prepared.kernel->function(), prepared.specialization, {});
}

TEST(CpuCodegen, AChainHoldsNoTilesButThoseForEdges) {
  const tg::Kernel kernel{"chain", [](tg::Out<float, 1> z, tg::In<float, 1> x) {
                            const auto v = x.load_like(z) * 2;
                            z.store(where(v > 0, exp(v) * v, v + 1));
                          }};
  const Array<float> x(tg::Device::cpu(), {4096}), z(tg::Device::cpu(), {4096});
  EXPECT_EQ(baseline_code_of(kernel(z.partition({1024}), x.view())).scratch_bytes, 2 * 1024 * 4);
}

TEST(CpuCodegen, ALongKernelReusesItsScratchMemory) {
  const tg::Kernel kernel{"long", [](tg::Out<float, 1> z) {
                            auto v = z.load();
                            for (int step = 0; step < 2000; ++step) v = step % 500 == 0 ? v - max(v) : v * v + 1;
                            z.store(v);
                          }};
  const Array<float> z(tg::Device::cpu(), {1024});
  EXPECT_LE(baseline_code_of(kernel(z.partition({1024}))).scratch_bytes, 4 * 1024 * 4);
}

TEST(CpuCodegen, ABranchUpdatesItsTileInPlace) {
  const tg::Kernel kernel{"seldom", [](tg::Out<float, 1> z) {
                            auto v = tg::zeros<float>({1024});
                            for (auto i : tg::range(z.extent(0))) {
                              const auto next = v * v + 1;
                              tg::when(i % 7 == 0, [&] { v = next; });
                            }
                            z.store(sum(v));
                          }};
  const Array<float> z(tg::Device::cpu(), {1});
  EXPECT_LT(baseline_code_of(kernel(z.partition({1}))).scratch_bytes, 2 * 1024 * 4);
}

TEST(CpuCodegen, CompilesForArm) {
  const auto clang = tg::detail::find_program("clang++");
  if (!clang) GTEST_SKIP() << "no clang++ to cross-compile with";
  const tg::Kernel kernel{
      "mixed", [](tg::Out<tg::bf16, 2> z) {
        const auto x = tg::cast<float>(z.load());
        const auto weights = tg::approximate::exp(x - max(x, 1, tg::keepdims));
        z.store(tg::cast<tg::bf16>(tg::transpose(mma(weights, sin(x) + sqrt(x), fma(x, x, pow(x, x))))));
      }};
  const Array<tg::bf16> z(tg::Device::cpu(), {256, 256});
  const ScratchFolder folder;
  const fs::path file = folder.path() / "kernel.cpp";
  for (const std::string& source :
       {baseline_code_of(kernel(z.partition({256, 256}))).source, cpu::product_source(tg::DType::f32)}) {
    write_file(file, source);
    const tg::detail::ProcessResult ending = tg::detail::run_program(
        {*clang, "--target=aarch64-linux-gnu", "-std=c++20", "-O2", "-c", file, "-o", folder.path() / "kernel.o"},
        std::chrono::seconds(60));
    EXPECT_EQ(ending.failure, "") << ending.output;
  }
}

/// Long enough to be cut in the body, in a loop and in an arm. It fails its check, after the cuts, if `at` is 1.
const tg::Kernel unrolled{"unrolled",
                          [](tg::Out<int, 1> z, tg::In<int, 1> x, tg::Scalar<int> at, tg::Const<int> count) {
                            auto value = x.load_like(z);
                            const auto churn = [&] {
                              for (int step = 0; step < count.value(); ++step)
                                value = value * 3 + tg::sum(value ^ step);
                            };
                            churn();
                            for (auto iteration : tg::range(2)) {
                              tg::when(iteration == 1, churn);
                              churn();
                            }
                            z.store(value + x.tiled({16}).load(at));
                          }};

TEST(CpuCodegen, ALongKernelIsCutIntoFunctionsOfBoundedLength) {
  const Array<int> x(tg::Device::cpu(), {16}, random_integers(16, 1, -99, 99)), z(tg::Device::cpu(), {16});
  const auto longest_function = [&](int count) {
    const std::string source = baseline_code_of(unrolled(z.partition({16}), x.view(), 0, count)).source;
    std::ptrdiff_t longest = 0;
    for (std::size_t begin = source.rfind("tegula_entry"), end = 0; begin < source.size(); begin = end + 1) {
      end = std::min(source.find("noinline", begin), source.size());
      longest = std::max(longest, std::count(&source[begin], &source[end], '\n'));
    }
    return longest;
  };
  EXPECT_LT(longest_function(400), 2 * longest_function(40));

  std::vector<std::uint32_t> value;
  for (const double number : x.values()) value.push_back(static_cast<int>(number));
  for (int step = 0; step < 4 * 40; ++step) {
    std::uint32_t total = 0;
    for (const std::uint32_t element : value) total += element ^ step % 40;
    for (std::uint32_t& element : value) element = element * 3 + total;
  }
  Numbers expected = x.values();
  for (int index = 0; index < 16; ++index)
    expected[index] = static_cast<int>(value[index] + static_cast<int>(expected[index]));
  unrolled(z.partition({16}), x.view(), 0, 40).sync();
  EXPECT_TRUE(agree(z.values(), expected));
  EXPECT_ERROR(unrolled(z.partition({16}), x.view(), 1, 40).sync(), "index 1");
}

TEST(CpuCodegen, ATransposeBeyondTheCacheIsRight) {
  constexpr i64 rows = 4096, columns = 4096 + 128;
  const tg::Kernel kernel{"turn",
                          [](tg::Out<std::int16_t, 2> z, tg::In<std::int16_t, 2> x) { z.store(x.load_like(z)); }};
  std::vector<std::int16_t> values(rows * columns);
  for (i64 index = 0; index < rows * columns; ++index) values[index] = static_cast<std::int16_t>(index % 30011);
  const auto x = tg::Tensor<std::int16_t>::from(tg::Device::cpu(), values, {columns, rows});
  auto z = tg::Tensor<std::int16_t>::zeros(tg::Device::cpu(), {rows, columns});
  kernel(z.partition({64, 256}), x.permute({1, 0})).sync();
  values = z.to_vector();
  i64 right = 0;
  while (right < rows * columns && values[right] == (right % columns * rows + right / columns) % 30011) ++right;
  EXPECT_EQ(right, rows * columns);
}

TEST(CpuCodegen, AnOutputBeyondTheCacheIsRightAtAnyAlignment) {
  constexpr i64 count = (i64{9} << 20) + 5;
  const tg::Kernel kernel{"positions",
                          [](tg::Out<int, 1> z) { z.store(tg::cast<int>(z.index(0) * 1024) + tg::iota<int>(1024)); }};
  auto z = tg::Tensor<int>::zeros(tg::Device::cpu(), {count + 1});
  for (const i64 offset : {0, 1}) {
    kernel(z.slice(0, offset, offset + count).partition({1024})).sync();
    const std::vector<int> values = z.to_vector();
    const int* first = values.data() + offset;
    i64 right = 0;
    while (right < count && first[right] == right) ++right;
    EXPECT_EQ(right, count);
  }
}

template <class T>
T scrambled(T value) {
  for (int round = 0; round < 8; ++round) value = value * value + 3u;
  return value;
}

TEST(CpuCodegen, StoresThatWaitForTheNextProgramAllArrive) {
  using u32 = std::uint32_t;
  constexpr i64 rows = 8201, columns = 1024, period = 7;
  const tg::Kernel kernel{"late", [](tg::Out<u32, 2> first, tg::Out<u32, 2> second, tg::In<u32, 2> x) {
                            const auto given = x.load_like(first);
                            const auto total = sum(scrambled(given), 1, tg::keepdims);
                            first.store(given + total);
                            second.store(given + total);
                          }};
  std::vector<u32> given(period * columns), results(period * columns);
  std::iota(given.begin(), given.end(), 0u);
  for (i64 start = 0; start < period * columns; start += columns) {
    u32 total = 0;
    for (i64 index = start; index < start + columns; ++index) total += scrambled(given[index]);
    for (i64 index = start; index < start + columns; ++index) results[index] = given[index] + total;
  }
  const auto repeated = [](const std::vector<u32>& few_rows, i64 pitch) {
    std::vector<u32> all(rows * pitch);
    for (i64 row = 0; row < rows; ++row) std::copy_n(&few_rows[row % period * columns], columns, &all[row * pitch]);
    return all;
  };
  cpu::Settings settings{.compiler = tg::detail::find_program("g++")};
  if (!settings.compiler) GTEST_SKIP() << "no g++";
  settings.target.needs_many_sequences = true;
  const tg::Device device = new_cpu(settings).device();
  const auto x = tg::Tensor<u32>::from(device, repeated(given, columns), {rows, columns});
  // Tiles of whole lines, tiles with a gap between their rows, and tiles of which only some start on a line.
  for (const auto& [height, pitch] : {std::pair<i64, i64>{2, columns}, {2, columns + 16}, {1, columns + 4}}) {
    auto first = tg::Tensor<u32>::zeros(device, {rows, pitch}),
         second = tg::Tensor<u32>::zeros(device, {rows, columns});
    const tg::Launch launch =
        kernel(first.slice(1, 0, columns).partition({height, columns}), second.partition({height, columns}), x);
    const tg::detail::PreparedLaunch prepared = tg::detail::prepare(launch);
    ASSERT_THAT(cpu::generate(prepared.kernel->function(), prepared.specialization, settings.target).source,
                testing::HasSubstr("call->backlog = "));
    launch.sync();
    EXPECT_TRUE(first.to_vector() == repeated(results, pitch)) << "with a pitch of " << pitch;
    EXPECT_TRUE(second.to_vector() == repeated(results, columns)) << "with a pitch of " << pitch;
  }
}

}  // namespace
}  // namespace tests
