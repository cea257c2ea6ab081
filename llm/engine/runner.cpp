#include "engine/runner.hpp"

#include <future>
#include <thread>

#include "engine/engine.hpp"
#include "engine/memory.hpp"
#include "engine/tiles.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

constexpr Sampler::Needs every_need{true, true, true, true};

/// Rounds `tokens` up to the length that a lone step's attention is built for. Each bucket needs a graph, so there are
/// few.
int64_t bucket_for(int64_t tokens) {
  const auto unit = std::max<int64_t>(128, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))) / 8);
  return count_tiles(tokens, unit) * unit;
}

EngineOptions completed(EngineOptions options, const Device& device, const ModelConfig& config) {
  if (options.max_sequences < 1 || options.max_sequences > max_batch)
    throw Error(joined("a batch may have from 1 to ", max_batch, " sequences, not ", options.max_sequences));
  if (options.cache_tokens != 0 && options.cache_tokens < options.context) {
    throw Error(joined("a cache of ", options.cache_tokens, " tokens cannot hold a context of ", options.context,
                       "; enlarge the cache, or shorten the context"));
  }
  if (options.real_tokens == 0) options.real_tokens = config.vocabulary;
  if (options.step_tokens == 0) options.step_tokens = prompt_chunk(device);
  options.step_tokens = std::clamp(options.step_tokens, options.max_sequences,
                                   options.max_sequences * std::clamp<int64_t>(options.context, 1, max_context));
  return options;
}

}  // namespace

Runner::Offsets::Offsets(int64_t tokens, int64_t sequences, int64_t context)
    // Attention chooses its splits by the table's width, up to 64 pages. So every context gets the same kernels.
    : width(std::max<int64_t>(4 * count_tiles(std::min(context, max_context), 4 * page_tokens), 64)), size(0) {
  const auto take = [&](int64_t count) { return std::exchange(size, size + 4 * count_tiles(count, 4)); };
  ids = take(tokens), positions = take(tokens), slots = take(tokens);
  starts = take(sequences + 1), lengths = take(sequences), last_rows = take(sequences), cursors = take(sequences);
  settings = take(sequences * Sampler::setting_count);
  pages = take(sequences * width);
}

Runner::Runner(const Device& device, const ModelConfig& config, const Checkpoint* checkpoint,
               const EngineOptions& options)
    : device_(device),
      options_(completed(options, device, config)),
      offsets_(padded(options_.step_tokens), padded(options_.max_sequences), options_.context),
      plan_(Tensor<int>::zeros(device, {offsets_.size}).view()),
      inputs_(make_inputs(config)),
      sampler_(inputs_, options_.real_tokens),
      transformer_(Transformer::load(config, checkpoint, inputs_, options_)),
      stream_(device) {
  const auto pinned = [&]<class T>(const TensorView<T>& like) {
    return Tensor<T>::pinned(device, like.shape()).view();
  };
  for (int turn = 0; turn < 2; ++turn) {
    staging_.push_back({pinned(plan_), pinned(inputs_.picks), pinned(sampler_.top_ids), pinned(sampler_.logprobs),
                        pinned(sampler_.top_logprobs)});
    ops::fill(staging_.back().plan, 0).sync();
  }
  if (device.is_gpu()) plan_warm_up();
}

SchedulerLimits Runner::limits() const {
  // A GPU pauses for each copy to or from the host, so a sequence that is alone takes the steps of about 4 ms at once.
  const int64_t repeats = std::clamp<int64_t>(12'000'000'000 / transformer_->step_bytes(), 1, pick_history);
  return {options_.context, transformer_->pages(), options_.max_sequences, options_.step_tokens,
          device_.is_gpu() ? repeats : 1};
}

/// On a GPU each number of rows could need its own kernels and graph, so only a few numbers are used.
int64_t Runner::padded(int64_t rows) const {
  if (!device_.is_gpu() || rows == 0) return rows;
  const auto count = static_cast<uint64_t>(rows);
  if (rows <= 32) return std::max<int64_t>(static_cast<int64_t>(std::bit_ceil(count)), 8);
  const int64_t unit = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(count)) / 4, 32);
  return count_tiles(rows, unit) * unit;
}

