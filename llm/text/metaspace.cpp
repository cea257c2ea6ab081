#include "text/metaspace.hpp"

#include "text/bpe.hpp"

namespace tegula::llm {
namespace {

bool replaces(const Json& step, std::string_view from, std::string_view to) {
  return step["type"].string() == "Replace" && step["pattern"]["String"].string_or("") == from &&
         step["content"].string() == to;
}

}  // namespace

Metaspace::Metaspace(const Json& json, const TokenizerConfig* config) {
  const std::vector<Json> decoders = json["decoder"]["decoders"].items();
  strips_ = decoders.size() == 4 && decoders[3]["type"].string() == "Strip" && decoders[3]["content"].string() == " " &&
            decoders[3]["start"].integer(0, INT32_MAX) == 1 && decoders[3]["stop"].integer(0, INT32_MAX) == 0;
  if (decoders.size() != (strips_ ? 4 : 3) || !replaces(decoders[0], space_mark, " ") ||
      decoders[1]["type"].string() != "ByteFallback" || decoders[2]["type"].string() != "Fuse")
    json["decoder"].refuse("with byte_fallback, only Replace, ByteFallback, Fuse and Strip are supported");

  if (const Json step = json["pre_tokenizer"]) {
    if (step["type"].string() != "Metaspace" || step["replacement"].string() != space_mark || step["split"].flag(true))
      step.refuse("with byte_fallback, only a Metaspace that does not split is supported");
    if (json["normalizer"]) json["normalizer"].refuse("it is not supported beside Metaspace");
    scheme_ = step["prepend_scheme"].string();
    if (scheme_ != "always" && scheme_ != "first" && scheme_ != "never")
      step["prepend_scheme"].refuse("expected always, first or never");
  } else {
    const std::vector<Json> steps = json["normalizer"]["normalizers"].items();
    const bool prepends =
        steps.size() == 2 && steps[0]["type"].string() == "Prepend" && steps[0]["prepend"].string() == space_mark;
    if (steps.size() != (prepends ? 2 : 1) || !replaces(steps.back(), " ", space_mark))
      json["normalizer"].refuse("with byte_fallback, only Prepend and Replace of the space are supported");
    scheme_ = prepends ? "always" : "never";
    is_normalizer_ = true;
  }
  if (config == nullptr || !config->prepend_scheme) return;
  scheme_ = *config->prepend_scheme;
  is_normalizer_ = false;
  strips_ = scheme_ != "never";
}

std::string Metaspace::spelled(std::string_view text, bool is_first) const {
  const bool has_space = !is_normalizer_ && (text.starts_with(' ') || text.starts_with(space_mark));
  std::string word(!has_space && (scheme_ == "always" || (scheme_ == "first" && is_first)) ? space_mark : "");
  for (const char& byte : text) word += byte == ' ' ? space_mark : std::string_view(&byte, 1);
  return word;
}

}  // namespace tegula::llm
