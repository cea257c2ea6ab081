// The scheduler and the block manager, on a simulated device whose every token depends on all that its cache holds.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "engine/scheduler.hpp"

namespace tegula::llm {
namespace {

int next_after(std::span<const int> tokens) {
  uint64_t hash = 0;
  for (const int token : tokens) hash = hash * 1000003 + token + 1;
  return static_cast<int>(hash % 1009);
}

/// A page's rows hold tokens in place of keys. As on a GPU, each step is planned before the one in flight is committed.
class Simulation {
 public:
  explicit Simulation(const SchedulerLimits& limits) : scheduler(limits), limits_(limits), cache_(limits.pages) {}

  bool step() {
    Step next = scheduler.plan();
    std::vector<Token> tokens = run(next);
    scheduler.commit(latest, tokens_);
    latest = std::move(next), tokens_ = std::move(tokens);
    return !latest.pieces.empty() || !scheduler.is_idle();
  }

  void finish() {
    for (int steps = 0; step(); ++steps) ASSERT_LT(steps, 100000) << "it does not end";
    EXPECT_EQ(scheduler.stats().pages_in_use, 0);
  }

  Scheduler scheduler;
  Step latest;

 private:
  std::vector<Token> run(const Step& step) {
    for (const PageCopy& copy : step.copies) cache_[copy.to] = cache_[copy.from];
    const std::map<const Sequence*, int> earlier = std::exchange(picks_, {});
    std::vector<Token> tokens;
    int64_t count = 0;
    for (const Step::Piece& piece : step.pieces) {
      const Sequence& sequence = *piece.sequence;
      const auto row = [&](int64_t at) -> int& {
        return cache_[sequence.table.pages.at(at / page_tokens)][at % page_tokens];
      };
      for (int64_t at = piece.begin; at < piece.end; ++at, ++count)
        row(at) = at < std::ssize(sequence.ids) ? sequence.ids[at] : earlier.at(&sequence);
      for (int64_t i = 0; piece.predicts && i < step.repeats; ++i) {
        if (i > 0) row(piece.end + i - 1) = tokens.back().id;
        std::vector<int> seen;
        for (int64_t at = 0; at < piece.end + i; ++at) seen.push_back(row(at));
        picks_[&sequence] = tokens.emplace_back().id = next_after(seen);
      }
    }
    EXPECT_LE(count, limits_.step_tokens);
    EXPECT_LE(std::ssize(step.pieces), limits_.sequences);
    return tokens;
  }

  SchedulerLimits limits_;
  std::vector<std::array<int, page_tokens>> cache_;
  std::map<const Sequence*, int> picks_;
  std::vector<Token> tokens_;
};

std::vector<int> counting(int count, int first = 0) {
  std::vector<int> ids(count);
  for (int& id : ids) id = first++;
  return ids;
}

TEST(Scheduler, GivesEveryRequestItsOwnTokensWhateverElseHappens) {
  int64_t preemptions = 0, reused = 0;
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    Simulation simulation({.context = 400,
                           .pages = 7 + below(12),
                           .sequences = 1 + below(8),
                           .step_tokens = 8 + below(200),
                           .repeats = 16});
    std::deque<std::vector<int>> texts{counting(300)};
    int ended = 0;
    for (int i = 0; i < 40; ++i) {
      // It begins as an earlier prompt and reply did.
      std::vector<int> prompt = texts[below(i + 1)];
      prompt.resize(std::min<std::size_t>(prompt.size(), below(330)));
      for (int more = below(3) * below(30); more > 0 || prompt.empty(); --more) prompt.push_back(below(3));
      std::vector<int>& text = texts.emplace_back(prompt);
      const std::size_t stop = text.size() + 1 + below(150), cancel = text.size() + below(400),
                        limit = text.size() + 90;
      simulation.scheduler.add(
          {.prompt = prompt,
           .max_tokens = 90,
           .on_token =
               [&text, stop](const Token& token) {
                 EXPECT_EQ(token.id, next_after(text));
                 return text.push_back(token.id), text.size() < stop;
               },
           .is_cancelled = [&text, cancel] { return text.size() == cancel; },
           .on_end =
               [&, stop, cancel, limit](const Generation&) {
                 ++ended;
                 EXPECT_TRUE(text.size() == std::min<std::size_t>({stop, limit, 400}) || text.size() == cancel);
               }});
      for (int steps = below(4) * below(20); steps > 0; --steps) simulation.step();
    }
    simulation.finish();
    ASSERT_EQ(ended, 40) << seed;
    preemptions += simulation.scheduler.stats().preemptions, reused += simulation.scheduler.stats().reused_tokens;
  }
  EXPECT_GT(preemptions, 50);
  EXPECT_GT(reused, 10000);
}

TEST(Scheduler, DecodesBetweenTheChunksOfALongPrompt) {
  Simulation simulation({.context = 1000, .pages = 40, .sequences = 4, .step_tokens = 101});
  std::vector<int64_t> progress;
  simulation.scheduler.add({.prompt = {7}, .max_tokens = 50});
  simulation.step();
  simulation.scheduler.add({.prompt = counting(350), .on_progress = [&](int64_t read) { progress.push_back(read); }});
  for (int i = 0; i < 4; ++i) {
    simulation.step();
    ASSERT_EQ(simulation.latest.pieces.size(), 2);
    EXPECT_EQ(simulation.latest.pieces[0].end, 2 + i);
  }
  simulation.finish();
  EXPECT_EQ(progress, (std::vector<int64_t>{100, 200, 300}));
}

TEST(Scheduler, ReadsASharedPromptOnce) {
  Simulation simulation({.context = 1000, .pages = 12, .sequences = 4, .step_tokens = 4000});
  for (int i = 0; i < 4; ++i) simulation.scheduler.add({.prompt = counting(5 * page_tokens + 3), .max_tokens = 9});
  simulation.step(), simulation.step();
  EXPECT_EQ(simulation.scheduler.stats().running, 4);
  EXPECT_EQ(simulation.scheduler.stats().pages_in_use, 5 + 4);
  simulation.finish();
  EXPECT_EQ(simulation.scheduler.stats().reused_tokens, 3 * 5 * page_tokens);
}

}  // namespace
}  // namespace tegula::llm
