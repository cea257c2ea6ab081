// The timer and the tuner.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "fakes/surroundings.hpp"
#include "harness/array.hpp"

namespace tests {
namespace {

using namespace std::chrono_literals;
using Outcome = tg::Trial::Outcome;
using testing::ElementsAre;
using testing::HasSubstr;

const tg::Kernel twice{"twice", [](tg::Out<float, 1> x) { x.store(x.load() * 2); }};

const tg::Kernel add_up{"add_up", [](tg::Atomic<int, 1> total, tg::In<int, 1> x, tg::Const<std::int64_t> tile) {
                          total.add(0, tg::sum(x.tiled({tile}).load(tg::program_id(0))), true);
                        }};

/// Its time grows with `rounds`, on every device.
const tg::Kernel spin{"spin", [](tg::Out<std::uint32_t, 1> x, tg::Scalar<std::int64_t> rounds) {
                        auto value = x.load();
                        for (auto i : tg::range(rounds)) value = value * value + tg::cast<std::uint32_t>(i);
                        x.store(value);
                      }};

std::vector<Outcome> outcomes_of(const tg::TuningReport& report) {
  std::vector<Outcome> outcomes;
  for (const tg::Trial& trial : report.trials) outcomes.push_back(trial.outcome);
  return outcomes;
}

class Tuning : public OnEveryBackend {
 protected:
  std::string file() const { return folder_.path() / "winners.txt"; }
  tg::TuningOptions options() const { return {.file = file()}; }
  std::string contents() const {
    std::ifstream stream(file());
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  /// Rounds of `spin` that take well over the timer's noise.
  static i64 long_spin() {
    return is_vulkan() ? 60000 : device().is_gpu() ? 100000 : GetParam() == "cpu" ? 1000000 : 2000;
  }

  /// How many times a fresh tuner, as in another process, calls `make` to choose for `count` elements.
  int makes_to_choose(i64 count, const std::vector<i64>& tiles = {8, 16, 32}) const {
    auto x = tg::Tensor<float>::zeros(device(), {count});
    int makes = 0;
    tg::Tuner("twice", {{"tile", tiles}}, options()).choose({x}, [&](const tg::Candidate& candidate) {
      ++makes;
      return twice(x.partition({candidate["tile"]}));
    });
    return makes;
  }

 private:
  ScratchFolder folder_;
};
INSTANTIATE_TEST_SUITE_P(On, Tuning, testing::Values("check", "cpu", "cuda", "vulkan"),
                         [](const auto& instance) { return instance.param; });

TEST_P(Tuning, TheTimerRunsTheWorkAsOftenAsAskedAndTellsSlowFromFast) {
  auto x = tg::ops::ones<float>(device(), {1}).sync();
  EXPECT_EQ(tg::measure(twice(x.partition({1})), {.turns = 3, .warm_up = 2}).seconds.size(), 3U);
  EXPECT_THAT(x.to_vector(), ElementsAre(32));

  auto state = tg::Tensor<std::uint32_t>::zeros(device(), {1});
  for (const bool evicts : {true, false}) {
    const auto timings = tg::measure_together({spin(state.partition({1}), 1), spin(state.partition({1}), long_spin())},
                                              {.turns = 7, .evict_cache = evicts});
    EXPECT_GT(timings[0].median(), 0);
    EXPECT_GT(timings[1].median(), 3 * timings[0].median());
  }
  EXPECT_EQ((tg::Timing{{4, 1, 3, 2}}.median()), 2.5);
  EXPECT_ERROR(tg::measure(twice(x.partition({1})), {.turns = 0}), "turns must be from 1");
  EXPECT_ERROR(tg::measure(tg::Operation<>()), "no step");
}

TEST_P(Tuning, AColdSearchLeavesTheUsersDataAlone) {
  const Array<float> x(device(), {120}, Numbers(120, 1), Arrangement::unaligned);
  const tg::Tuner tuner("twice", {{"tile", {16, 64, 128}}}, options());
  tuner({x.view()}, [&](const tg::Candidate& candidate) { return twice(x.partition({candidate["tile"]})); }).sync();
  EXPECT_EQ(x.values(), Numbers(120, 2));

  const auto ones = tg::ops::ones<int>(device(), {120}).sync();
  auto total = tg::Tensor<int>::zeros(device(), {1});
  const auto sum = [&](const tg::Candidate& candidate) {
    return add_up(total, ones, candidate["tile"]).grid({(119 + candidate["tile"]) / candidate["tile"]});
  };
  tuner({ones}, sum).sync();
  EXPECT_THAT(total.to_vector(), ElementsAre(120));
}

TEST_P(Tuning, EveryRunOfATrialStartsFromTheUsersValuesAndSeesItsOwnSteps) {
  static const tg::Kernel expect{"expect", [](tg::Out<float, 1> x, tg::In<float, 1> y, tg::Scalar<float> value) {
                                   tg::assert_that(x.load() + y.load_like(x) == value, "wrong value");
                                 }};
  auto all = tg::ops::ones<float>(device(), {1000}).sync();
  auto a = all.slice(0, 301, 305), b = all.slice(0, 700, 704), c = all.slice(0, 900, 904);
  const tg::TuningReport report =
      tg::Tuner("steps", {{"tile", {4, 2}}}, options()).search({a}, [&](const tg::Candidate& candidate) {
        const tg::Shape tile{candidate["tile"]};
        return twice(a.partition(tile))
            .then(tg::ops::fill(b, 5))
            .then(tg::ops::copy(c, b))
            .then(expect(c.partition(tile), a, 7));
      });
  EXPECT_THAT(outcomes_of(report), testing::Each(testing::Ne(Outcome::failed))) << to_string(report);
  EXPECT_THAT(all.to_vector(), testing::Each(1));
}

TEST_P(Tuning, ForeignWorkIsNotTried) {
  auto x = tg::Tensor<float>::zeros(device(), {4});
  bool has_run = false;
  const auto make = [&](const tg::Candidate&) {
    return tg::unsafe::external("theirs", device(), {tg::unsafe::writes(x)}, [&](void*) { has_run = true; });
  };
  EXPECT_ERROR(tg::Tuner("foreign", {{"way", {0}}}, options()).search({x}, make),
               "\"theirs\" cannot be moved to a copy");
  EXPECT_FALSE(has_run);
}

TEST_P(Tuning, TheFastestWinsAndCloseOnesMeetInARunOff) {
  auto state = tg::Tensor<std::uint32_t>::zeros(device(), {1});
  std::vector<std::string> lines;
  tg::TuningOptions listening = options();
  listening.progress = [&](const std::string& line) { lines.push_back(line); };
  const tg::Tuner tuner("spin", {{"length", {20, 1}}, {"twin", {0, 1, 2, 3, 4, 5}}}, listening);
  const tg::TuningReport report = tuner.search({state}, [&](const tg::Candidate& candidate) {
    return spin(state.partition({1}), candidate["length"] * long_spin() / 4);
  });
  EXPECT_EQ(report.winner["length"], 1);
  const std::vector<Outcome> outcomes = outcomes_of(report);
  EXPECT_THAT(std::vector(outcomes.begin(), outcomes.begin() + 6), testing::Each(Outcome::timed));
  EXPECT_THAT(std::count(outcomes.begin(), outcomes.end(), Outcome::finalist), testing::AnyOf(2, 3, 4))
      << to_string(report);
  ASSERT_EQ(lines.size(), 14U);
  EXPECT_THAT(lines[3], HasSubstr("tuning spin for u32[1']: 3 of 12 tried, 0 failed, best "));
  EXPECT_THAT(lines.back(), HasSubstr("tuned spin for u32[1']: length=1 twin="));
}

TEST_P(Tuning, FailedCandidatesAreSkippedWithTheirReasons) {
  const auto x = tg::ops::ones<int>(device(), {64}).sync();
  auto total = tg::Tensor<int>::zeros(device(), {1});
  const auto make = [&](const tg::Candidate& candidate) {
    if (candidate["tile"] == 3) throw tg::Error("three is unlucky");
    return add_up(total, x, candidate["tile"]).grid({2});
  };
  const tg::Tuner tuner("add_up", {{"tile", {3, 1 << 21, 64, 32, 1}}}, options());
  const tg::TuningReport report =
      tuner.search({x}, make, [](const tg::Candidate& candidate) { return candidate["tile"] > 1; });
  EXPECT_THAT(outcomes_of(report),
              ElementsAre(Outcome::failed, Outcome::failed, Outcome::failed, Outcome::timed, Outcome::pruned));
  EXPECT_THAT(report.trials[1].reason, HasSubstr("2097152"));
  EXPECT_THAT(report.trials[2].reason, HasSubstr("out of range"));
  EXPECT_THAT(to_string(report), testing::StartsWith("winner: tile=32\ntile=3: failed: three is unlucky\n"));
  EXPECT_NO_THROW(device().synchronize());
  EXPECT_THAT(total.to_vector(), ElementsAre(0));

  EXPECT_ERROR(
      tuner.search({x}, make,
                   [](const tg::Candidate& candidate) { return candidate["tile"] % 32 != 0 && candidate["tile"] > 1; }),
      "cannot tune add_up for i32[64']: all 1 candidates failed; tile=3 with: three is unlucky");
  EXPECT_ERROR(tuner.search({x}, make, [](const tg::Candidate&) { return false; }), "the rule prunes all 5 candidates");
  EXPECT_THROW(
      tuner.search({x}, [](const tg::Candidate&) -> tg::Operation<> { throw std::logic_error("the user's own"); }),
      std::logic_error);
}

TEST_P(Tuning, WithNoBudgetTheFirstThatWorksWins) {
  auto x = tg::Tensor<float>::zeros(device(), {8});
  const tg::Tuner tuner("twice", {{"tile", {4, 8, 2}}}, {.budget = 0s, .file = file()});
  const auto report =
      tuner.search({x}, [&](const tg::Candidate& candidate) { return twice(x.partition({candidate["tile"]})); });
  EXPECT_THAT(outcomes_of(report), ElementsAre(Outcome::timed, Outcome::untried, Outcome::untried));
}

/// Where a GPU would compile a kernel, `check` traces it again, and there two threads can wait for each other.
TEST(TuningOnCheck, ABatchIsCompiledInParallel) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "one core";
  static const std::thread::id caller = std::this_thread::get_id();
  static std::atomic<int> arrived = 0, met = 0;
  static const tg::Kernel meet{"meet", [](tg::Out<float, 1> x) {
                                 x.store(1);
                                 if (std::this_thread::get_id() == caller || ++arrived > 2) return;
                                 const auto deadline = std::chrono::steady_clock::now() + 5s;
                                 while (arrived < 2 && std::chrono::steady_clock::now() < deadline)
                                   std::this_thread::yield();
                                 met += arrived >= 2 ? 1 : 0;
                               }};
  const ScratchFolder folder;
  auto x = tg::Tensor<float>::zeros(tg::Device::check(), {8});
  tg::Tuner("meet", {{"tile", {4, 8}}}, {.file = folder.path() / "winners.txt"})
      .search({x}, [&](const tg::Candidate& candidate) { return meet(x.partition({candidate["tile"]})); });
  EXPECT_EQ(met, 2);
}

TEST_P(Tuning, WinnersAreStoredByBucketAndSpace) {
  EXPECT_GE(makes_to_choose(100), 3);
  EXPECT_THAT(contents(), testing::StartsWith("tegula-tuning 1\ntwice\t" + device().description() + "\tf32[128']\t"));
  EXPECT_EQ(makes_to_choose(128), 1);
  EXPECT_GE(makes_to_choose(129), 3);
  EXPECT_EQ(makes_to_choose(65), 1);
  EXPECT_GE(makes_to_choose(100, {8, 16}), 2);
  EXPECT_THAT(contents(), testing::Contains('\n').Times(3));
}

TEST_P(Tuning, AnEditedFileIsReadAndAForeignOneIsLeftAlone) {
  makes_to_choose(100);
  const std::string line = contents().substr(contents().find('\n') + 1, contents().rfind('\t') - contents().find('\n'));
  const auto write = [&](const std::string& text) { std::ofstream(file()) << text; };
  write("\xEF\xBB\xBFtegula-tuning 1\r\n\r\nnonsense\r\n" + line + "tile=32 \r\n");
  EXPECT_EQ(makes_to_choose(100), 1);
  for (const std::string& damaged :
       {line + "tile=3", line.substr(0, 9), "twice\tAnother card" + line.substr(line.find('\t', 6)) + "tile=32"}) {
    write("tegula-tuning 1\n" + damaged);
    EXPECT_GE(makes_to_choose(100), 3) << damaged;
  }
  write("tegula-tuning 2\n");
  EXPECT_ERROR(makes_to_choose(100), "starts with \"tegula-tuning 2\", not \"tegula-tuning 1\"");
  EXPECT_EQ(contents(), "tegula-tuning 2\n");
}

TEST(TuningFile, TheCachesOwnIsSetAsideIfItCannotBeRead) {
  const ScratchFolder cache;
  const ScopedVariable folder("TEGULA_CACHE_DIR", cache.path()), unnamed("TEGULA_TUNING_FILE", "");
  const fs::path file = cache.path() / "tuning-1.txt", aside = cache.path() / "tuning-1.txt.damaged";
  auto x = tg::Tensor<float>::zeros(tg::Device::check(), {8});
  const auto printed_by_a_new_tuner = [&](int searches) {
    testing::internal::CaptureStderr();
    const tg::Tuner tuner("twice", {{"tile", {4, 8}}}, {.progress = [&](const std::string& line) {
                            searches -= line.starts_with("tuned") ? 1 : 0;
                          }});
    EXPECT_NO_THROW(
        tuner.choose({x}, [&](const tg::Candidate& choice) { return twice(x.partition({choice["tile"]})); }));
    EXPECT_EQ(searches, 0);
    return testing::internal::GetCapturedStderr();
  };
  for (const std::string& damaged : {std::string(4096, '\0'), std::string("tegula-tun")}) {
    write_file(file, damaged);
    EXPECT_THAT(printed_by_a_new_tuner(1), HasSubstr("it is now \"" + aside.string()));
    EXPECT_EQ(contents_of(aside), damaged);
    EXPECT_EQ(printed_by_a_new_tuner(0), "");
  }
  // A folder cannot take the place of the file that was set aside.
  fs::remove(file);
  fs::create_directory(file);
  EXPECT_THAT(printed_by_a_new_tuner(1), HasSubstr("it cannot be moved aside"));
}

TEST_P(Tuning, AFileKeepsItsPermissionsAndALinkToIt) {
  const fs::path real = file() + ".real";
  write_file(real, "tegula-tuning 1\n");
  constexpr auto readable = fs::perms::owner_read | fs::perms::owner_write | fs::perms::others_read;
  fs::permissions(real, readable);
  fs::create_symlink(real, file());
  makes_to_choose(100, {8});
  EXPECT_THAT(contents_of(real), HasSubstr("tile=8"));
  EXPECT_EQ(fs::status(real).permissions(), readable);
}

TEST_P(Tuning, AWinnerThatIsRuledOutOrNoLongerWorksIsReplaced) {
  auto x = tg::Tensor<float>::zeros(device(), {8});
  const auto fresh = [&] { return tg::Tuner("twice", {{"tile", {4, 8}}}, options()); };
  const auto make = [&](const tg::Candidate& candidate) { return twice(x.partition({candidate["tile"]})); };
  const tg::Tuner tuner = fresh();
  for (const i64 allowed : {4, 8}) {
    EXPECT_EQ(
        tuner.choose({x}, make, [&](const tg::Candidate& candidate) { return candidate["tile"] == allowed; })["tile"],
        allowed);
  }
  EXPECT_EQ(
      fresh().choose(
          {x}, [&](const tg::Candidate& candidate) { return twice(x.partition({8 - candidate["tile"]})); })["tile"],
      4);
}

TEST_P(Tuning, ThreadsShareOneSearch) {
  auto x = tg::Tensor<float>::zeros(device(), {8});
  std::atomic<int> searches = 0;
  const tg::Tuner tuner("twice", {{"tile", {4, 8}}}, {.file = file(), .progress = [&](const std::string& line) {
                                                        searches += line.starts_with("tuned") ? 1 : 0;
                                                      }});
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      tuner.choose({x}, [&](const tg::Candidate& candidate) { return twice(x.partition({candidate["tile"]})); });
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(searches, 1);
}

TEST(TuningSpace, MistakesAreNamed) {
  EXPECT_ERROR(tg::Tuner("t", {}), "it has nothing to choose");
  EXPECT_ERROR(tg::Tuner("t", {{"a", {}}}), "\"a\" has no values");
  EXPECT_ERROR(tg::Tuner("t", {{"a", {1, 1}}}), "\"a\" has a value twice");
  EXPECT_ERROR(tg::Tuner("t", {{"a", {1}}, {"a", {2}}}), "\"a\" is declared twice");
  EXPECT_ERROR(tg::Tuner("t", {{"a b", {1}}}), "not a name of letters, digits and _");
  EXPECT_ERROR(tg::Tuner("t\n", {{"a", {1}}}), "one line of text");
  EXPECT_ERROR(tg::Tuner("t", {{"a", {1}}}, {.budget = -1s}), "its budget is -1 seconds");
  EXPECT_ERROR(tg::Candidate({{"a", 1}})["b"], "the candidate \"a=1\" has no tunable \"b\"");
  std::vector<i64> many(257);
  std::iota(many.begin(), many.end(), 0);
  EXPECT_ERROR(tg::Tuner("t", {{"a", many}, {"b", many}}), "more than the limit of 65536 candidates");
}

}  // namespace
}  // namespace tests
