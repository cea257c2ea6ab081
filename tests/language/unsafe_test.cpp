// tg::unsafe: that it works, that it must be declared, and that the `check` device catches its misuse.
#include <numeric>

#include "bench/suites/unchecked.hpp"
#include "examples/one_pass_sum.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

namespace unsafe = tg::unsafe;
using testing::ContainsRegex;
using unsafe::allow;
using unsafe::Order;

SUITE_ON_EVERY_BACKEND(Unsafe);

/// dst[b, h2, m] = src[b, h1, m], with h2 the mirror of h1. `swapped` exchanges the store's first two indices.
const tg::Kernel permute_heads{
    "permute_heads", [](tg::Out<float, 3> dst, tg::In<float, 3> src, tg::Const<bool> swapped) {
      const auto position = tg::iota(8);
      const auto offset = [&](const auto& tensor, const auto& batch, const auto& head) {
        return batch * unsafe::stride(tensor, 0) + head * unsafe::stride(tensor, 1) +
               position * unsafe::stride(tensor, 2);
      };
      const auto batch = dst.index(0);
      const auto head = dst.extent(1) - 1 - dst.index(1);
      const auto row = (unsafe::pointer(src) + offset(src, batch, dst.index(1))).load(position < src.extent(2));
      (unsafe::pointer(dst) + (swapped ? offset(dst, head, batch) : offset(dst, batch, head)))
          .store(row, position < dst.extent(2));
    }};

TEST_P(Unsafe, PointersReachAnyElementButTheLaunchMustSaySo) {
  const Array<float> src(device(), {2, 3, 5}, counting(30), Arrangement::transposed);
  const Array<float> dst(device(), {2, 3, 5}, Arrangement::strided);
  const tg::Launch launch = permute_heads(dst.partition({1, 1, 8}), src.view(), false);
  EXPECT_THAT(error_of([&] { launch.sync(); }),
              ContainsRegex("unsafe_test.cpp:[0-9]+: cannot launch .*tg::unsafe::allow"));
  run(allow(launch));
  Numbers expected;
  for (int i = 0; i < 30; ++i) expected.push_back(i + 10 - i / 5 % 3 * 10);
  EXPECT_TRUE(agree(dst.values(), expected));
}

TEST(CheckDevice, SwappedStoreIndicesAreReportedAsARaceBetweenTwoProgramsAndLines) {
  auto dst = tg::Tensor<float>::zeros(tg::Device::check(), {4, 2, 8});
  const auto src = tg::Tensor<float>::zeros(tg::Device::check(), {4, 2, 8});
  EXPECT_THAT(
      error_of([&] {
        allow(permute_heads(dst.partition({1, 1, 8}), src, true)).sync();
      }),
      ContainsRegex(
          R"(unsafe_test.cpp:[0-9]+: kernel "permute_heads" failed: program \(2, 1, 0\) writes offset 16 of argument 1 )"
          R"(.*data race with program \(0, 0, 0\), which writes it at unsafe_test.cpp:[0-9]+)"));
}

TEST(CheckDevice, AccessesOutsideTheLaunchsTensorsAreReported) {
  const tg::Kernel kernel{
      "stray", [](tg::Out<int, 1> z, tg::In<int, 1> x, tg::Scalar<i64> bytes, tg::Const<bool> writes) {
        const unsafe::Pointer<int, 0> at(unsafe::pointer(x).addresses() + tg::cast<std::uint64_t>(bytes));
        writes ? at.store(1) : z.store(at.load());
      }};
  const Array<int> z(tg::Device::check(), {1});
  const Array<int> x(tg::Device::check(), {4}, counting(4), Arrangement::strided);
  const auto touch = [&](i64 bytes, bool writes = false) {
    allow(kernel(z.partition({1}), x.view(), bytes, writes)).sync();
  };
  touch(24);
  EXPECT_TRUE(agree(z.values(), {3}));
  EXPECT_ERROR(touch(32),
               "program (0) reads out of bounds, in none of the launch's tensors: at offset 8 from argument 2");
  EXPECT_ERROR(touch(4), "at offset 1 from argument 2");  // between two of its elements
  EXPECT_ERROR(touch(i64{1} << 50), "out of bounds");
  EXPECT_ERROR(touch(2), "not aligned");
  EXPECT_ERROR(touch(0, true), "writes argument 2 (In<i32, 1>), which is read-only");
}

TEST(CheckDevice, UncheckedTilesThatOverhangOrStrayAreReported) {
  auto z = tg::Tensor<tg::bf16>::zeros(tg::Device::check(), {1000});
  const auto x = tg::Tensor<tg::bf16>::zeros(tg::Device::check(), {1000});
  EXPECT_ERROR(allow(bench::unchecked::add(z.partition({128}), x, x)).sync(),
               "program (7) reads out of bounds: unchecked tile 7");
  const tg::Kernel neighbour{"neighbour", [](tg::Out<tg::bf16, 1> out) {
                               out.store(unsafe::unchecked(out.tiled({500})).load(1 - 2 * out.index(0)));
                             }};
  EXPECT_ERROR(allow(neighbour(z.partition({500}))).sync(),
               "program (1) reads offset 0 of argument 1 (Out<bf16, 1>), in a data race");
}

