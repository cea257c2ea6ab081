// Work on another library's stream, as the Python module runs it, and inside that library's graphs.
#include <tegula/detail/interop.hpp>

#include "operations/fixture.hpp"

namespace tests {
namespace {

namespace interop = tg::detail::interop;

/// Another library, with its stream.
class StreamOwner {
 public:
  /// With `stream`, or else one of its own.
  explicit StreamOwner(void* stream = nullptr) : stream_(stream) {
    void* context = nullptr;
    driver_function<int(void**, int)>("cuDevicePrimaryCtxRetain")(&context, 0);
    driver_function<int(void*)>("cuCtxPushCurrent_v2")(context);
    if (stream == nullptr) driver_function<int(void**, unsigned)>("cuStreamCreate")(&stream_, 1);
  }

  void call(const std::function<tg::Operation<>()>& make, bool waits = false) const {
    interop::run_on_stream(OnEveryDevice::device(), stream_, waits, [&] { return node_of(make()); });
  }
  void set(WordTensor& x, u32 value) const {
    driver_function<int(u32*, u32, std::size_t, void*)>("cuMemsetD32Async")(tg::unsafe::data(x), value, 4, stream_);
  }
  void wait() const { EXPECT_EQ(driver_function<int(void*)>("cuStreamSynchronize")(stream_), 0); }

  std::shared_ptr<void> capture(const std::function<void()>& work) const {
    void *graph = nullptr, *executable = nullptr;
    EXPECT_EQ(driver_function<int(void*, int)>("cuStreamBeginCapture_v2")(stream_, 0), 0);
    work();
    EXPECT_EQ(driver_function<int(void*, void**)>("cuStreamEndCapture")(stream_, &graph), 0);
    driver_function<int(void**, void*, unsigned long long)>("cuGraphInstantiateWithFlags")(&executable, graph, 0);
    driver_function<int(void*)>("cuGraphDestroy")(graph);
    return {executable, driver_function<int(void*)>("cuGraphExecDestroy")};
  }
  void replay(const std::shared_ptr<void>& graph) const {
    EXPECT_EQ(driver_function<int(void*, void*)>("cuGraphLaunch")(graph.get(), stream_), 0);
  }

 private:
  void* stream_;
};

SUITE_ON_DEVICES(ForeignStream, "fake", "cuda");

DEVICE_TEST(ForeignStream, AllThatACallRunsFollowsTheOwnersWork) {
  WordTensor x = filled(0);
  WordTensor z = filled(0);
  device().synchronize();
  void* const per_thread_default = reinterpret_cast<void*>(2);
  for (const StreamOwner& owner : {StreamOwner(), StreamOwner(per_thread_default)}) {
    owner.set(z, 0);
    owner.set(x, 5);
    owner.call([&] { return blend(z, x, x.to_vector()[0]).finished().then(blend(z, x, 0)); });
    owner.set(x, 100);
    owner.wait();
    EXPECT_EQ(z.to_vector(), Words(4, 35));
  }
}

DEVICE_TEST(ForeignStream, TheOwnersGraphHoldsTemporariesUntilItGoes) {
  WordTensor x = filled(1);
  WordTensor z = filled(0);
  const std::size_t before = device().memory_stats().in_use;
  const StreamOwner owner;
  auto graph = owner.capture([&] {
    owner.call([&] { return tg::ops::clone(x).then([&](WordTensor copy) { return blend(z, copy, 1); }); });
    EXPECT_ERROR(owner.call([&] { return blend(z, x, 0).then(blend(z, z, 0)); }), "overlaps");
    EXPECT_ERROR(owner.call([&] { return blend(z, x, 0); }, true), "must wait");
  });
  EXPECT_GT(device().memory_stats().in_use, before);
  owner.replay(graph);
  owner.replay(graph);
  graph.reset();
  interop::synchronize(device());
  EXPECT_EQ(z.to_vector(), Words(4, 8));
  EXPECT_TRUE(eventually([&] { return device().memory_stats().in_use == before; }));
}

DEVICE_TEST(ForeignStream, EachFailureIsThrownOnceByALaterCall) {
  WordTensor x = filled(9);
  WordTensor z = filled(0);
  const StreamOwner owner;
  const auto fail = [&] { owner.call([&] { return pick(z, x, x); }); };
  const auto graph = owner.capture(fail);
  for (const bool is_replay : {false, true, true}) {
    is_replay ? owner.replay(graph) : fail();
    owner.wait();
    EXPECT_ERROR(fail(), "an earlier one has failed");
    is_replay ? owner.replay(graph) : fail();
    EXPECT_ERROR(interop::synchronize(device()), "index 9 is out of range");
    interop::synchronize(device());
  }
}

}  // namespace
}  // namespace tests
