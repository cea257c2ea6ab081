// What the tests of operations share: two kernels that the fake driver knows too, and a gate that holds work back.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <thread>

#include "fakes/surroundings.hpp"

namespace tests {

using u32 = std::uint32_t;
using Words = std::vector<u32>;
using WordTensor = tg::Tensor<u32>;
using WordView = tg::TensorView<u32>;

/// z = 3z + x + number, so that the order of any two launches shows in the result.
tg::Launch blend(WordView z, const tg::TensorView<const u32>& x, u32 number);
tg::Launch blend(WordView z, const tg::TensorView<const u32>& x, const tg::Variable<u32>& number);
/// z = table[x], which fails if x is out of range.
tg::Launch pick(WordView z, const tg::TensorView<const u32>& x, const tg::TensorView<const u32>& table);

/// A function of the driver, real or fake.
template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

inline long fake_count(const char* what) { return driver_function<long(const char*)>("fakeCudaCount")(what); }

inline int thread_count() { return static_cast<int>(names_in("/proc/self/task").size()); }

/// Whether it comes true within ten seconds.
bool eventually(const std::function<bool()>& condition);

/// Ends the test as skipped if the device cannot run foreign work.
void need_foreign_work(tg::Device device);

/// Holds back the work that uses some tensors. If it stays shut for long, it fails the test and opens.
class Gate {
 public:
  explicit Gate(tg::Device device);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  tg::Operation<> before(std::vector<tg::unsafe::Use> uses) const;
  void open() const;

 private:
  bool is_open() const;

  tg::Device device_;
  WordTensor flag_;
  std::thread watchdog_;
};

/// Each test runs on `check`, on the GPU, and in a child process on the fake driver.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 public:
  static tg::Device device() {
    return GetParam() == "vulkan" ? tg::Device::vulkan(vulkan_ordinal())
                                  : tg::Device::named(is_fake() ? "cuda" : GetParam());
  }
  static bool is_fake() { return GetParam() == "fake"; }
  static WordTensor words(const Words& elements) { return WordTensor::from(device(), elements, {elements.size()}); }
  static WordTensor filled(u32 value, std::size_t count = 4) { return words(Words(count, value)); }

 protected:
  void SetUp() override;
  /// True in the parent of a test on the fake driver, which has run in the child.
  static bool passed_to_child();
};

#define SUITE_ON_DEVICES(Suite, ...)            \
  class Suite : public tests::OnEveryDevice {}; \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(__VA_ARGS__), [](const auto& instance) { return instance.param; })
#define SUITE_ON_EVERY_DEVICE(Suite) SUITE_ON_DEVICES(Suite, "check", "cpu", "fake", "cuda", "vulkan")

/// As TEST_P, for a body that must run in the child when the driver is fake.
#define DEVICE_TEST(Suite, Name)                 \
  struct Suite##Name : Suite {                   \
    static void body();                          \
  };                                             \
  TEST_P(Suite, Name) {                          \
    if (!passed_to_child()) Suite##Name::body(); \
  }                                              \
  void Suite##Name::body()

}  // namespace tests