StepInputs Runner::make_inputs(const ModelConfig& config) {
  const int64_t tokens = padded(options_.step_tokens), sequences = padded(options_.max_sequences);
  const auto part = [&](int64_t first, int64_t count) { return plan_.slice(0, first, first + count); };
  const auto table = [&](int64_t first, int64_t width) {
    return part(first, sequences * width).reshape({sequences, width});
  };
  return {part(offsets_.ids, tokens),
          part(offsets_.positions, tokens),
          part(offsets_.slots, tokens),
          part(offsets_.starts, sequences + 1),
          part(offsets_.lengths, sequences),
          table(offsets_.pages, offsets_.width),
          part(offsets_.last_rows, sequences),
          part(offsets_.cursors, sequences),
          table(offsets_.settings, Sampler::setting_count),
          Tensor<int>::zeros(device_, {sequences, pick_history}).view(),
          allocate<float>(device_, {sequences, config.vocabulary})};
}

StepShape Runner::shape_of(const Step& step) const {
  StepShape shape{.is_decode = true};
  for (const Step::Piece& piece : step.pieces) {
    const int64_t tokens = piece.end - piece.begin;
    shape.is_decode = shape.is_decode && tokens == 1 && piece.predicts;
    if (!shape.is_decode && (!device_.is_gpu() || step.pieces.size() == 1))
      shape.gathered.push_back({shape.sequences, shape.tokens, tokens, piece.end});
    shape.tokens += tokens;
    shape.sequences += 1;
    shape.predictions += piece.predicts;
  }
  shape.tokens = padded(shape.tokens);
  shape.sequences = padded(shape.sequences);
  // At most one sequence does not predict, and a GPU would need another graph to leave its row out.
  if (device_.is_gpu() && shape.predictions > 0) shape.predictions = shape.sequences;
  return shape;
}

void Runner::write_plan(const Step& step, const StepShape& shape, std::span<int> plan) const {
  const auto set = [&](int64_t first, int64_t index, int64_t value) { plan[first + index] = static_cast<int>(value); };
  const auto set_token = [&](int64_t index, int64_t id, int64_t position, int64_t slot) {
    set(offsets_.ids, index, id), set(offsets_.positions, index, position), set(offsets_.slots, index, slot);
  };
  const auto set_prediction = [&](int64_t row, int64_t token, int64_t position, const Sampling& sampling, int slot) {
    set(offsets_.last_rows, row, token), set(offsets_.cursors, row, position);
    Sampler::write_settings(sampling, slot, plan.subspan(offsets_.settings + row * Sampler::setting_count));
  };
  int64_t token = 0, index = 0;
  int row = 0;
  for (const Step::Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    const std::vector<int>& pages = sequence.table.pages;
    set(offsets_.starts, index, token), set(offsets_.lengths, index, piece.end);
    std::copy(pages.begin(), pages.end(), &plan[offsets_.pages + index++ * offsets_.width]);
    for (int64_t at = piece.begin; at < piece.end; ++at) {
      const int64_t id =
          at < std::ssize(sequence.ids) ? sequence.ids[at] : -1 - (sequence.row * pick_history + at % pick_history);
      set_token(token++, id, at, pages[at / page_tokens] * page_tokens + at % page_tokens);
    }
    if (!piece.predicts) continue;
    sequence.row = row;
    set_prediction(row++, token - 1, piece.end - 1, sequence.request.sampling, sequence.slot);
  }
  // Padding has no keys, and writes none.
  for (; index < shape.sequences; ++index) set(offsets_.starts, index, token), set(offsets_.lengths, index, 0);
  set(offsets_.starts, index, token);
  while (token < shape.tokens) set_token(token++, 0, 0, -1);
  while (row < shape.predictions) set_prediction(row++, 0, 0, {}, -1);
}

/// Reads the token at the first cursor and picks the next, in one chain of kernels.
Graph<> Runner::lone_graph(int64_t bucket, const Sampler::Needs& needs) {
  return transformer_->decode_alone(bucket).then(sampler_.pick(1, needs)).then(transformer_->append_alone()).capture();
}

