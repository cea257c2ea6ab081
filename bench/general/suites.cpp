#include "bench/general/suites.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <thread>

#include "bench/general/twins.hpp"
#include "bench/harness/cases.hpp"
#include "support/text.hpp"

namespace bench::general {
namespace {

using tg::detail::text;

/// The wanted cases. All are made before any is timed, so that all can be compiled at once.
struct Lineup {
  Lineup(const Gpu& gpu, Session& session, const std::vector<Case>& cases) {
    for (const Case& which : cases) {
      if (!session.wants(which.name)) continue;
      session.attempt(which.name, [&] {
        entries.push_back({&which, &problems.emplace_back(which, gpu.device(), Size::full)});
      });
    }
  }

  /// A launch that does not compile is left to fail again when it runs.
  void compile() const {
    std::vector<const tg::Launch*> launches;
    for (const Problem& problem : problems) {
      for (const Variant& variant : problem.variants()) launches.push_back(&variant.launch);
    }
    std::atomic<std::size_t> next = 0;
    std::vector<std::jthread> threads;
    for (unsigned core = 0; core < std::max(std::thread::hardware_concurrency(), 1U); ++core) {
      threads.emplace_back([&] {
        for (std::size_t i = next++; i < launches.size(); i = next++) {
          try {
            static_cast<void>(launches[i]->capture());
          } catch (const std::exception&) {
            continue;
          }
        }
      });
    }
  }

  std::list<Problem> problems;
  std::vector<Twins::Entry> entries;
};

struct Timed {
  const Variant* variant;
  std::vector<double> seconds;
};

/// Those variants that run and pass `check`, in their order. They take turns, back and forth.
std::vector<Timed> time_variants(const Gpu& gpu, Session& session, const Twins::Entry& entry, int rounds,
                                 const std::function<void()>& check) {
  std::vector<Timed> timed;
  for (const Variant& variant : entry.problem->variants()) {
    session.attempt(text("{}, {}", entry.which->name, variant.name), [&] {
      entry.problem->reset();
      variant.launch.sync();
      check();
      timed.push_back({&variant, {}});
    });
  }
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < timed.size(); ++i) {
      Timed& each = timed[round % 2 == 0 ? i : timed.size() - 1 - i];
      std::ranges::copy(gpu.time(gpu.work(each.variant->launch), 4), std::back_inserter(each.seconds));
    }
  }
  return timed;
}

/// Each must agree with the first that gives finite results.
std::vector<Timed> time_against_each_other(const Gpu& gpu, Session& session, const Twins::Entry& entry, int rounds) {
  Results first;
  return time_variants(gpu, session, entry, rounds, [&] {
    Results results = entry.problem->results();
    entry.problem->compare(results, first.empty() ? results : first);
    if (first.empty()) first = std::move(results);
  });
}

double typical(const Timed& timed) { return median(timed.seconds); }

std::string times_of(const std::vector<Timed>& timed) {
  return tg::detail::join(
      timed, ", ", [](const Timed& each) { return text("{} {:.1f} us", each.variant->name, 1e6 * typical(each)); });
}

void race_twin(const Gpu& gpu, Session& session, const Twins& twins, const Twins::Entry& entry,
               const std::function<void(Row)>& add) {
  const std::string& name = entry.which->name;
  const Problem& problem = *entry.problem;
  const Twins::Choice theirs = twins.prepare(entry);
  const std::vector<Timed> timed = time_variants(gpu, session, entry, 2, [&] { twins.check(problem); });
  if (timed.empty() || theirs.name.empty()) {
    tg::detail::fail("one side has no time; Tegula: {}; Triton: {} {}", times_of(timed), theirs.times,
                     tg::detail::join(theirs.failures, "; "));
  }
  const Variant& ours = *std::ranges::min_element(timed, {}, typical)->variant;
  const Timings seconds = take_bursts(gpu, gpu.work(ours.launch), twins.process(), few_bursts);
  Row row = row_of(name, "Triton", problem.unit(), seconds, problem.amount(), problem.amount());
  row.notes = {text("Tegula {:.1f} us at {}; of {}", 1e6 * median(seconds.ours), ours.name, times_of(timed)),
               text("Triton {:.1f} us at {}; of {}", 1e6 * median(seconds.theirs), theirs.name, theirs.times)};
  for (const std::string& failure : theirs.failures)
    row.notes.push_back("Left out, since Triton gets it wrong: " + failure);
  add(std::move(row));
}

void run_without_twins(const Gpu& gpu, Session& session) {
  const Lineup lineup(gpu, session, general_cases());
  lineup.compile();
  for (const Twins::Entry& entry : lineup.entries) {
    session.attempt(entry.which->name, [&] {
      session.show(entry.which->name, times_of(time_against_each_other(gpu, session, entry, 2)));
    });
  }
}

void run_with_twins(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  if (std::ranges::none_of(general_cases(), [&](const Case& which) { return session.wants(which.name); })) return;
  const Twins twins("cuda:" + gpu.ordinal());
  const Lineup lineup(gpu, session, general_cases());
  auto ours = std::async(std::launch::async, [&] { lineup.compile(); });
  twins.compile(lineup.entries, gpu.target().sm, gpu.device().multiprocessors());
  ours.get();
  for (const Twins::Entry& entry : lineup.entries)
    session.attempt(entry.which->name, [&] { race_twin(gpu, session, twins, entry, add); });
}

void run_spellings(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  const Lineup lineup(gpu, session, spelling_cases());
  lineup.compile();
  for (const Twins::Entry& entry : lineup.entries) {
    session.attempt(entry.which->name, [&] {
      const std::vector<Timed> timed = time_against_each_other(gpu, session, entry, 8);
      const Problem& problem = *entry.problem;
      if (timed.size() < problem.variants().size())
        tg::detail::fail("some spellings have no time; {}", times_of(timed));
      const auto [fastest, slowest] = std::ranges::minmax_element(timed, {}, typical);
      Row row = row_of(entry.which->name, fastest->variant->name, problem.unit(), {slowest->seconds, fastest->seconds},
                       problem.amount(), problem.amount());
      row.notes = {times_of(timed)};
      add(std::move(row));
    });
  }
}

}  // namespace
}  // namespace bench::general

namespace bench {

void general_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  session.has_peer ? general::run_with_twins(gpu, session, add) : general::run_without_twins(gpu, session);
}

void spellings_suite(const Gpu& gpu, Session& session, const std::function<void(Row)>& add) {
  general::run_spellings(gpu, session, add);
}

std::vector<double> seconds_for_first_calls(const Gpu& gpu) {
  std::vector<double> seconds;
  for (const general::Case& which : general::general_cases()) {
    const general::Problem problem(which, gpu.device(), general::Size::even);
    problem.reset();
    const auto start = std::chrono::steady_clock::now();
    problem.variants()[problem.variants().size() / 2].launch.sync();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

}  // namespace bench
