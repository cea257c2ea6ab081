// Sampling without a sort. Each token's distance below the best logit is quantised to a rank. Top-k and top-p each find
// the last rank to keep by radix select. The sample is the kept token with the greatest logit plus Gumbel noise.
//
// A grid's first axis is the row, and its second is a chunk of the vocabulary.
#include "engine/sampler.hpp"

#include <cmath>
#include <cstring>
#include <tegula/kernels/sort.hpp>

#include "engine/memory.hpp"
#include "engine/tiles.hpp"

namespace tegula::llm {
namespace {

constexpr int64_t chunk = 1024;
constexpr int radix = 32;
constexpr int ranks = radix * radix * radix * radix;
/// Ranks span probabilities down to e^-32 of the best, and no noise lifts a token from below that.
constexpr float ranks_a_nat = ranks / 32.f;

/// The columns of a row's settings. A top-k or top-p that is off is infinite, and a greedy row has no temperature.
enum class Setting {
  temperature,
  top_k,
  top_p,
  min_p_rank,
  seed_low,
  seed_high,
  slot,
  repetition,
  presence,
  frequency
};

/// For each token: twice the times that the reply has it, plus 1 if the prompt does; the first position at which it may
/// be picked; and the bits of its bias.
constexpr int counts_table = 0, first_positions_table = 1, biases_table = 2, table_count = 3;

template <class T>
Scalar<T> setting(const In<int, 2>& settings, Setting which) {
  return bitcast<T>(item(settings.tiled({1, 1}).load(program_id(0), static_cast<int>(which))));
}

Scalar<int> of_row(const In<int, 1>& column) { return item(column.tiled({1}).load(program_id(0))); }

template <class T>
Tile<T, 1> whole_row(const In<T, 2>& x, int64_t chunks, T padding) {
  return ravel(x.tiled({1, chunks}, padding).load(program_id(0), 0));
}

Tile<float, 1> chunk_of(const In<float, 2>& logits, const Scalar<int>& real_tokens) {
  const auto values = ravel(logits.tiled({1, chunk}, -INFINITY).load(program_id(0), program_id(1)));
  return where(iota<int>(chunk) < real_tokens - cast<int>(program_id(1) * chunk), values, -INFINITY);
}

/// Log-probabilities, less the best one's.
template <int Rank>
Tile<float, Rank> nats_of(const Tile<float, Rank>& logits, const Tile<float, 1>& maxima, const In<int, 2>& settings) {
  return (logits - max(maxima)) / setting<float>(settings, Setting::temperature);
}

template <int Rank>
Tile<int, Rank> ranks_of(const Tile<float, Rank>& nats) {
  return minimum(cast<int>(nats * -ranks_a_nat), ranks - 1);
}

/// Padding is the lowest value and comes last, so it never wins.
void store_best(const Out<float, 2>& best, const Out<int, 2>& id, const Tile<float, 1>& scores) {
  const auto place = argmax(scores);
  best.store(max(scores));
  id.store(cast<int>(id.index(1) * chunk + place));
}

const Kernel adjust_logits{
    "adjust_logits",
    [](Out<float, 2> scores, In<float, 2> logits, In<int, 3> tables, In<int, 2> settings, In<int, 1> cursors) {
      // A row with no slot gets zeros, which change nothing.
      const auto table = [&](int which) {
        const auto tiles = tables.tiled({1, 1, chunk}, 0);
        return squeeze(tiles.load_at(setting<int>(settings, Setting::slot), which, scores.offset(1)), 0);
      };
      const auto counts = table(counts_table), times = counts >> 1;
      const auto before = logits.load_like(scores);
      const auto penalty = setting<float>(settings, Setting::repetition);
      const auto after = where(counts != 0, where(before < 0, before * penalty, before / penalty), before) +
                         bitcast<float>(table(biases_table)) -
                         cast<float>(times) * setting<float>(settings, Setting::frequency) -
                         where(times > 0, setting<float>(settings, Setting::presence), 0.f);
      scores.store(where(of_row(cursors) + 1 < table(first_positions_table), -INFINITY, after));
    }};

const Kernel best_of_chunk{"best_of_chunk",
                           [](Out<float, 2> best, Out<int, 2> id, In<float, 2> logits, Scalar<int> real_tokens) {
                             store_best(best, id, chunk_of(logits, real_tokens));
                           }};

/// The digits of `cut` above the one whose unit is `step`, which earlier passes have found.
Scalar<int> digits_so_far(const Scalar<int>& cut, const Scalar<int>& step) { return cut - cut % (step * radix); }

/// How many tokens to keep, or what share of the probability.
Scalar<float> wanted_by(const In<int, 2>& settings, const Scalar<bool>& weighs) {
  return where(weighs, setting<float>(settings, Setting::top_p), setting<float>(settings, Setting::top_k));
}

/// A histogram over the next digit: for each value, how many tokens it would keep, or how much probability. The last
/// entry covers all that `ceiling` keeps.
const Kernel tally{
    "tally", [](Out<float, 3> sums, In<float, 2> logits, In<float, 2> maxima, In<int, 1> cut, In<int, 1> ceiling,
                In<int, 2> settings, Scalar<int> real_tokens, Scalar<int> step, Scalar<bool> weighs,
                Const<int64_t> chunks, Const<bool> skips) {
      const auto part_maxima = whole_row(maxima, chunks, -INFINITY);
      const auto known = digits_so_far(of_row(cut), step), most = of_row(ceiling);
      const auto count = [&] {
        const auto nats = nats_of(chunk_of(logits, real_tokens), part_maxima, settings);
        const auto digit = iota<int>({radix, 1}, 0);
        const auto limit = minimum(where(digit == radix - 1, ranks, known + (digit + 1) * step - 1), most);
        const auto weights = where(weighs, exp(nats), 1.f);
        sums.store(reshape(sum(where(ranks_of(nats) <= limit, weights, 0.f), 1), sums.tile_shape()));
      };
      if (!skips) return count();
      // Most chunks have no token that is still in question. For one row, finding that out takes as long as counting.
      const auto own_best = item(maxima.tiled({1, 1}).load(program_id(0), program_id(1)));
      const auto last = where(weighs, most, known + radix * step - 1);
      when((wanted_by(settings, weighs) < INFINITY) & (ranks_of(nats_of(own_best, part_maxima, settings)) <= last),
           count, [&] { sums.store(0.f); });
    }};

/// Takes the least digit that keeps what is wanted.
const Kernel narrow{"narrow", [](Out<int, 1> cut, In<float, 3> tallies, In<int, 1> ceiling, In<int, 2> settings,
                                 Scalar<int> step, Scalar<bool> weighs, Const<int64_t> chunks) {
                      const auto sums = ravel(sum(tallies.tiled({1, chunks, radix}).load(cut.index(0), 0, 0), 1));
                      const auto wanted = wanted_by(settings, weighs) * where(weighs, max(sums), 1.f);
                      const auto digit = minimum(sum(cast<int>(!(sums >= wanted))), radix - 1);
                      cut.store(minimum(digits_so_far(item(cut.load()), step) + digit * step, of_row(ceiling)));
                    }};

const Kernel draw{
    "draw", [](Out<float, 2> best, Out<int, 2> id, In<float, 2> logits, In<float, 2> maxima, In<int, 1> cut,
               In<int, 1> cursors, In<int, 2> settings, Scalar<int> real_tokens, Const<int64_t> chunks) {
      const auto own = chunk_of(logits, real_tokens);
      const auto nats = nats_of(own, whole_row(maxima, chunks, -INFINITY), settings);
      const auto seed = (cast<uint64_t>(setting<uint32_t>(settings, Setting::seed_high)) << 32) |
                        cast<uint64_t>(setting<uint32_t>(settings, Setting::seed_low));
      const auto counter = (cast<int64_t>(of_row(cursors)) * chunks.value() + best.index(1)) * chunk + iota(chunk);
      const auto noise = -log(-log(maximum(random_uniform(seed, counter), 0x1p-25f)));
      const auto last = minimum(of_row(cut), setting<int>(settings, Setting::min_p_rank));
      const auto is_greedy = setting<float>(settings, Setting::temperature) == 0;
      store_best(best, id, where(is_greedy, own, where(ranks_of(nats) <= last, nats + noise, -INFINITY)));
    }};

const Kernel advance{
    "advance", [](Out<int, 2> picks, Out<int, 1> cursor, In<float, 2> maxima, In<int, 2> ids, Const<int64_t> chunks) {
      const auto next = cursor.load() + 1;
      const auto part_maxima = whole_row(maxima, chunks, -INFINITY);
      const auto their_ids = where(abs(part_maxima) < INFINITY, whole_row(ids, chunks, 0), no_token);
      const auto best = argmax(part_maxima);
      picks.tiled({1, 1}).store_at(sum(where(iota(chunks) == best, their_ids, 0)), 0, item(next) % int{pick_history});
      cursor.store(next);
    }};

Scalar<int> latest_pick(const In<int, 2>& picks, const In<int, 1>& cursors) {
  return item(picks.tiled({1, 1}, 0).load_at(program_id(0), of_row(cursors) % int{pick_history}));
}

const Kernel count_pick{"count_pick",
                        [](Atomic<int, 3> tables, In<int, 2> picks, In<int, 1> cursors, In<int, 2> settings) {
                          const auto slot = setting<int>(settings, Setting::slot), id = latest_pick(picks, cursors);
                          tables.add(indices(slot, counts_table, id), 2, (slot >= 0) & (id >= 0));
                        }};

const Kernel log_softmax{
    "log_softmax", [](Out<float, 2> all, Out<float, 1> picked, In<float, 2> logits, In<int, 2> picks,
                      In<int, 1> cursors, Scalar<int> real_tokens) {
      constexpr int64_t width = 8 * chunk;
      const auto pieces = all.tiled({1, width});
      const auto part = [&](const Scalar<int64_t>& j) {
        const auto values = logits.tiled({1, width}, -INFINITY).load_at(all.index(0), j * width);
        return where(j * width + iota({1, width}, 1) < real_tokens, values, -INFINITY);
      };
      Scalar<float> top = -INFINITY, total = 0;
      for (auto j : range(pieces.tiles(1))) top = maximum(top, max(part(j)));
      for (auto j : range(pieces.tiles(1))) total += sum(exp(part(j) - top));
      for (auto j : range(pieces.tiles(1))) pieces.store(part(j) - top - log(total), 0, j);
      const auto own = item(logits.tiled({1, 1}, 0).load_at(all.index(0), latest_pick(picks, cursors)));
      picked.store(own - top - log(total));
    }};

}  // namespace

void Sampler::Needs::add(const Sampling& sampling) {
  adjusts = adjusts || sampling.adjusts_logits();
  if (sampling.is_greedy()) return;
  draws = true;
  top_k = top_k || sampling.top_k > 0;
  top_p = top_p || sampling.top_p < 1;
}

Sampler::Sampler(const StepInputs& inputs, int64_t real_tokens)
    : logprobs(Tensor<float>::zeros(inputs.logits.device(), inputs.cursors.shape()).view()),
      top_logprobs(Tensor<float>::zeros(logprobs.device(),
                                        {logprobs.size(), std::min<int64_t>(max_top_logprobs, inputs.logits.extent(1))})
                       .view()),
      top_ids(Tensor<int>::zeros(logprobs.device(), top_logprobs.shape()).view()),
      inputs_(inputs),
      real_tokens_(static_cast<int>(real_tokens)),
      scores_(allocate<float>(logprobs.device(), inputs.logits.shape())),
      maxima_(allocate<float>(logprobs.device(), {logprobs.size(), count_tiles(scores_.extent(1), chunk)})),
      drawn_(allocate<float>(logprobs.device(), maxima_.shape())),
      ids_(allocate<int>(logprobs.device(), maxima_.shape())),
      tallies_(allocate<float>(logprobs.device(), {maxima_.extent(0), maxima_.extent(1), radix})),
      all_ranks_(
          Tensor<int>::from(logprobs.device(), std::vector(logprobs.size(), ranks - 1), logprobs.shape()).view()),
      top_k_cuts_(Tensor<int>::zeros(logprobs.device(), logprobs.shape()).view()),
      top_p_cuts_(Tensor<int>::zeros(logprobs.device(), logprobs.shape()).view()),
      tables_(allocate<int>(logprobs.device(), {logprobs.size(), table_count, scores_.extent(1)})) {}

void Sampler::write_settings(const Sampling& sampling, int slot, std::span<int> row) {
  const auto set = [&](Setting which, auto value) { row[static_cast<int>(which)] = std::bit_cast<int>(value); };
  const bool draws = !sampling.is_greedy();
  set(Setting::temperature, draws ? sampling.temperature : 0.f);
  set(Setting::top_k, draws && sampling.top_k > 0 ? static_cast<float>(sampling.top_k) : INFINITY);
  set(Setting::top_p, draws && sampling.top_p < 1 ? sampling.top_p : INFINITY);
  set(Setting::min_p_rank, sampling.min_p > 0 ? static_cast<int>(std::log(sampling.min_p) * -ranks_a_nat) : ranks);
  set(Setting::seed_low, static_cast<uint32_t>(sampling.seed));
  set(Setting::seed_high, static_cast<uint32_t>(sampling.seed >> 32));
  set(Setting::slot, sampling.adjusts_logits() ? slot : -1);
  set(Setting::repetition, sampling.repetition_penalty);
  set(Setting::presence, sampling.presence_penalty);
  set(Setting::frequency, sampling.frequency_penalty);
}

Operation<> Sampler::prepare(int slot, const Sampling& sampling, std::span<const int> ids, int64_t prompt_tokens) {
  if (!sampling.adjusts_logits()) return {};
  const int64_t size = tables_.extent(2);
  TensorView<int> staged = Tensor<int>::pinned(tables_.device(), {1, table_count, size}).view();
  ops::on_host(staged, [&](std::span<int> tables) {
    std::memset(tables.data(), 0, tables.size_bytes());
    for (const int id : ids.first(prompt_tokens)) tables[counts_table * size + id] = 1;
    for (const int id : ids.subspan(prompt_tokens)) tables[counts_table * size + id] += 2;
    for (const auto& [id, until] : sampling.suppressions) {
      if (id >= size) continue;
      int& first = tables[first_positions_table * size + id];
      first = static_cast<int>(std::clamp<int64_t>(until, first, INT32_MAX));
    }
    for (const auto& [id, bias] : sampling.biases) {
      if (id < size) tables[biases_table * size + id] = std::bit_cast<int>(bias);
    }
  }).sync();
  return ops::copy(tables_.slice(0, slot, slot + 1), staged);
}

Operation<> Sampler::pick(int64_t rows, const Needs& needs) {
  const auto first = [&](auto& tensor) { return tensor.slice(0, 0, rows); };
  const int64_t chunks = maxima_.extent(1);
  auto logits = first(inputs_.logits), maxima = first(maxima_), drawn = first(drawn_), tallies = first(tallies_);
  auto settings = first(inputs_.settings), cursors = first(inputs_.cursors), picks = first(inputs_.picks);
  auto ids = first(ids_);
  std::vector<Operation<>> steps;
  if (needs.adjusts) {
    steps.push_back(adjust_logits(first(scores_).partition({1, chunk}), logits, tables_, settings, cursors));
    logits = first(scores_);
  }
  steps.push_back(best_of_chunk(maxima.partition({1, 1}), ids.partition({1, 1}), logits, real_tokens_));
  TensorView<int> ceiling = first(all_ranks_);
  const auto search = [&](TensorView<int> cut, bool weighs) {
    for (int step = ranks / radix; step > 0; step /= radix) {
      steps.push_back(tally(tallies.partition({1, 1, radix}), logits, maxima, cut, ceiling, settings, real_tokens_,
                            step, weighs, chunks, rows > 1));
      steps.push_back(narrow(cut.partition({1}), tallies, ceiling, settings, step, weighs, chunks));
    }
    ceiling = cut;
  };
  if (needs.top_k) search(first(top_k_cuts_), false);
  if (needs.top_p) search(first(top_p_cuts_), true);
  if (needs.draws) {
    steps.push_back(draw(drawn.partition({1, 1}), ids.partition({1, 1}), logits, maxima, ceiling, cursors, settings,
                         real_tokens_, chunks));
  }
  steps.push_back(
      advance(picks.partition({1, pick_history}), cursors.partition({1}), needs.draws ? drawn : maxima, ids, chunks));
  if (needs.adjusts) steps.push_back(count_pick(tables_, picks, cursors, settings).grid({rows}));
  return sequence(steps);
}

Operation<> Sampler::find_logprobs(int64_t rows) {
  const auto first = [&](auto& tensor) { return tensor.slice(0, 0, rows); };
  return log_softmax(first(scores_).partition({1, whole}), first(logprobs).partition({1}), first(inputs_.logits),
                     first(inputs_.picks), first(inputs_.cursors), real_tokens_)
      .then(kernels::topk(first(top_logprobs), first(top_ids), first(scores_)));
}

}  // namespace tegula::llm
