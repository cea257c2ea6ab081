// Capture, replay, updates and Graphviz.
#include "operations/fixture.hpp"

namespace tests {
namespace {

using testing::HasSubstr;

SUITE_ON_EVERY_DEVICE(Graphs);

DEVICE_TEST(Graphs, CaptureRunsNothingAndEachReplayReadsTheInputsAfresh) {
  WordTensor z = filled(0);
  WordTensor x = filled(1);
  const tg::Graph<> graph = blend(z, x, 0).capture();
  EXPECT_EQ(z.to_vector(), Words(4, 0));
  graph.replay().submit();
  tg::ops::fill(x, 10).submit(tg::Stream(device()));
  graph.replay().submit(tg::Stream(device()));
  EXPECT_EQ(z.to_vector(), Words(4, 13));
}

DEVICE_TEST(Graphs, EdgesComeFromReadsAndWrites) {
  std::array t{filled(1), filled(2), filled(3), filled(4)};
  const tg::Graph<> graph = tg::sequence({tg::ops::fill(t[0], 1), blend(t[1], t[0], 0), blend(t[2], t[0], 0),
                                          blend(t[3], t[1], 0), blend(t[0], t[3], 0)})
                                .capture();
  EXPECT_EQ(graph.size(), 5);
  EXPECT_EQ(graph.to_dot(), R"(digraph tegula {
  0 [label="fill"];
  1 [label="blend", shape=box];
  0 -> 1;
  2 [label="blend", shape=box];
  0 -> 2;
  3 [label="blend", shape=box];
  1 -> 3;
  4 [label="blend", shape=box];
  2 -> 4;
  3 -> 4;
}
)");
  graph.replay().sync();
  EXPECT_EQ(t[2].to_vector(), Words(4, 10));
  EXPECT_EQ(t[0].to_vector(), Words(4, 22));
}

DEVICE_TEST(Graphs, AGraphKeepsItsInputsAndTemporaries) {
  const tg::Graph<WordTensor> graph = tg::ops::zeros<u32>(device(), {4})
                                          .then([x = WordView(filled(2).view())](WordTensor y) {
                                            WordTensor temporary = words({1, 2, 3, 4});
                                            const tg::Operation<> work =
                                                blend(temporary, x, 0).then(blend(y, temporary, 0));
                                            return work.returning(std::move(y));
                                          })
                                          .capture();
  for (int round = 0; round < 2; ++round) {
    std::vector<WordTensor> intruders;
    for (int index = 0; index < 20; ++index) intruders.push_back(filled(99));
    graph.replay().sync();
    EXPECT_EQ(graph.result().to_vector(), (Words{5, 8, 11, 14}));
    for (const WordTensor& intruder : intruders) EXPECT_EQ(intruder.to_vector(), Words(4, 99));
  }
}

DEVICE_TEST(Graphs, AReplayInFlightKeepsItsValuesAndOutlivesItsGraph) {
  WordTensor z = filled(0);
  const tg::Variable<u32> number(1);
  const Gate gate(device());
  {
    const tg::Graph<> graph = blend(z, filled(0), number).capture();
    gate.before({tg::unsafe::writes(z)}).submit();
    for (const u32 value : {1, 1, 20}) {
      number.set(value);
      graph.replay().submit();
    }
    number.set(300);
  }
  gate.open();
  EXPECT_EQ(z.to_vector(), Words(4, 32));
}

DEVICE_TEST(Graphs, ThreadsCaptureAtOnce) {
  std::vector<std::jthread> threads;
  for (u32 thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      for (int round = 0; round < 10; ++round) {
        WordTensor z = filled(0);
        tg::ops::fill(z, thread).then(blend(z, filled(1), 0)).capture().replay().sync();
        EXPECT_EQ(z.to_vector(), Words(4, 3 * thread + 1));
      }
    });
  }
}

DEVICE_TEST(Graphs, AFailedCaptureLeavesEverythingUsable) {
  need_foreign_work(device());
  WordTensor z = filled(1);
  const tg::Stream stream(device());
  const tg::Operation<> first = blend(z, filled(0), 0).on(stream);
  EXPECT_THROW((void)first.map([] { throw std::out_of_range("mine"); }).capture(), std::out_of_range);
  EXPECT_ERROR(first.map([&] { z.to_vector(); }).capture(),
               "cannot run an operation, or read a tensor, during a capture");
  EXPECT_ERROR(first.then(tg::ops::to_vector(z)).capture(), "cannot capture an operation that waits for values");
  EXPECT_ERROR(first.then(blend(z, z, 0)).capture(), "overlaps");
  if (device().is_gpu()) {
    WordTensor host = WordTensor::zeros(tg::Device::check(), {4});
    EXPECT_ERROR(first.then(tg::ops::copy(host, z)).capture(), "A graph has one device");
    const auto throws = tg::unsafe::external("throws", device(), {}, [](void*) { throw tg::Error("mine"); });
    EXPECT_ERROR(first.then(throws).capture(), "mine");
  }
  first.sync();
  EXPECT_EQ(z.to_vector(), Words(4, 3));
}