Operation<> Runner::step_alone(int64_t position, const Sampler::Needs& needs) {
  const std::pair key(bucket_for(position + 1), needs);
  if (!lone_steps_.contains(key)) lone_steps_.emplace(key, lone_graph(key.first, needs));
  return lone_steps_.at(key).replay();
}

/// A graph keeps the temporaries of all its layers. Where memory is too short for that, there is no graph.
Operation<> Runner::captured(const StepShape& shape) {
  Operation<> step = transformer_->forward(shape);
  try {
    const Graph<> graph = step.capture();
    if (!device_.is_gpu() || can_allocate(device_, int64_t{512} << 20)) return graph.replay();
  } catch (const Error& error) {
    if (!is_out_of_memory(error)) throw;
  }
  return step;
}

Operation<> Runner::batch(const StepShape& shape) {
  if (!shape.gathered.empty()) return transformer_->forward(shape);  // which is for its exact lengths
  const std::tuple key(shape.is_decode, shape.tokens, shape.sequences);
  std::unique_lock lock(batches_mutex_);
  if (const auto found = batches_.find(key); found != batches_.end()) return found->second;
  lock.unlock();
  const Operation<> step = captured(shape);
  lock.lock();
  return batches_.emplace(key, step).first->second;
}

Runner::Submitted Runner::submit(Step step) {
  const StepShape shape = shape_of(step);
  Staging& staging = staging_[turn_ ^= 1];
  ops::on_host(staging.plan, [&](std::span<int> plan) { write_plan(step, shape, plan); }).sync();
  const int64_t used = offsets_.pages + std::ssize(step.pieces) * offsets_.width;
  std::vector<Operation<>> work{ops::copy(plan_.slice(0, 0, used), staging.plan.slice(0, 0, used))};
  for (const PageCopy& copy : step.copies) work.push_back(transformer_->copy_page(copy.from, copy.to));

  Sampler::Needs needs;
  int64_t predictions = 0;
  bool wants_logprobs = false;
  for (const Step::Piece& piece : step.pieces) {
    const Sequence& sequence = *piece.sequence;
    const Request& request = sequence.request;
    if (piece.is_first)
      work.push_back(sampler_.prepare(sequence.slot, request.sampling, sequence.ids, std::ssize(request.prompt)));
    if (!piece.predicts) continue;
    needs.add(request.sampling);
    wants_logprobs = wants_logprobs || request.top_logprobs;
    ++predictions;
  }
  int64_t rows = shape.predictions;
  if (shape.is_decode && predictions == 1) {
    rows = 1;
    for (int64_t i = 0; i < step.repeats; ++i) work.push_back(step_alone(step.pieces[0].begin + i, needs));
  } else {
    work.push_back(batch(shape));
    if (rows > 0) work.push_back(sampler_.pick(rows, needs));
  }

  const auto download = [&](auto to, auto from) {
    work.push_back(ops::copy(to.slice(0, 0, predictions), from.slice(0, 0, predictions)));
  };
  if (wants_logprobs) {
    work.push_back(sampler_.find_logprobs(rows));
    download(staging.logprobs, sampler_.logprobs);
    download(staging.top_logprobs, sampler_.top_logprobs);
    download(staging.top_ids, sampler_.top_ids);
  }
  if (predictions > 0) download(staging.picks, inputs_.picks);
  Submitted submitted{std::move(step), predictions, turn_, nullptr};
  if (device_.is_gpu()) {
    submitted.future = std::make_shared<Future<>>(sequence(work).submit(stream_));
  } else {
    sequence(work).sync();
  }
  return submitted;
}

std::vector<Token> Runner::collect(const Submitted& submitted) {
  if (submitted.future) submitted.future->get();
  const Staging& staging = staging_[submitted.turn];
  const auto read = [&](const auto& rows) { return rows.slice(0, 0, submitted.predictions).to_vector(); };
  const std::vector<int> picks = read(staging.picks);
  std::vector<int> top_ids;
  std::vector<float> logprobs, top_logprobs;
  std::vector<Token> tokens;
  int64_t row = 0;
  for (const Step::Piece& piece : submitted.step.pieces) {
    if (!piece.predicts) continue;
    for (int64_t i = 0; i < submitted.step.repeats; ++i)
      tokens.emplace_back().id = picks[row * pick_history + (piece.end + i) % pick_history];
    if (const std::optional<int> count = piece.sequence->request.top_logprobs) {
      if (logprobs.empty())
        logprobs = read(staging.logprobs), top_logprobs = read(staging.top_logprobs), top_ids = read(staging.top_ids);
      tokens.back().logprob = logprobs[row];
      const int64_t width = staging.top_ids.extent(1);
      for (int64_t i = 0; i < std::min<int64_t>({*count, width, options_.real_tokens}); ++i)
        tokens.back().likeliest.push_back({top_ids[row * width + i], top_logprobs[row * width + i]});
    }
    ++row;
  }
  return tokens;
}

