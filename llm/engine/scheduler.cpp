#include "engine/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace tegula::llm {
namespace {

/// A step may have computed a token that the host has yet to see. Nobody could find that one.
std::span<const int> known_and_computed(const Sequence& sequence) {
  return std::span(sequence.ids).first(std::min(sequence.computed, std::ssize(sequence.ids)));
}

double lap(Sequence& sequence) {
  const auto now = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(now - std::exchange(sequence.mark, now)).count();
}

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), blocks_(limits.pages) {
  for (auto slot = static_cast<int>(limits.sequences); slot-- > 0;) free_slots_.push_back(slot);
}

void Scheduler::add(Request request) {
  const auto sequence = std::make_shared<Sequence>();
  sequence->ids = request.prompt;
  sequence->length = std::ssize(request.prompt);
  const int64_t room = limits_.context - sequence->length;
  sequence->limit = sequence->length + std::min(request.max_tokens, room);
  sequence->result.stop = room < request.max_tokens ? Stop::context : Stop::max_tokens;
  sequence->request = std::move(request);
  lap(*sequence);
  waiting_.push_back(sequence);
  if (sequence->limit <= sequence->length) finish(sequence, sequence->result.stop);
}

Step Scheduler::plan() {
  drop_cancelled();
  Step step;
  int64_t budget = limits_.step_tokens;
  const auto schedule = [&](const Handle& sequence, bool is_first) {
    const int64_t begin = sequence->computed, end = std::min(sequence->length, begin + budget);
    step.pieces.push_back({sequence, begin, end, end == sequence->length, is_first});
    budget -= end - begin;
  };

  // Only the newest running sequence can be part of the way through its prompt, so every other one gets its token.
  const int64_t preemptions = totals_.preemptions;
  for (std::size_t i = 0; i < running_.size(); ++i) {  // NOLINT(modernize-loop-convert): the list may shrink
    const Handle sequence = running_[i];
    if (sequence->length == sequence->limit) continue;
    if (running_.size() == 1 && waiting_.empty() && sequence->length > std::ssize(sequence->request.prompt)) {
      // The first token goes out before the next step is built, which may take a compilation.
      if (sequence->ids.size() == sequence->request.prompt.size()) continue;
      if (sequence->computed + 1 == sequence->length && !sequence->request.top_logprobs)
        step.repeats = std::min(limits_.repeats, sequence->limit - sequence->length);
    }
    if (make_room(sequence, sequence->length + step.repeats - 1)) schedule(sequence, false);
  }
  while (totals_.preemptions == preemptions && budget > 0 && !waiting_.empty() && admit(waiting_.front(), step)) {
    running_.push_back(waiting_.front());
    waiting_.pop_front();
    schedule(running_.back(), true);
  }

  // Attention ends sooner if its longest programs start first.
  const auto decodes = [](const Step::Piece& piece) { return piece.end - piece.begin == 1 && piece.predicts; };
  std::ranges::stable_sort(step.pieces.begin(), std::ranges::find_if_not(step.pieces, decodes), std::greater(),
                           &Step::Piece::end);

  for (const Step::Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    sequence.computed = piece.end + step.repeats - 1;
    if (piece.predicts) sequence.length += step.repeats;
    blocks_.publish(sequence.table, known_and_computed(sequence));
  }
  totals_.steps += step.pieces.empty() ? 0 : step.repeats;
  return step;
}

void Scheduler::drop_cancelled() {
  std::vector<Handle> cancelled;
  const auto ask = [&](const Handle& sequence) {
    if (sequence->request.is_cancelled && sequence->request.is_cancelled()) cancelled.push_back(sequence);
  };
  std::ranges::for_each(running_, ask);
  std::ranges::for_each(waiting_, ask);
  for (const Handle& sequence : cancelled) finish(sequence, Stop::caller);
}

/// The newest sequences give up their pages, and are computed again later. The oldest therefore always goes on.
bool Scheduler::make_room(const Handle& sequence, int64_t tokens) {
  while (!blocks_.grow(sequence->table, tokens)) {
    const Handle newest = running_.back();
    suspend(newest);
    waiting_.push_front(newest);
    ++totals_.preemptions;
    if (newest == sequence) return false;
  }
  return true;
}