// cuBLAS may allocate so.
DEVICE_TEST(Graphs, ForeignWorkMayAllocateOnItsStream) {
  need_foreign_work(device());
  if (!device().is_gpu()) GTEST_SKIP() << "only a GPU has streams to allocate on";
  WordTensor x = filled(0);
  WordTensor y = filled(0);
  WordTensor z = filled(0);
  const auto copy_by_a_temporary = [from = tg::unsafe::data(x), to = tg::unsafe::data(y)](void* stream) {
    const auto copy = driver_function<int(void*, const void*, std::size_t, void*)>("cuMemcpyAsync");
    void* temporary = nullptr;
    ASSERT_EQ(driver_function<int(void**, std::size_t, void*)>("cuMemAllocAsync")(&temporary, 16, stream), 0);
    EXPECT_EQ(copy(temporary, from, 16, stream), 0);
    EXPECT_EQ(copy(to, temporary, 16, stream), 0);
    EXPECT_EQ(driver_function<int(void*, void*)>("cuMemFreeAsync")(temporary, stream), 0);
  };
  const tg::Variable<u32> number(1);
  const tg::Graph<> graph =
      tg::unsafe::external("nothing", device(), {tg::unsafe::writes(x)}, [](void*) {})
          .then(blend(x, z, number))
          .then(tg::unsafe::external("nothing", device(), {tg::unsafe::writes(x)}, [](void*) {}))
          .then(tg::unsafe::external("allocates", device(), {tg::unsafe::reads(x), tg::unsafe::writes(y)},
                                     copy_by_a_temporary))
          .then(blend(z, y, 0))
          .capture();
  graph.replay().submit();
  number.set(10);
  graph.replay().submit();
  EXPECT_EQ(z.to_vector(), Words(4, 3 + (3 + 1 + 10)));
}

DEVICE_TEST(Graphs, ForeignWorkThatInvalidatesItsCaptureIsAnError) {
  need_foreign_work(device());
  if (!device().is_gpu()) GTEST_SKIP() << "only a GPU has rules for a capture";
  WordTensor z = filled(0);
  const auto waits = tg::unsafe::external("waits", device(), {tg::unsafe::writes(z)}, [](void* stream) {
    EXPECT_NE(driver_function<int(void*)>("cuStreamSynchronize")(stream), 0);
  });
  EXPECT_ERROR(blend(z, filled(0), 1).then(waits).capture(), "cannot capture \"waits\"");
  blend(z, filled(0), 2).capture().replay().sync();
  EXPECT_EQ(z.to_vector(), Words(4, 2));
}

DEVICE_TEST(Graphs, ReplaysNestAndSharedWorkIsRecordedOnce) {
  WordTensor z = filled(0);
  WordTensor host = WordTensor::pinned(device(), {4});
  const tg::Operation<> shared = blend(z, filled(0), 1).share();
  const tg::Graph<> inner = tg::when_all(shared, shared).capture();
  const tg::Graph<> outer = inner.replay().then(inner.replay()).then(tg::ops::copy(host, z)).capture();
  EXPECT_EQ(outer.size(), 3);
  outer.replay().submit();
  EXPECT_EQ(host.to_vector(), Words(4, 4));
  EXPECT_NO_THROW(tg::Operation<>().capture().replay().sync());
}

DEVICE_TEST(Graphs, AFailureNamesItsKernelAndTaintsOnlyItsReplay) {
  WordTensor z = filled(0);
  WordTensor at = filled(9);
  const WordTensor table = words({5, 6, 7, 8});
  const tg::Graph<> graph = blend(filled(0).view(), table, 0).then(pick(z, at, table)).capture();
  EXPECT_ERROR(graph.replay().sync(), "kernel \"pick\" failed: element index 9");
  tg::ops::fill(at, 2).then(graph.replay()).sync();
  EXPECT_EQ(z.to_vector(), Words(4, 7));
}

SUITE_ON_DEVICES(GraphUpdates, "check", "cpu", "cuda", "vulkan");

TEST_P(GraphUpdates, ChecksAreRerunAndKernelsRespecialised) {
  // No other test runs it, so its first launch is in a capture.
  const tg::Kernel row{"row", [](tg::Out<u32, 1> z, tg::In<u32, 1> x, tg::Scalar<std::int8_t> at,
                                 tg::Const<int> times) { z.store(x.tiled({2}).load(at) * static_cast<u32>(times)); }};
  WordTensor z = filled(0, 2);
  WordTensor x = words({1, 2, 3, 4});
  const tg::Variable<int> at(0);
  const tg::Variable<int> times(1);
  const tg::Graph<> graph = blend(x, filled(0), 0).then(row(z.partition({2}), x, at, times)).capture();
  const auto replay = [&](int new_at, int new_times) {
    at.set(new_at);
    times.set(new_times);
    tg::ops::copy(x, words({1, 2, 3, 4})).then(graph.replay()).sync();
    return z.to_vector();
  };
  EXPECT_EQ(replay(0, 1), (Words{3, 6}));
  EXPECT_EQ(replay(1, 10), (Words{90, 120}));
  EXPECT_ERROR(replay(2, 10), "tile index 2 is out of range");
  EXPECT_ERROR(replay(200, 1), "200 does not fit");
  EXPECT_EQ(replay(1, 1), (Words{9, 12}));
}

TEST(AnyGraph, NamesStayTextAndSizeIsLimited) {
  const auto step = tg::unsafe::external("a\"]; \\N &lt;\n", tg::Device::check(), {}, [](void*) {});
  EXPECT_THAT(step.capture().to_dot(), HasSubstr(R"(0 [label="a\"]; \\N &amp;lt; "];)"));
  EXPECT_ERROR(tg::when_all(std::vector(32769, step)).capture(), "cannot capture more than 32768 steps");
}

}  // namespace
}  // namespace tests
