// A failure reaches whoever looks at what it touched, and nobody else.
#include "operations/fixture.hpp"

namespace tests {
namespace {

constexpr const char* out_of_range = "kernel \"pick\" failed: element index 9 is out of range";

SUITE_ON_EVERY_DEVICE(Failures);

DEVICE_TEST(Failures, ARefusalIsThrownAtOnceAndStartsNothing) {
  WordTensor z = filled(1);
  EXPECT_ERROR(blend(z, z, 0).submit(), "overlaps");
  EXPECT_ERROR(blend(z, filled(0, 5), 0).then(tg::ops::fill(z, 2)).submit(), "load_like needs equal extents");
  EXPECT_EQ(z.to_vector(), Words(4, 1));
}

DEVICE_TEST(Failures, ACachedLaunchStillRefusesOverlap) {
  WordTensor z = filled(1, 12);
  blend(z.slice(0, 0, 8, 2), z.slice(0, 1, 9, 2), 0).sync();
  blend(z.slice(0, 0, 8), filled(0, 8), 0).sync();
  EXPECT_ERROR(blend(z.slice(0, 0, 8), z.slice(0, 4, 12), 0).sync(), "overlaps");
}

DEVICE_TEST(Failures, OneReachesItsFutureAndItsDependantsButNoOthers) {
  WordTensor bad = filled(0);
  WordTensor after = filled(0);
  WordTensor good = filled(0);
  const WordTensor table = filled(5);
  const WordTensor wild = filled(9);
  const WordTensor tame = filled(1);
  const tg::Stream stream(device());
  tg::Future<> failing = pick(bad, wild, table).submit(stream);
  tg::Future<> dependant = blend(after, bad, 0).submit();
  tg::Future<> bystander = pick(good, tame, table).submit(stream);
  EXPECT_NO_THROW(bystander.get());
  EXPECT_ERROR(failing.get(), out_of_range);
  EXPECT_ERROR(dependant.get(), out_of_range);
  EXPECT_ERROR(failing.get(), out_of_range);
  EXPECT_EQ(good.to_vector(), Words(4, 5));
  pick(bad, tame, table).then(tg::ops::copy(after, bad)).sync();
  EXPECT_EQ(after.to_vector(), Words(4, 5));
  EXPECT_NO_THROW(device().synchronize());
}

DEVICE_TEST(Failures, OneWhoseFutureWasDroppedIsThrownByTheFirstRead) {
  WordTensor bad = filled(0);
  WordTensor last = filled(0);
  const WordTensor tame = filled(0);
  pick(bad, filled(9), tame).submit();
  for (int step = 0; step < 1100; ++step) (step % 2 == 0 ? pick(last, tame, bad) : blend(bad, last, 0)).submit();
  EXPECT_ERROR(last.to_vector(), out_of_range);
  EXPECT_NO_THROW(last.to_vector());
}

DEVICE_TEST(Failures, OneThatNobodyReadsIsThrownBySynchronize) {
  const tg::Stream stream(device());
  pick(filled(0).view(), filled(9), filled(0)).submit(stream);
  for (int index = 0; index < 20; ++index)
    EXPECT_EQ(filled(1).to_vector(), Words(4, 1)) << "freed memory kept its taint";
  EXPECT_ERROR(stream.synchronize(), out_of_range);
  pick(filled(0).view(), filled(9), filled(0)).submit();
  EXPECT_ERROR(device().synchronize(), out_of_range);
  EXPECT_NO_THROW(device().synchronize());
}

DEVICE_TEST(Failures, NoneIsLostAmongMany) {
  const tg::Stream stream(device());
  std::vector<tg::Future<>> futures;
  for (int index = 0; index < 40; ++index)
    futures.push_back(pick(filled(0).view(), filled(9), filled(0)).submit(stream));
  futures.back().wait();
  futures.pop_back();
  blend(filled(0).view(), filled(0), 0).sync(stream);
  for (tg::Future<>& future : futures) EXPECT_ERROR(future.get(), out_of_range);
  EXPECT_ERROR(stream.synchronize(), out_of_range);
  EXPECT_NO_THROW(stream.synchronize());
}

DEVICE_TEST(Failures, SubmitNeverThrowsOneHoweverSoonItComes) {
  for (int round = 0; round < 20; ++round) {
    tg::Future<> future = pick(filled(0).view(), filled(9), filled(0)).finished().submit();
    EXPECT_ERROR(future.get(), out_of_range);
  }
}

DEVICE_TEST(Failures, HostWorkNeverSeesTaintedValues) {
  WordTensor bad = filled(0);
  WordTensor host = WordTensor::pinned(device(), {4});
  const auto never = [](auto...) { ADD_FAILURE() << "it ran on values that a failed kernel wrote"; };
  const tg::Launch failing = pick(bad, filled(9), filled(0));
  EXPECT_ERROR(failing.then(tg::ops::copy(host, bad)).then(tg::ops::on_host(host, never)).sync(), out_of_range);
  EXPECT_ERROR(failing.then(tg::ops::to_vector(bad)).map(never).submit().get(), out_of_range);
}

DEVICE_TEST(Failures, AUsersExceptionKeepsItsType) {
  need_foreign_work(device());
  WordTensor host = WordTensor::pinned(device(), {4});
  WordTensor z = filled(0);
  tg::ops::on_host(host, [](auto) { throw std::out_of_range("mine"); }).then(tg::ops::copy(z, host)).submit();
  EXPECT_THROW(z.to_vector(), std::out_of_range);
  const auto throws = tg::unsafe::external("throws", device(), {}, [](void*) { throw std::out_of_range("mine"); });
  EXPECT_THROW(throws.sync(), std::out_of_range);
  EXPECT_EQ(filled(2).to_vector(), Words(4, 2));
}

DEVICE_TEST(Failures, OneInASharedOperationOrACoroutineReachesEachUser) {
  const tg::Operation<> shared = pick(filled(0).view(), filled(9), filled(0)).share();
  EXPECT_ERROR(shared.sync(), out_of_range);
  EXPECT_ERROR([](tg::Operation<> work) -> tg::Future<> { co_await work; }(shared).get(), out_of_range);
}

}  // namespace
}  // namespace tests
