#include "runtime/launch/global_watch.hpp"

#include <cstring>
#include <ctime>

namespace tegula::detail {
namespace {

i64 nanoseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * i64{1'000'000'000} + time.tv_nsec;
}

}  // namespace

GlobalWatch::GlobalWatch(const trace::Transcript& transcript)
    : watched_(transcript.watched),
      early_launches_(std::max<i64>(4096 / std::max<i64>(std::ssize(transcript.events), 1), 3)) {
  std::ranges::sort(watched_, {}, &trace::WatchedNumber::address);
  const auto are_same = [](const auto& a, const auto& b) { return a.address == b.address; };
  watched_.erase(std::unique(watched_.begin(), watched_.end(), are_same), watched_.end());
}

[[gnu::hot]] bool GlobalWatch::is_retrace_due() const {
  for (const auto& [address, size, bytes] : watched_) {
    if (std::memcmp(address, &bytes, size) != 0) return true;
  }
  // The coarse clock takes a few nanoseconds to read.
  return nanoseconds_on(CLOCK_MONOTONIC_COARSE) >= due_.load(std::memory_order_relaxed);
}

void GlobalWatch::run(const std::function<void()>& retrace) {
  constexpr i64 time_per_retrace = 400;
  static std::atomic<i64> booked_until{0};
  if (early_launches_ > 0) {
    retrace();
    --early_launches_;
    return;
  }
  const i64 start = nanoseconds_on(CLOCK_MONOTONIC), start_running = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
  retrace();
  const i64 running = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) - start_running;
  const i64 elapsed = nanoseconds_on(CLOCK_MONOTONIC) - start;
  // Time in which the thread did not run is no cost of tracing, but some containers count a thread's time in ticks.
  const i64 pause = (running > 0 ? std::min(running, elapsed) : elapsed) * time_per_retrace;
  const i64 now = nanoseconds_on(CLOCK_MONOTONIC_COARSE);
  if (now < due_) return;  // a watched number has changed, and made no difference
  due_ = booked_until = std::max(booked_until.load(), now) + pause;
}

}  // namespace tegula::detail