std::vector<float> Runner::first_logits() { return inputs_.logits.slice(0, 0, 1).to_vector(); }

std::vector<StepShape> Runner::every_shape() const {
  std::vector<StepShape> shapes;
  const int64_t most_tokens = inputs_.ids.size(), most_sequences = inputs_.lengths.size();
  for (int64_t rows = padded(1); rows <= most_sequences; rows = padded(rows + 1))
    shapes.push_back({rows, rows, rows, true});
  for (int64_t tokens = padded(1); tokens <= most_tokens; tokens = padded(tokens + 1)) {
    for (int64_t rows = padded(1); rows <= std::min(tokens, most_sequences); rows = padded(rows + 1))
      shapes.push_back({tokens, rows, rows});
    // Attention's code also depends on whether the queries and the keys fill their last tiles.
    for (const int64_t count : {std::min(tokens, options_.context), std::min(tokens, options_.context) - 1}) {
      for (const int64_t length : {count, count + 1, count_tiles(count, 128) * 128}) {
        if (count > 0 && length <= options_.context)
          shapes.push_back({tokens, padded(1), padded(1), false, {{0, 0, count, length}}});
      }
    }
  }
  return shapes;
}

/// A capture compiles its kernels, and runs nothing.
void Runner::plan_warm_up() {
  for (int64_t bucket = 128; bucket < 2 * std::min<int64_t>(options_.context, 8192); bucket *= 2)
    cold_.emplace_back(
        [this, bucket] { std::ignore = lone_graph(std::min(bucket, bucket_for(options_.context)), {}); });
  for (const int64_t rows : {int64_t{1}, padded(1)})
    cold_.emplace_back(
        [this, rows] { std::ignore = sampler_.pick(rows, every_need).then(sampler_.find_logprobs(rows)).capture(); });
  // Attention's kernels depend on the sequences and the matmuls' on the tokens, so few of the pairs bring new ones.
  // Only the commonest graphs are kept, and they get their memory first.
  const std::vector<StepShape> shapes = every_shape();
  const auto is_common = [&](const StepShape& shape) { return shape.is_decode || shape.tokens == inputs_.ids.size(); };
  for (const StepShape& shape : shapes) {
    if (is_common(shape) && shape.gathered.empty()) cold_.emplace_back([this, shape] { std::ignore = batch(shape); });
  }
  for (const StepShape& shape : shapes) {
    if (shape.gathered.empty() ? !is_common(shape) && shape.sequences == padded(1) : is_common(shape))
      cold_.emplace_back([this, shape] { std::ignore = captured(shape); });
  }
}

bool Runner::warm_up() {
  std::vector<std::future<void>> captures;
  for (; !cold_.empty() && captures.size() < std::clamp(std::thread::hardware_concurrency(), 1U, 16U);
       cold_.pop_front())
    captures.push_back(std::async(std::launch::async, cold_.front()));
  for (std::future<void>& capture : captures) capture.get();
  return !cold_.empty();
}

void Runner::launch_every_kernel() {
  transformer_->copy_page(0, 1).sync();
  for (const StepShape& shape : every_shape()) {
    captured(shape)
        .then(sampler_.pick(shape.predictions, every_need))
        .then(sampler_.find_logprobs(shape.predictions))
        .sync();
  }
  // These run as graphs, so that a bundle learns what each kernel can prefetch.
  for (int64_t bucket = 0; bucket < options_.context; bucket = bucket_for(bucket + 1)) step_alone(bucket, {}).sync();
  step_alone(0, every_need).then(sampler_.find_logprobs(1)).sync();
}

}  // namespace tegula::llm