TEST(CheckDevice, OnlyReleaseAndAcquireAtTheDevicesScopeOrderTwoPrograms) {
  const tg::Kernel message{
      "message", [](tg::Out<int, 1> data, tg::Atomic<int, 0> flag, tg::Const<Order> send, tg::Const<Order> receive,
                    tg::Const<unsafe::Scope> scope) {
        const auto signal = unsafe::pointer(flag);
        tg::when(
            data.index(0) == 0,
            [&] {
              data.store(42);
              signal.store(1, true, {send, scope});
            },
            [&] {
              tg::when(signal.load(true, 0, {receive, scope}) == 1, [&] { data.store(unsafe::pointer(data).load()); });
            });
      }};
  const auto pass = [&](Order send, Order receive, unsafe::Scope scope = unsafe::Scope::device) {
    auto data = tg::Tensor<int>::zeros(tg::Device::check(), {2});
    allow(message(data.partition({1}), tg::Tensor<int>::zeros(tg::Device::check(), {}), send, receive, scope)).sync();
    return data.to_vector()[1];
  };
  EXPECT_EQ(pass(Order::release, Order::acquire), 42);
  EXPECT_EQ(pass(Order::release, Order::acquire, unsafe::Scope::system), 42);
  EXPECT_ERROR(pass(Order::relaxed, Order::acquire), "reads offset 0 of argument 1 (Out<i32, 1>), in a data race");
  EXPECT_ERROR(pass(Order::release, Order::relaxed), "reads offset 0 of argument 1 (Out<i32, 1>), in a data race");
  EXPECT_ERROR(pass(Order::weak, Order::acquire), "of argument 2 (Atomic<i32, 0>), in a data race");
  EXPECT_ERROR(pass(Order::release, Order::acquire, unsafe::Scope::program),
               "of argument 2 (Atomic<i32, 0>), in a data race");
  EXPECT_ERROR(pass(Order::acquire, Order::acquire), "scatter: it cannot have order acquire");
}

TEST_P(Unsafe, EveryOrderAndScopeWorks) {
  const tg::Kernel kernel{
      "orders", [](tg::Out<i64, 1> z, tg::Out<std::int8_t, 1> bytes) {
        const auto cell = unsafe::pointer(z) + z.index(0);
        for (const auto scope : {unsafe::Scope::program, unsafe::Scope::device, unsafe::Scope::system}) {
          cell.store(cell.load(true, 0, {Order::acquire, scope}) + 1, true, {Order::release, scope});
          for (const Order order : {Order::relaxed, Order::acquire, Order::release, Order::acq_rel})
            cell.atomic_add(10, true, {order, scope});
        }
        cell.atomic_compare_exchange(123, cell.atomic_max(0) + 1000);
        const auto byte = unsafe::pointer(bytes) + z.index(0);
        byte.store(byte.load(true, 0, {Order::relaxed}) - 1, true, {Order::relaxed});
      }};
  const Array<i64> z(device(), {3}, {0, 0, 1});
  const Array<std::int8_t> bytes(device(), {3}, {0, -5, 1});
  run(allow(kernel(z.partition({1}), bytes.partition({1}))));
  EXPECT_TRUE(agree(z.values(), {1123, 1123, 124}));
  EXPECT_TRUE(agree(bytes.values(), {-1, -6, 0}));
}

TEST_P(Unsafe, ASafeFunctionHidesAnUnsafeKernel) {
  for (const i64 count : {0, 1000, 1'200'000}) {
    const Numbers values = random_integers(count, 1, -4, 4);
    const Array<float> total(device(), {});
    const tg::Launch launch = examples::one_pass_sum(total.view(), Array<float>(device(), {count}, values).view());
    run(launch);
    launch.sync();
    EXPECT_TRUE(agree(total.values(), {std::accumulate(values.begin(), values.end(), 0.0)}));
  }
}

TEST_P(Unsafe, UncheckedTwinsGiveTheSameValues) {
  const Array<tg::bf16> x(device(), {128, 128}, random_integers(i64{128} * 128, 1, -1, 1));
  const Array<tg::bf16> safe(device(), {128, 128});
  const Array<tg::bf16> twin(device(), {128, 128});
  run(examples::matmul<tg::bf16>(safe.partition({64, 64}), x.view(), x.view(), 32));
  run(allow(bench::unchecked::matmul(twin.partition({64, 64}), x.view(), x.view(), 32)));
  EXPECT_TRUE(agree(twin.values(), safe.values()));
  run(examples::softmax<tg::bf16>(safe.partition({4, 128}), x.view()), {0x1p-7});
  run(allow(bench::unchecked::softmax(twin.partition({4, 128}), x.view())), {0x1p-7});
  EXPECT_TRUE(agree(twin.values(), safe.values()));
}

