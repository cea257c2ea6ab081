// tegula-llm perplexity: how well a model predicts a text, which shows what quantising costs.
#include <algorithm>
#include <cmath>

#include "cli/console.hpp"
#include "cli/local_model.hpp"
#include "cli/prompt.hpp"
#include "hub/hub.hpp"

namespace tegula::llm {

int perplexity_command(const Options& options) {
  Prompt prompt(options);
  const LocalModel model(options, find_model(options.model));
  const std::vector<int> ids = model.tokenizer.encode_document(prompt.text());
  if (ids.size() < 2 || std::ssize(ids) > model.context)
    throw Error(joined("the text has ", ids.size(), " tokens, but must have from 2 to the context of ", model.context));
  if (const int id = std::ranges::max(ids); id >= model.config.vocabulary)
    refuse_file(model.folder / "tokenizer.json", "it gives the id ", id, ", which the model lacks");
  const std::unique_ptr<Engine> engine = model.load(options, device_of(options), false);
  const std::size_t count = ids.size() - 1;
  double nats = 0;
  {
    Progress progress;
    for (std::size_t i = 1; i <= count; ++i) {
      const std::vector<float> logits = engine->logits_after(std::span(ids).first(i));
      const float top = std::ranges::max(logits);
      double total = 0;
      for (const float logit : logits) total += std::exp(logit - top);
      nats += std::log(total) + top - logits[ids[i]];
      progress.show(joined(i, " of ", count, " tokens"));
    }
  }
  const double perplexity = std::exp(nats / static_cast<double>(count));
  print(options.prints_json ? joined(R"({"perplexity": )", perplexity, R"(, "tokens": )", count, "}\n")
                            : joined("perplexity ", perplexity, ", over ", count, " tokens\n"));
  return 0;
}

}  // namespace tegula::llm
