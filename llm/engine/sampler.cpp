// Sampling without a sort. Each token's distance below the best logit is quantised to a rank. Top-k and top-p each find
// the last rank to keep by radix select. The sample is the kept token with the greatest logit plus Gumbel noise.
#include "engine/sampler.hpp"

#include <tuple>

#include "engine/tiles.hpp"
#include "engine/weights.hpp"

namespace tegula::llm {
namespace {

constexpr int64_t chunk = 1024;
constexpr int radix = 32;
constexpr int ranks = radix * radix * radix * radix;
/// Ranks span probabilities down to e^-32 of the best, and no noise lifts a token from below that.
constexpr float ranks_a_nat = ranks / 32.f;

/// A chunk's log-probabilities, less the best one's.
Tile<float, 1> nats_of(const In<float, 1>& logits, const In<float, 1>& maxima, const Scalar<float>& temperature,
                       int64_t chunks) {
  const auto max_logit = max(maxima.tiled({chunks}, -INFINITY).load(0));
  return (logits.tiled({chunk}, -INFINITY).load(program_id(0)) - max_logit) / temperature;
}

Tile<int, 1> ranks_of(const Tile<float, 1>& nats) { return minimum(cast<int>(nats * -ranks_a_nat), ranks - 1); }

/// Padding is the lowest value and comes last, so it never wins.
void store_best(const Out<float, 1>& best, const Out<int, 1>& id, const Tile<float, 1>& scores) {
  const auto place = argmax(scores);
  best.store(max(scores));
  id.store(cast<int>(id.index(0) * chunk + place));
}

const Kernel adjust_logits{
    "adjust_logits", [](Out<float, 1> logits, Out<int, 1> seen, In<int, 1> first_positions, In<int, 1> history,
                        In<int, 1> position, Scalar<float> penalty) {
      const auto now = position.gather(0);
      const auto latest = item(history.tiled({1}).load_at(now));
      const auto is_seen = (seen.load() != 0) | (cast<int>(seen.offset(0) + iota(chunk)) == latest);
      const auto before = logits.load();
      const auto after = where(is_seen, where(before < 0, before * penalty, before / penalty), before);
      logits.store(where(now + 1 < first_positions.load_like(logits), -INFINITY, after));
      seen.store(cast<int>(is_seen));
    }};

const Kernel best_of_chunk{"best_of_chunk", [](Out<float, 1> best, Out<int, 1> id, In<float, 1> logits) {
                             store_best(best, id, logits.tiled({chunk}, -INFINITY).load(best.index(0)));
                           }};

/// The digits of `cut` above the one whose unit is `step`, which earlier passes have found.
Scalar<int> digits_so_far(const Tile<int, 1>& cut, const Scalar<int>& step) { return item(cut - cut % (step * radix)); }

/// A histogram over the next digit: for each value, how many tokens it would keep, or how much probability. The last
/// entry covers all that `ceiling` keeps.
const Kernel tally{"tally",
                   [](Out<float, 2> sums, In<float, 1> logits, In<float, 1> maxima, In<int, 1> cut, In<int, 1> ceiling,
                      Scalar<float> temperature, Scalar<int> step, Scalar<bool> weighs, Const<int64_t> chunks) {
                     const auto nats = nats_of(logits, maxima, temperature, chunks);
                     const auto digit = iota<int>({radix, 1}, 0);
                     const auto last = digits_so_far(cut.tiled({1}).load(0), step) + (digit + 1) * step - 1;
                     const auto limit = minimum(where(digit == radix - 1, ranks, last), ceiling.gather(0));
                     const auto weights = where(weighs, exp(nats), 1.f);
                     sums.store(expand_dims(sum(where(ranks_of(nats) <= limit, weights, 0.f), 1), 0));
                   }};

/// Takes the least digit that keeps `count` plus `share` of the whole.
const Kernel narrow{"narrow", [](Out<int, 1> cut, In<float, 2> tallies, In<int, 1> ceiling, Scalar<int> step,
                                 Scalar<float> count, Scalar<float> share, Const<int64_t> chunks) {
                      const auto sums = sum(tallies.tiled({chunks, radix}).load(0, 0), 0);
                      const auto digit = minimum(sum(cast<int>(sums < count + share * max(sums))), radix - 1);
                      cut.store(minimum(digits_so_far(cut.load(), step) + digit * step, ceiling.gather(0)));
                    }};

const Kernel lower_cut{"lower_cut", [](Out<int, 1> cut, In<int, 1> ceiling, Scalar<int> rank) {
                         cut.store(minimum(ceiling.gather(0), rank));
                       }};

const Kernel draw{
    "draw", [](Out<float, 1> best, Out<int, 1> id, In<float, 1> logits, In<float, 1> maxima, In<int, 1> cut,
               In<int, 1> position, Scalar<float> temperature, In<uint64_t, 1> seed, Const<int64_t> chunks) {
      const auto nats = nats_of(logits, maxima, temperature, chunks);
      const auto counter = (cast<int64_t>(position.gather(0)) * chunks.value() + best.index(0)) * chunk + iota(chunk);
      const auto noise = -log(-log(maximum(random_uniform(seed.gather(0), counter), 0x1p-25f)));
      store_best(best, id, where(ranks_of(nats) <= cut.gather(0), nats + noise, -INFINITY));
    }};

const Kernel advance{
    "advance",
    [](Out<int, 1> history, Out<int, 1> position, In<float, 1> maxima, In<int, 1> ids, Const<int64_t> chunks) {
      const auto next = position.load() + 1;
      const auto part_maxima = maxima.tiled({chunks}, -INFINITY).load(0);
      const auto their_ids = where(abs(part_maxima) < INFINITY, ids.tiled({chunks}, 0).load(0), no_token);
      const auto best = argmax(part_maxima);
      history.tiled({1}).store_at(sum(where(iota(chunks) == best, their_ids, 0)), item(next));
      position.store(next);
    }};

}  // namespace

Sampler::Sampler(const Sequence& sequence, int64_t real_tokens)
    : sequence_(sequence),
      logits_(sequence_.logits.slice(0, 0, real_tokens)),
      maxima_(allocate<float>(logits_.device(), {count_tiles(real_tokens, chunk)})),
      drawn_(allocate<float>(logits_.device(), maxima_.shape())),
      ids_(allocate<int>(logits_.device(), maxima_.shape())),
      tallies_(allocate<float>(logits_.device(), {maxima_.size(), radix})),
      cuts_(Tensor<int>::from(logits_.device(), {ranks - 1, 0, 0, 0}, {4}).view()),
      seed_(Tensor<uint64_t>::zeros(logits_.device(), {1}).view()),
      seen_(allocate<int>(logits_.device(), sequence_.logits.shape())),
      first_positions_(allocate<int>(logits_.device(), seen_.shape())) {}

Operation<> Sampler::prepare(const Sampling& sampling, std::span<const int> prompt) {
  const Device device = seed_.device();
  Operation<> seeding = ops::copy(seed_, Tensor<uint64_t>::from(device, {sampling.seed}, {1}));
  if (!sampling.adjusts_logits()) return seeding;
  std::vector<int> seen(seen_.size()), first_positions(seen_.size());
  for (const int id : prompt) seen.at(id) = 1;
  for (const auto& [id, until] : sampling.suppressions) {
    if (id < seen_.size())
      first_positions[id] = static_cast<int>(std::clamp<int64_t>(until, first_positions[id], INT32_MAX));
  }
  return sequence({seeding, ops::copy(seen_, Tensor<int>::from(device, seen, seen_.shape())),
                   ops::copy(first_positions_, Tensor<int>::from(device, first_positions, seen_.shape()))});
}

bool Sampler::picks_alike(const Sampling& a, const Sampling& b) {
  const auto cuts = [](const Sampling& s) { return std::tie(s.temperature, s.top_k, s.top_p, s.min_p); };
  return a.adjusts_logits() == b.adjusts_logits() && a.repetition_penalty == b.repetition_penalty &&
         ((a.is_greedy() && b.is_greedy()) || cuts(a) == cuts(b));
}

Operation<> Sampler::pick(const Sampling& sampling) {
  // Count the padded vocabulary, so that a model's kernels do not depend on its tokenizer.
  const int64_t chunks = count_tiles(sequence_.logits.size(), chunk);
  std::vector<Operation<>> steps;
  if (sampling.adjusts_logits()) {
    steps.push_back(adjust_logits(sequence_.logits.partition({chunk}), seen_.partition({chunk}), first_positions_,
                                  sequence_.ids, sequence_.position, sampling.repetition_penalty));
  }
  steps.push_back(best_of_chunk(maxima_.partition({1}), ids_.partition({1}), logits_));
  if (!sampling.is_greedy()) {
    TensorView<int> ceiling = cuts_.slice(0, 0, 1);
    const auto search = [&](TensorView<int> cut, float count, float share) {
      for (int step = ranks / radix; step > 0; step /= radix) {
        steps.push_back(tally(tallies_.partition({1, radix}), logits_, maxima_, cut, ceiling, sampling.temperature,
                              step, share > 0, chunks));
        steps.push_back(narrow(cut.partition({1}), tallies_, ceiling, step, count, share, chunks));
      }
      ceiling = cut;
    };
    if (sampling.top_k > 0 && sampling.top_k < logits_.size())
      search(cuts_.slice(0, 1, 2), static_cast<float>(sampling.top_k), 0);
    if (sampling.top_p < 1) search(cuts_.slice(0, 2, 3), 0, sampling.top_p);
    if (sampling.min_p > 0) {
      TensorView<int> cut = cuts_.slice(0, 3, 4);
      steps.push_back(
          lower_cut(cut.partition({1}), ceiling, static_cast<int>(std::log(sampling.min_p) * -ranks_a_nat)));
      ceiling = cut;
    }
    steps.push_back(draw(drawn_.partition({1}), ids_.partition({1}), logits_, maxima_, ceiling, sequence_.position,
                         sampling.temperature, seed_, chunks));
  }
  steps.push_back(advance(sequence_.ids.partition({whole}), sequence_.position.partition({1}),
                          sampling.is_greedy() ? maxima_ : drawn_, ids_, chunks));
  return sequence(steps);
}

}  // namespace tegula::llm
