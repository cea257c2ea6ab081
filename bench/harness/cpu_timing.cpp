#include "bench/harness/cpu_timing.hpp"

#include <iostream>
#include <map>
#include <thread>

namespace bench {
namespace {

/// Gives each thread an equal share of `bytes`.
Burst on_each_thread(i64 bytes, const std::function<void(i64 offset, i64 count)>& work) {
  return burst_of([=] {
    const int threads = host().thread_pool().threads();
    const i64 share = bytes / threads / 4096 * 4096;
    tg::detail::cpu::ThreadPool::Pace pace;
    host().thread_pool().run(threads, pace, [&](i64 begin, i64 end) { work(begin * share, (end - begin) * share); });
  });
}

#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
void read_regions(const std::byte* first, i64 bytes, int regions) {
  using Words = std::uint64_t __attribute__((vector_size(32)));
  const i64 length = bytes / regions / i64{sizeof(Words)};
  Words even{}, odd{};
  for (i64 index = 0; index < length; index += 4) {
    for (int region = 0; region < regions; ++region) {
      const Words* words = reinterpret_cast<const Words*>(first) + region * length + index;
      even ^= words[0] ^ words[2];
      odd ^= words[1] ^ words[3];
    }
  }
  even ^= odd;
  asm volatile("" : : "m"(even));
}

Burst fastest_read(const std::byte* data, i64 bytes) {
  std::map<double, Burst> by_seconds;
  for (const int regions : {1, 2, 4, 8}) {
    const Burst read =
        on_each_thread(bytes, [=](i64 offset, i64 count) { read_regions(data + offset, count, regions); });
    by_seconds.emplace(median(read(3)), read);
  }
  return by_seconds.begin()->second;
}

}  // namespace

Burst burst_of(Work work) {
  return [work = std::move(work)](int runs) {
    work();
    std::vector<double> seconds;
    for (int run = 0; run < runs; ++run) {
      const auto start = std::chrono::steady_clock::now();
      work();
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  };
}

HostPeer threaded_copy(std::byte* to, const std::byte* from, i64 bytes) {
  const auto copy = [=](i64 offset, i64 count) { std::memcpy(to + offset, from + offset, count); };
  return {"threaded copy", 2e-9 * static_cast<double>(bytes), [=] { return on_each_thread(bytes, copy); }};
}

HostPeer threaded_read(const std::byte* data, i64 bytes) {
  return {"threaded read", 1e-9 * static_cast<double>(bytes), [=] { return fastest_read(data, bytes); }};
}

Row time_beside(const std::string& name, const std::string& unit, double amount, const Work& work,
                const HostPeer& peer) {
  constexpr int bursts = 12;
  constexpr int runs = 4;
  const Burst ours = burst_of(work);
  Burst theirs;
  try {
    theirs = peer.prepare();
  } catch (const tg::Error& error) {
    std::cerr << "tegula-bench: " << name << " has no peer: " << error.what() << '\n';
    return {"", name, "no " + peer.name, unit, amount / median(ours(runs)), NAN, {NAN, NAN}};
  }
  Timings timings;
  for (int burst = 0; burst < bursts; ++burst) {
    const bool is_ours = (burst + 1) / 2 % 2 == 0;
    if (peer.spins_after_work) std::this_thread::sleep_for(std::chrono::milliseconds(250));
    for (const double seconds : (is_ours ? ours : theirs)(runs))
      (is_ours ? timings.ours : timings.theirs).push_back(seconds);
  }
  return row_of(name, peer.name, unit, timings, amount, peer.amount);
}

}  // namespace bench
