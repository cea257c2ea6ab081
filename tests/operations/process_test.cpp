// What becomes of work when the process forks or exits.
#include <malloc.h>

#include "operations/fixture.hpp"

namespace tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// Fails the test if `body` fails or hangs in the child of a fork.
void in_a_forked_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class Forks : public OnEveryDevice {
  void SetUp() override {
    if (mallinfo2().arena == 0) GTEST_SKIP() << "a sanitizer has the heap, and its own locks do not survive a fork";
    OnEveryDevice::SetUp();
  }
};
class HostForks : public Forks {};
class GpuForks : public Forks {};
INSTANTIATE_TEST_SUITE_P(On, HostForks, testing::Values("check", "cpu"), [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(On, GpuForks, testing::Values("fake", "cuda"), [](const auto& test) { return test.param; });

DEVICE_TEST(HostForks, AChildAndItsChildRunEveryKindOfWork) {
  WordTensor z = filled(0, 64);
  const WordTensor x = filled(0, 64);
  const tg::Graph<> graph = blend(z, x, 1).capture();
  const auto run_all = [&] {
    tg::ops::fill(z, 0).submit();
    blend(z, x, 1).submit().get();
    graph.replay().finished().then(blend(z, x, 1)).submit().get();
    [](tg::Launch launch) -> tg::Future<> { co_await launch; }(blend(z, x, 1)).get();
    device().synchronize();
    EXPECT_EQ(z.to_vector(), Words(64, 40));
  };
  run_all();
  in_a_forked_child([&] {
    run_all();
    in_a_forked_child(run_all);
  });
  run_all();
}

DEVICE_TEST(HostForks, WorkInFlightFailsInTheChildAlone) {
  WordTensor z = filled(1);
  WordTensor other = filled(2);
  const WordTensor x = filled(0);
  const Gate gate(device());
  gate.before({tg::unsafe::writes(z)}).submit();
  tg::Future<> queued = blend(z, x, 0).submit();
  const tg::Operation<> shared = blend(z, x, 0).finished().share();
  tg::Future<> parked = shared.submit();
  constexpr const char* abandoned = "unfinished when fork made this process";
  in_a_forked_child([&] {
    blend(other, x, 1).submit().get();
    EXPECT_EQ(other.to_vector(), Words(4, 7));
    device().synchronize();
    EXPECT_ERROR(z.to_vector(), abandoned);
    EXPECT_ERROR(queued.get(), abandoned);
    EXPECT_ERROR(parked.is_ready(), abandoned);
    EXPECT_ERROR(parked.get(), abandoned);
    EXPECT_ERROR(shared.sync(), abandoned);
    EXPECT_ERROR([](tg::Future<>& future) -> tg::Future<> { co_await future; }(parked).get(), abandoned);
  });
  gate.open();
  parked.get();
  EXPECT_EQ(z.to_vector(), Words(4, 9));
}

DEVICE_TEST(HostForks, AnotherThreadMayBeSubmitting) {
  const auto work = [](int count) {
    WordTensor z = filled(0);
    for (int step = 0; step < count; ++step) tg::ops::fill(z, step).then(tg::ops::clone(z)).submit();
    EXPECT_EQ(z.to_vector(), Words(4, count - 1));
  };
  work(2);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) work(20);
  });
  for (int round = 0; round < 10; ++round) in_a_forked_child([&] { work(3); });
}

DEVICE_TEST(GpuForks, EveryUseInAChildNamesForkAndTheCpuStillWorks) {
  WordTensor z = filled(1);
  const WordTensor x = filled(0);
  WordTensor pinned = WordTensor::pinned(device(), {4});
  const tg::Graph<> graph = blend(z, x, 0).capture();
  tg::Future<> unread = pick(filled(0).view(), x, x).submit();
  in_a_forked_child([&] {
    EXPECT_ERROR(unread.get(), "fork");
    EXPECT_ERROR(blend(z, x, 0).submit(), "made by fork");
    EXPECT_ERROR(pick(z, x, x).sync(), "made by fork");
    EXPECT_ERROR(graph.replay().sync(), "made by fork");
    EXPECT_ERROR(z.to_vector(), "made by fork");
    EXPECT_ERROR(filled(0), "made by fork");
    EXPECT_ERROR(WordTensor::pinned(device(), {4}), "made by fork");
    EXPECT_ERROR(pinned.to_vector(), "pinned tensor from before fork");
    z = WordTensor::zeros(tg::Device::cpu(), {4});
    tg::ops::fill(z, 5).submit().get();
    EXPECT_EQ(z.to_vector(), Words(4, 5));
  });
  unread.get();
  graph.replay().sync();
  EXPECT_EQ(z.to_vector(), Words(4, 3));
}

SUITE_ON_EVERY_DEVICE(Exits);

TEST_P(Exits, EachFailureThatNobodySawIsPrinted) {
  if (is_child()) {
    const auto fail_at = [](u32 index) { return pick(filled(0).view(), filled(index), filled(0)); };
    EXPECT_ERROR(fail_at(5).sync(), "index 5");
    fail_at(6).submit();
    fail_at(7).capture().replay().submit();
    // This one has not even been launched when main returns.
    WordTensor host = WordTensor::pinned(device(), {4});
    tg::ops::on_host(host, [](auto) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); })
        .finished()
        .then(fail_at(8))
        .submit();
    return;
  }
  const ScratchFolder scratch;
  const auto on_real_device = [] {
    const char* cache = std::getenv("TEGULA_CACHE_DIR");
    const Child child(Variables{{"TEGULA_CACHE_DIR", cache != nullptr ? cache : ""}});
    child.expect_pass();
    return child.output();
  };
  const std::string output = is_fake() ? run_on_fakes({}, scratch.path()) : on_real_device();
  for (const std::string index : {"6", "7", "8"}) {
    EXPECT_THAT(output, testing::ContainsRegex("tegula: work failed, and nothing read its result: fixture.cpp:[0-9]+: "
                                               "kernel \"pick\" failed: element index " +
                                               index));
  }
  EXPECT_THAT(output, AllOf(Not(HasSubstr("index 5")), Not(HasSubstr("unfinished"))));
}

}  // namespace
}  // namespace tests
