#include "operations/fixture.hpp"

namespace tests {
namespace {

using namespace std::chrono_literals;

const tg::Kernel blend_kernel{"blend", [](tg::Out<u32, 1> z, tg::In<u32, 1> x, tg::Scalar<u32> number) {
                                z.store(z.load() * 3U + x.load_like(z) + number);
                              }};

const tg::Kernel pick_kernel{
    "pick", [](tg::Out<u32, 1> z, tg::In<u32, 1> x, tg::In<u32, 1> table) { z.store(table.gather(x.load_like(z))); }};

/// Loading code and pinning memory may wait for all that runs on a GPU, and so for a gate.
void warm_up(tg::Device device) {
  std::vector<WordTensor> tensors;
  for (int index = 0; index < 16; ++index) {
    tensors.push_back(WordTensor::pinned(device, {4}));
    tensors.push_back(WordTensor::zeros(device, {4}));
  }
  blend(tensors[1], tensors[3], 0).sync();
  pick(tensors[1], tensors[3], tensors[5]).sync();
}

}  // namespace

tg::Launch blend(WordView z, const tg::TensorView<const u32>& x, u32 number) {
  return blend_kernel(z.partition({16}), x, number);
}

tg::Launch blend(WordView z, const tg::TensorView<const u32>& x, const tg::Variable<u32>& number) {
  return blend_kernel(z.partition({16}), x, number);
}

tg::Launch pick(WordView z, const tg::TensorView<const u32>& x, const tg::TensorView<const u32>& table) {
  return pick_kernel(z.partition({16}), x, table);
}

bool eventually(const std::function<bool()>& condition) {
  for (const auto end = std::chrono::steady_clock::now() + 10s; !condition(); std::this_thread::sleep_for(200us)) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

void need_foreign_work(tg::Device device) {
  if (!device.name().starts_with("vulkan")) return;
  static constexpr const char* reason = "Vulkan takes no foreign work";
  [] { GTEST_SKIP() << reason; }();
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, reason});
}

Gate::Gate(tg::Device device) : device_(device), flag_(WordTensor::pinned(device, {1})) {
  need_foreign_work(device);
  watchdog_ = std::thread([this] {
    EXPECT_TRUE(eventually([&] { return is_open(); })) << "something waits for a gate that it should not";
    open();
  });
}

Gate::~Gate() {
  open();
  watchdog_.join();
}

bool Gate::is_open() const { return __atomic_load_n(tg::unsafe::data(flag_), __ATOMIC_ACQUIRE) != 0; }

void Gate::open() const { __atomic_store_n(const_cast<u32*>(tg::unsafe::data(flag_)), 1, __ATOMIC_RELEASE); }

tg::Operation<> Gate::before(std::vector<tg::unsafe::Use> uses) const {
  uses.push_back(tg::unsafe::reads(flag_));
  return tg::unsafe::external(
      "gate", device_, uses, [flag = tg::unsafe::data(flag_), is_gpu = device_.is_gpu()](void* stream) {
        if (is_gpu) {
          EXPECT_EQ(
              driver_function<int(void*, const u32*, u32, unsigned)>("cuStreamWaitValue32_v2")(stream, flag, 1, 0), 0);
        } else {
          while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) == 0) std::this_thread::sleep_for(100us);
        }
      });
}

void OnEveryDevice::SetUp() {
  // Streams that share a hardware queue would hold one another up.
  static const bool has_many_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0) == 0;
  ASSERT_TRUE(has_many_queues);
  if (GetParam() == "cuda" && tg::Device::cuda_count() == 0) GTEST_SKIP() << "no GPU";
  if (GetParam() == "vulkan" && !why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  if (!is_fake() || is_child()) warm_up(device());
}

bool OnEveryDevice::passed_to_child() {
  if (!is_fake() || is_child()) return false;
  const ScratchFolder scratch;
  run_on_fakes({{"FAKE_CUDA_MEMORY", "268435456"}}, scratch.path());
  return true;
}

}  // namespace tests
