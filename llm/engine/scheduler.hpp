// Decides what each step computes: continuous batching, chunked prefill and preemption. It knows no device.
#pragma once

#include <chrono>
#include <deque>
#include <memory>

#include "engine/block_manager.hpp"
#include "engine/request.hpp"

namespace tegula::llm {

struct Sequence {
  Request request;
  std::vector<int> ids;  // the prompt, and the tokens that have reached the host
  int64_t length = 0;    // also counts the tokens that the step in flight picks
  int64_t limit = 0;     // the length at which it ends
  int64_t computed = 0;  // the tokens whose keys and values the steps so far write
  PageTable table;
  int slot = -1;  // no other running sequence has the same
  int row = 0;    // its place among the predictions of its latest step
  bool has_begun = false, has_ended = false;
  Generation result;
  std::chrono::steady_clock::time_point mark;
};

struct Step {
  /// A range of one sequence's tokens.
  struct Piece {
    std::shared_ptr<Sequence> sequence;
    int64_t begin, end;
    bool predicts;  // whether the token after them is picked
    bool is_first;  // since the sequence got its slot
  };
  std::vector<Piece> pieces;  // those that decode come first
  std::vector<PageCopy> copies;
  int64_t repeats = 1;  // a sequence that is alone decodes this many tokens, with no word from the host between them
};

struct SchedulerLimits {
  int64_t context, pages, sequences;
  int64_t step_tokens;  // at least `sequences`
  int64_t repeats = 1;
};

class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits);

  /// The prompt must fit the context.
  void add(Request request);
  /// It may be called while one earlier step has yet to be committed. The step may have no pieces.
  Step plan();
  /// `tokens` has `repeats` tokens for each piece that predicts.
  void commit(const Step& step, std::span<const Token> tokens);
  /// Ends every request, and trusts nothing in the cache.
  void fail_all(const std::string& cause);
  void forget() { blocks_.forget(); }

  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  EngineStats stats() const;

 private:
  using Handle = std::shared_ptr<Sequence>;

  void drop_cancelled();
  bool make_room(const Handle& sequence, int64_t tokens);
  bool admit(const Handle& sequence, Step& step);
  void suspend(const Handle& sequence);
  void finish(Handle sequence, Stop stop, const std::string& failure = {});

  SchedulerLimits limits_;
  BlockManager blocks_;
  std::vector<Handle> running_;  // oldest first
  std::deque<Handle> waiting_;
  std::vector<int> free_slots_;
  EngineStats totals_;
};

}  // namespace tegula::llm