bool Scheduler::admit(const Handle& sequence, Step& step) {
  // One that was preempted waits for the token that is in flight.
  if (free_slots_.empty() || sequence->length > std::ssize(sequence->ids)) return false;
  // The last token is always computed, for its logits.
  const std::span<const int> reusable = std::span(sequence->ids).first(sequence->length - 1);
  const BlockManager::Match match = blocks_.find(reusable);
  // If this step reads more of the same prompt, the next step can share those pages.
  for (const Step::Piece& piece : step.pieces) {
    if (piece.end - piece.begin == 1) continue;
    const auto theirs = std::span(piece.sequence->ids).first(piece.end);
    const int64_t common = std::ranges::mismatch(reusable, theirs).in1 - reusable.begin();
    if (common / page_tokens > std::max(match.shared.published, piece.begin / page_tokens)) return false;
  }
  // Some pages are left for the running sequences to grow into, or the newcomer would be preempted at once.
  if (!blocks_.admit(sequence->table, match, sequence->length, std::ssize(running_) / 4, step.copies)) return false;
  sequence->computed = match.tokens;
  sequence->slot = free_slots_.back();
  free_slots_.pop_back();
  if (!std::exchange(sequence->has_begun, true)) {
    sequence->result.reused_tokens = match.tokens;
    totals_.reused_tokens += match.tokens;
    totals_.prompt_tokens += sequence->length;
  }
  return true;
}

void Scheduler::commit(const Step& step, std::span<const Token> tokens) {
  for (const Step::Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    const Request& request = sequence.request;
    if (!piece.predicts) {
      if (!sequence.has_ended && request.on_progress) request.on_progress(piece.end);
      continue;
    }
    for (const Token& token : tokens.first(step.repeats)) {
      if (sequence.has_ended) break;  // the device ran on past its end
      if (token.id == no_token) {
        finish(piece.sequence, Stop::failure,
               "no token can be picked, since the model's logits are NaN or infinite: its weights are damaged, its "
               "activations overflow their type (bf16 and f32 have more range than f16), or its settings suppress "
               "every token");
        break;
      }
      if (sequence.ids.size() == request.prompt.size()) sequence.result.seconds_to_first_token = lap(sequence);
      sequence.ids.push_back(token.id);
      ++totals_.generated_tokens;
      if (request.on_token && !request.on_token(token)) {
        finish(piece.sequence, Stop::caller);
      } else if (std::ssize(sequence.ids) == sequence.limit) {
        finish(piece.sequence, sequence.result.stop);
      }
    }
    tokens = tokens.subspan(step.repeats);
  }
}

/// A step in flight may still use the pages. The device runs steps in order, so their next owner comes after it.
void Scheduler::suspend(const Handle& sequence) {
  blocks_.release(sequence->table, known_and_computed(*sequence));
  free_slots_.push_back(std::exchange(sequence->slot, -1));
  std::erase(running_, sequence);
}

void Scheduler::finish(Handle sequence, Stop stop, const std::string& failure) {
  if (sequence->slot >= 0) {
    suspend(sequence);
  } else {
    std::erase(waiting_, sequence);
  }
  sequence->has_ended = true;
  sequence->result.stop = stop;
  sequence->result.failure = failure;
  if (sequence->ids.size() > sequence->request.prompt.size())
    sequence->result.seconds_after_first_token = lap(*sequence);
  if (sequence->request.on_end) sequence->request.on_end(sequence->result);
}

void Scheduler::fail_all(const std::string& cause) {
  while (!running_.empty()) finish(running_.front(), Stop::failure, cause);
  while (!waiting_.empty()) finish(waiting_.front(), Stop::failure, cause);
  blocks_.forget();
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(waiting_);
  stats.pages = blocks_.size();
  stats.pages_in_use = blocks_.in_use();
  return stats;
}

}  // namespace tegula::llm
