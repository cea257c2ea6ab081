#include "text/tokenizer.hpp"

#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

constexpr std::size_t max_added_token_bytes = 256;

/// The steps of a stage, which is null, one step, or a Sequence with its steps under `key`.
std::vector<Json> steps_of(const Json& stage, const char* key) {
  if (!stage) return {};
  return stage["type"].string() == "Sequence" ? stage[key].items() : std::vector{stage};
}

}  // namespace

Tokenizer::Tokenizer(const Json& json, const TokenizerConfig* config)
    : bpe_(json["model"]), tokens_(bpe_.token_bytes()) {
  if (bpe_.falls_back_to_bytes()) {
    metaspace_.emplace(json, config);
  } else {
    pre_tokenizer_.emplace(json["pre_tokenizer"]);
    for (const Json& step : steps_of(json["normalizer"], "normalizers")) {
      if (step["type"].string() != "NFC") step["type"].refuse("only NFC is supported");
      normalizes_ = true;
    }
    if (const Json type = json["decoder"]["type"]; type.string() != "ByteLevel")
      type.refuse("only ByteLevel is supported");
    if (config != nullptr && config->prepend_scheme && config->json["add_prefix_space"].flag())
      config->json["add_prefix_space"].refuse("only false is supported");
  }
  AddedBySpelling added;
  for (const Json& token : json["added_tokens"].items()) {
    const auto id = static_cast<int>(token["id"].integer(0, max_token_id));
    add_token({token, token["content"].string(), id, token["special"].flag(), token["normalized"].flag()}, added);
  }
  if (config != nullptr) add_configured_tokens(*config, added);
  for (const auto& [spelling, token] : added) index_token(token);
  for (const Json& step : steps_of(json["post_processor"], "processors")) read_post_processor(step);
}

Tokenizer Tokenizer::read(const std::filesystem::path& folder) {
  const TokenizerConfig config(folder);
  return Tokenizer(Json::read(folder / "tokenizer.json"), &config);
}

void Tokenizer::add_token(AddedToken token, AddedBySpelling& all) {
  const std::string content = token.content;
  if (content.empty() || content.size() > max_added_token_bytes)
    token.source.refuse("expected a token of 1 to ", max_added_token_bytes, " bytes");
  const int known_id = all.contains(content) ? all.at(content).id.value_or(-1) : bpe_.find(content);
  const int id = token.id.value_or(known_id < 0 ? size() : known_id);
  if (id >= size()) tokens_.resize(id + 1);
  if (known_id < 0 ? !tokens_[id].empty() : known_id != id)
    token.source.refuse("the vocabulary disagrees that ", excerpt(content), " has the id ", id);
  if (known_id < 0) tokens_[id] = content;
  token.id = id;
  all.insert_or_assign(content, std::move(token));
}

void Tokenizer::add_configured_tokens(const TokenizerConfig& config, AddedBySpelling& all) {
  for (AddedToken token : config.listed) {
    // transformers would give it the next id, whatever the file says.
    if (token.id > size()) token.source.refuse("a new token must have the next id, which is ", size());
    if (const auto known = all.find(token.content); known != all.end() && known->second.id == token.id) {
      if (!config.overrides_flags) continue;
      token.is_special |= known->second.is_special;
    }
    add_token(std::move(token), all);
  }
  for (const AddedToken& token : config.special) {
    if (!token.content.empty() && !all.contains(token.content)) add_token(token, all);
  }
  for (const auto& [name, spelling] : config.named) {
    const auto known = all.find(spelling);
    if (known == all.end()) continue;
    if (name == "eos_token") end_id_ = known->second.id;
    known->second.is_special |= !(known->second.is_normalized && normalizes_);
  }
}