TEST_P(Unsafe, AnAssumptionSettlesACheckAndCheckVerifiesIt) {
  const tg::Kernel kernel{"assume", [](tg::Out<int, 1> z, tg::In<int, 1> x) {
                            const auto index = tg::item(z.load());
                            unsafe::assume((index >= 0) & (index < x.extent(0)));
                            z.store(x.tiled({1}).load(index));
                          }};
  const Array<int> x(device(), {3}, {7, 8, 9});
  const Array<int> z(device(), {2}, {2, 0});
  const tg::Launch launch = allow(kernel(z.partition({1}), x.view())).forbid_kernel_checks();
  run(launch);
  EXPECT_TRUE(agree(z.values(), {9, 7}));
  if (device() == tg::Device::check()) {
    EXPECT_ERROR(launch.sync(), "program (0) makes an assumption that is false");
  }
}

TEST_P(Unsafe, InlinePtxRunsOnAGpuAndItsEquivalentElsewhere) {
  const tg::Kernel kernel{
      "ptx", [](tg::Out<float, 1> z, tg::In<tg::f16, 1> x) {
        const auto same = [](const auto& half, const auto& factor) { return tg::cast<float>(half) * factor; };
        z.store(unsafe::inline_ptx("{ .reg .f32 wide;\n cvt.f32.f16 wide, %1; mul.f32 %0, wide, %2; }", same,
                                   x.load_like(z), tg::Scalar<float>(3)));
      }};
  const Array<float> z(device(), {3});
  const Array<tg::f16> x(device(), {3}, {1, -2, 0.5});
  const tg::Launch launch = allow(kernel(z.partition({4}), x.view()));
  if (is_tile_ir() || is_vulkan()) {
    EXPECT_THAT(error_of([&] { run(launch); }), ContainsRegex("unsafe_test.cpp:[0-9]+: .*cannot express inline PTX"));
    return;
  }
  run(launch);
  EXPECT_TRUE(agree(z.values(), {3, -6, 1.5}));
  EXPECT_THAT(launch.cuda_source("sm_90"), testing::HasSubstr("cvt.f32.f16 wide"));
  if (GetParam() == "check" || GetParam() == "cpu" || is_thread_ir()) return;
  const tg::Kernel hostile{
      "hostile", [](tg::Out<float, 1> out) {
        out.store(unsafe::inline_ptx(
            "nonsense\" : ); } int injected; //", [](const auto& same) { return same; }, out.load()));
      }};
  EXPECT_THAT(error_of([&] { allow(hostile(z.partition({4}))).cuda_resources("sm_90"); }),
              ContainsRegex("failed on kernel .hostile. for sm_90(.|\n)*ptxas"));
}

TEST_P(Unsafe, BorrowedMemoryIsHeldAndStillCheckedForOverlapAndReach) {
  const tg::Kernel copy{"copy", [](tg::Out<float, 1> z, tg::In<float, 1> x) { z.store(x.load_like(z)); }};
  auto owner = std::make_shared<tg::Tensor<float>>(tg::Tensor<float>::from(device(), {1, 2, 3, 4}, {4}));
  const std::weak_ptr<void> watch = owner;
  {
    auto first = unsafe::borrow(device(), unsafe::data(*owner), 4, owner);
    const auto second = unsafe::borrow(device(), unsafe::data(std::as_const(*owner)), 4, owner);
    owner.reset();
    EXPECT_ERROR(copy(first.partition({4}), second).sync(), "argument 1 (Out<f32, 1>) overlaps argument 2");
    EXPECT_ERROR(first.as_strided({3}, {2}), "reaches past the 4 elements");
    copy(first.slice(0, 0, 2).partition({4}), second.slice(0, 2, 4)).sync();
    EXPECT_THAT(second.to_vector(), testing::ElementsAre(3, 4, 3, 4));
    EXPECT_FALSE(watch.expired());
  }
  EXPECT_TRUE(watch.expired());
  EXPECT_ERROR(unsafe::borrow<float>(device(), nullptr, 1, nullptr), "is null, or not aligned");
}

TEST_P(Unsafe, BitsMayBeReinterpretedButNeverAsOrFromBool) {
  EXPECT_THAT(tg::Tensor<float>::from(device(), {1}, {1}).reinterpret<int>().to_vector(),
              testing::ElementsAre(0x3f800000));
  EXPECT_ERROR(tg::Tensor<std::uint8_t>::zeros(device(), {1}).reinterpret<bool>(), "a bool's byte must stay 0 or 1");
  EXPECT_ERROR(tg::Tensor<bool>::zeros(device(), {1}).reinterpret<std::uint8_t>(), "a bool's byte must stay 0 or 1");
  EXPECT_ERROR(tg::Tensor<float>::zeros(device(), {2}).reinterpret<double>(), "differ in size");
}

}  // namespace
}  // namespace tests
