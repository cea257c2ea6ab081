// Users' bundles hold fingerprints, so no later release may spell an operation or an attribute otherwise.
#include "backends/bundles/fingerprint.hpp"

#include <set>

#include "backends/bundles/entry.hpp"
#include "harness/harness.hpp"
#include "runtime/launch/launch.hpp"

namespace tests {
namespace {

namespace ir = tg::detail::ir;
using Floats = tg::Tile<float, 2>;

Floats every_function(const Floats& x) {
  using namespace tg;
  const Floats rounded = rint(floor(ceil(erf(atanh(acosh(asinh(tanh(cosh(sinh(atan(acos(asin(x)))))))))))));
  const Floats rooted = rsqrt(sqrt(log2(log(exp2(exp(tan(cos(sin(approximate::exp(rounded))))))))));
  const auto bits = bitcast<int>(atan2(pow(fma(rooted, x, x), x), -abs(x)));
  const auto mixed = ceil_divide(floor_divide(((~bits & 3) ^ (bits << 2 | bits >> 1)) % 5, bits), bits);
  return where((mixed == 1) & (mixed != 2) & (mixed < 3) & (mixed <= 4), minimum(x / x, x * x),
               maximum(x - 1, cast<float>(mixed, Rounding::down)));
}

void every_operation(tg::Out<float, 2> z, tg::Atomic<int, 1> counts, tg::In<float, 2> x, tg::Scalar<int> n) {
  using namespace tg;
  require(n >= 0, "a precondition");
  Floats sums = every_function(x.load_like(z));
  const auto tiles = x.tiled({32, 32}, 1);
  for (auto k : range(tiles.tiles(1))) sums = mma(tiles.load(program_id(0), k), transpose(tiles.load_at(n, k)), sums);
  while_loop([&] { return any(sums > 1); }, [&] { sums = cumsum(sums, 1) + max(sums, 0, keepdims); });
  const auto half = extract(sums, {32, 16}, indices(0, 1));
  const auto values = unpack<e2m1>(pack(cast<e2m1>(concatenate(half, half, 1))));
  sums = mma_scaled(values, full<e8m0>({32, 1}, 1), values, full<e8m0>({1, 32}, 1));
  when(x.extent(0) > grid_extent(0), [&] { z.scatter(indices(0, iota(4)), x.gather(indices(n, iota(4))), true); });
  counts.add(n, 1, true);
  assert_that(sums != 0, "an assertion");
  print("a label", sums);
  unsafe::assume(n < 9);
  (unsafe::pointer(counts) + unsafe::stride(x, 0)).atomic_max(1, true, {unsafe::Order::acquire, unsafe::Scope::system});
  const auto unchecked = unsafe::unchecked(tiles).load(0, 0);
  z.store(unsafe::inline_ptx(
      "mov.f32 %0, %1;", [](const auto& same) { return same; }, sums + unchecked));
}

std::string fingerprint_of(const tg::Launch& launch) {
  return tg::detail::bundles::Identity::of(*tg::detail::prepare(launch).kernel).fingerprint;
}

TEST(Fingerprint, OfEveryOperationIsWhatFormat1Stored) {
  const tg::Device device = tg::Device::check();
  auto z = tg::Tensor<float>::zeros(device, {32, 32});
  auto counts = tg::Tensor<int>::zeros(device, {4});
  const tg::Kernel kernel{"every_operation", &every_operation};
  const tg::Launch launch =
      tg::unsafe::allow(kernel(z.partition({32, 32}), counts, tg::Tensor<float>::zeros(device, {32, 32}), 0));
  std::set<tg::detail::OpCode> used;
  ir::walk(tg::detail::prepare(launch).kernel->as_traced().body, [&](const ir::Op& op) { used.insert(op.code); });
  EXPECT_EQ(used.size(), 82U);  // all that there were; a later one needs a kernel of its own
  EXPECT_EQ(fingerprint_of(launch), "d2850367105a78eee5d7de7f0490599b");
}

// Format 1's code for these kernels would still give the old values.
TEST(Fingerprint, ChangesWhereAKernelsResultHas) {
  const auto is_as_traced = [](const tg::Launch& launch) {
    return fingerprint_of(launch) == tg::detail::bundles::fingerprint(tg::detail::prepare(launch).kernel->as_traced());
  };
  const tg::Kernel largest{"k", [](tg::Out<float, 1> z) { z.store(tg::max(z.load())); }};
  auto z = tg::Tensor<float>::zeros(tg::Device::check(), {8});
  EXPECT_TRUE(is_as_traced(largest(z.partition({4}))));
  EXPECT_FALSE(is_as_traced(largest(z.partition({16}))));
  const tg::Kernel square{"k", [](tg::Out<float, 2> c, tg::Const<bool> accumulates) {
                            const auto a = tg::cast<tg::e4m3>(c.load());
                            c.store(accumulates ? tg::mma(a, a, c.load()) : tg::mma(a, a));
                          }};
  auto c = tg::Tensor<float>::zeros(tg::Device::check(), {32, 32});
  EXPECT_TRUE(is_as_traced(square(c.partition({32, 32}), false)));
  EXPECT_FALSE(is_as_traced(square(c.partition({32, 32}), true)));
}

// The host tests a precondition, and the kernel tests an assertion.
TEST(Fingerprint, TellsAPreconditionFromAnAssertion) {
  const tg::Kernel required{"k", [](tg::Out<int, 1>, tg::Scalar<int> n) { tg::require(n > 0, "n"); }};
  const tg::Kernel asserted{"k", [](tg::Out<int, 1>, tg::Scalar<int> n) { tg::assert_that(n > 0, "n"); }};
  auto z = tg::Tensor<int>::zeros(tg::Device::check(), {1});
  EXPECT_NE(fingerprint_of(required(z.partition({1}), 1)), fingerprint_of(asserted(z.partition({1}), 1)));
}

}  // namespace
}  // namespace tests