void Tokenizer::index_token(const AddedToken& token) {
  for (const char* key : {"single_word", "lstrip", "rstrip"}) {
    if (token.source.is_object() && token.source[key].flag()) token.source[key].refuse("only false is supported");
  }
  const int id = token.id.value_or(0);
  const bool is_normalized = token.is_normalized && normalizes_;
  // Normalising loses track of which bytes came from a message.
  if (token.is_special && is_normalized) token.source.refuse("a special token cannot be normalised");
  if (token.is_normalized && metaspace_ && metaspace_->is_normalizer())
    token.source.refuse("a token cannot be normalised where a normaliser marks the spaces");
  if (token.is_special) special_ids_.insert(id);
  AddedTokens& added = token.is_normalized ? added_after_normalizing_ : added_;
  const std::string spelling = is_normalized ? to_nfc(token.content) : token.content;
  added.ids.emplace(spelling, id);
  added.lengths[static_cast<unsigned char>(spelling[0])].insert(spelling.size());
}

void Tokenizer::read_post_processor(const Json& json) {
  const std::string& type = json["type"].string();
  if (type == "ByteLevel") return;  // it only adjusts offsets
  if (type != "TemplateProcessing") json["type"].refuse("only ByteLevel and TemplateProcessing are supported");
  if (!prefix_.empty() || !suffix_.empty()) json.refuse("only one step may add tokens");
  int texts = 0;
  for (const Json& piece : json["single"].items()) {
    texts += piece.has("Sequence");
    if (piece.has("Sequence")) continue;
    for (const Json& id : json["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"].items()) {
      (texts == 0 ? prefix_ : suffix_).push_back(static_cast<int>(id.integer(0, size() - 1)));
    }
    if (prefix_.size() + suffix_.size() > 64) json["single"].refuse("it may add 64 tokens at most");
  }
  if (texts != 1) json["single"].refuse("expected the text exactly once");
}

bool Tokenizer::stays_text(int id, MarkedText::Source source) const {
  if (is_special(id)) return source != MarkedText::Source::chat_template;
  // Qwen does not list </tool_response> as special. Other added tokens are words or runs of spaces.
  const std::string& spelling = tokens_[id];
  const bool is_tag =
      (spelling.starts_with('<') && spelling.ends_with('>')) || (spelling.starts_with('[') && spelling.ends_with(']'));
  return is_tag && source == MarkedText::Source::tool_result;
}

void Tokenizer::encode_around(const AddedTokens& added, const MarkedText& text, std::vector<int>& ids,
                              const std::function<void(const MarkedText&)>& encode_between) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    for (const std::size_t length : added.lengths[static_cast<unsigned char>(text.bytes()[at])]) {
      if (length > text.size() - at) continue;
      const auto found = added.ids.find(text.bytes().substr(at, length));
      if (found == added.ids.end() || stays_text(found->second, text.source(at, at + length))) continue;
      if (at > done) encode_between(text.part(done, at));
      ids.push_back(found->second);
      done = at + length;
      break;
    }
  }
  if (text.size() > done) encode_between(text.part(done, text.size()));
}

std::vector<int> Tokenizer::encode(const MarkedText& text) const {
  if (text.size() > max_text_bytes) throw Error(joined("the text is over the limit of ", max_text_bytes, " bytes"));
  check_utf8(text.bytes(), "the text");
  std::vector<int> ids;
  encode_around(added_, text, ids, [&](const MarkedText& raw) {
    encode_around(added_after_normalizing_, normalizes_ ? to_nfc(raw.bytes()) : raw, ids, [&](const MarkedText& plain) {
      if (metaspace_) return bpe_.encode(metaspace_->spelled(plain.bytes(), ids.empty()), ids);
      for (const std::string_view word : pre_tokenizer_->split(plain.bytes())) bpe_.encode(word, ids);
    });
  });
  return ids;
}

std::vector<int> Tokenizer::encode_document(const MarkedText& text) const {
  std::vector<int> ids = encode(text);
  ids.insert(ids.begin(), prefix_.begin(), prefix_.end());
  ids.insert(ids.end(), suffix_.begin(), suffix_.end());
  return ids;
}

}  // namespace tegula::llm
