// tegula-llm batch: answers a file of requests, and goes on where an earlier run stopped.
#include "cli/batch_file.hpp"
#include "cli/console.hpp"
#include "cli/local_model.hpp"
#include "hub/hub.hpp"
#include "server/completion.hpp"

namespace tegula::llm {
namespace {

using Answered = std::vector<std::pair<const BatchItem*, Answer>>;

class Collector final : public Responder {
 public:
  Collector(const BatchItem& item, Answered& answered) : item_(item), answered_(answered) {}
  void send(Answer answer) override { answered_.emplace_back(&item_, std::move(answer)); }
  void stream(std::string /*events*/, bool /*is_last*/) override { throw InternalError("a batch has no streams"); }
  bool is_gone() const override { return false; }

 private:
  const BatchItem& item_;
  Answered& answered_;
};

std::string settings_of(const Options& options, const LocalModel& model) {
  const auto shown = [](const auto&... flags) { return (joined(flags ? joined(*flags) : "", ' ') + ...); };
  const GenerationFlags& flags = options.generation;
  std::string text =
      joined(options.model, ' ', options.served_name.value_or(""), ' ', model.context, ' ', options.quantize_bits, ' ',
             shown(options.thinks, flags.max_tokens, flags.temperature, flags.top_k, flags.top_p, flags.min_p,
                   flags.repetition_penalty));
  for (const std::string& name : flags.ignored) text += ' ' + name;
  return text;
}

void start_item(const BatchItem& item, const ServedModel& model, Engine& engine, Answered& answered) try {
  if (item.fault) throw ApiError(*item.fault);
  Job job = read_job(model, item.route, item.body);
  if (job.is_streamed) throw ApiError(400, "a batch cannot be streamed", "", "stream");
  for (Request& request : requests_for(model, std::move(job), std::make_shared<Collector>(item, answered)))
    engine.add(std::move(request));
} catch (const ApiError& error) {
  answered.emplace_back(&item, error.answer());
}

}  // namespace

int batch_command(const Options& options) {
  const LocalModel model(options, find_model(options.model));
  const ServedModel served = model.served(options);
  const std::vector<BatchItem> items = read_batch(options.input, settings_of(options, model));
  BatchResults results(options.output);
  results.refuse_others_than(items);
  std::vector<const BatchItem*> left;
  int64_t failures = 0;
  for (const BatchItem& item : items) {
    const std::optional<int> status = results.earlier_status(item);
    if (!status) left.push_back(&item);
    failures += status && *status != 200;
  }
  std::size_t done = items.size() - left.size();
  if (done > 0) warn(joined(options.output, " has ", done, " of the ", items.size(), " results already"));

  if (!left.empty()) {
    Answered answered;
    const Device device = device_of(options);
    const std::unique_ptr<Engine> engine = model.load(options, device, true);
    const Interrupts interrupts;
    Progress progress(true);
    for (auto next = left.begin(); done < items.size() && !Interrupts::has_come();) {
      while (next != left.end() && engine->stats().waiting < batch_size(options, device))
        start_item(**next++, served, *engine, answered);
      try {
        engine->step();
      } catch (const Error&) {
        // The requests that a lost device has failed get no result, and so are tried again.
        if (Interrupts::has_come()) break;
        throw;
      }
      for (const auto& [item, answer] : std::exchange(answered, {})) {
        results.add(*item, answer);
        failures += answer.status != 200;
        ++done;
      }
      progress.show(joined(done, " of ", items.size(), " requests, ", engine->stats().generated_tokens, " tokens"));
    }
  }
  warn(joined(done, " of ", items.size(), " requests have their results in ", options.output,
              failures > 0 ? joined("; ", failures, " of those are errors") : "",
              done < items.size() ? "; run the same command to go on" : ""));
  return done < items.size() ? exit_interrupted : failures > 0 ? exit_error : 0;
}

}  // namespace tegula::llm
