#include "text/tokenizer_config.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "text/bpe.hpp"

namespace tegula::llm {
namespace {

std::string tokenizer_class(const Json& config, const Json& model) {
  const std::string type = model["model_type"].string_or("");
  if (type == "mistral" && !config["auto_map"]) return "PreTrainedTokenizer";  // whatever its files name
  const bool is_qwen = type.starts_with("qwen");
  std::string name = config["tokenizer_class"].string_or(
      model["tokenizer_class"].string_or(is_qwen ? "Qwen2Tokenizer" : "PreTrainedTokenizer"));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return name == "TokenizersBackend" ? "PreTrainedTokenizer" : name;
}

/// The names that a class of transformers gives to <|endoftext|>, unless the files say otherwise.
std::vector<std::string> default_names(const std::string& kind) {
  if (kind == "GPT2Tokenizer") return {"bos_token", "eos_token", "unk_token"};
  if (kind == "Qwen2Tokenizer") return {"eos_token", "unk_token", "pad_token"};
  return {};
}

void refuse_unsupported_tokenizing(const Json& config, const Json& model, const std::string& kind) {
  const auto allow_only_false = [&](const char* key) {
    if (config[key].flag()) config[key].refuse("only false is supported");
  };
  const bool is_generic = kind == "PreTrainedTokenizer";  // which takes tokenizer.json as it is
  allow_only_false("split_special_tokens");
  if (!is_generic && kind != "LlamaTokenizer") allow_only_false("add_prefix_space");
  if (!model["transformers_version"]) allow_only_false("fix_mistral_regex");
  if (config["clean_up_tokenization_spaces"].flag())
    allow_only_false("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");
  if (config["fast_tokenizer_files"]) config["fast_tokenizer_files"].refuse("only tokenizer.json is read");
  const Json code = config["auto_map"];
  if (!is_generic && default_names(kind).empty() && (code.is_array() || code["AutoTokenizer"]))
    code.refuse("a tokenizer in the model's own Python code is not supported");
}

AddedToken special_token(const Json& json) {
  if (json.is_string()) return {json, json.string(), std::nullopt, true, false};
  return {json, json["content"].string(), std::nullopt, true, json["normalized"].flag()};
}

AddedToken listed_token(const std::string& key, const Json& json) {
  int id = -1;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (error != std::errc{} || end != key.data() + key.size() || id < 0 || id > max_token_id)
    json.refuse("expected an id from 0 to ", max_token_id, " as its key");
  const bool is_special = json["special"].flag();
  return {json, json["content"].string(), id, is_special, json["normalized"].flag(!is_special)};
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::filesystem::path& folder)
    : json(Json::read_if_present(folder / "tokenizer_config.json")), overrides_flags(json.has("added_tokens_decoder")) {
  const Json model = Json::read_if_present(folder / "config.json");
  const std::string kind = tokenizer_class(json, model);
  refuse_unsupported_tokenizing(json, model, kind);
  if (kind == "LlamaTokenizer")
    prepend_scheme = !json["add_prefix_space"].flag(true) ? "never" : json["legacy"].flag() ? "always" : "first";

  // added_tokens_decoder replaces the two older files.
  const auto older = [&](const char* name) {
    return overrides_flags ? Json::parse("{}", folder / name) : Json::read_if_present(folder / name);
  };
  const Json map = older("special_tokens_map.json");
  const auto give_name = [&](const std::string& name, const Json& token) {
    if (!token || named.contains(name)) return;
    special.push_back(special_token(token));
    named[name] = special.back().content;
  };
  for (const char* name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
    give_name(name, (map.has(name) ? map : json)[name]);
  for (const Json& file : {map, json}) {
    for (const auto& [name, value] : file.members()) {
      const bool is_token = value.is_string() || (value.is_object() && value["content"]);
      if (is_token && name.ends_with("_token") && (!map.has(name) || map[name])) give_name(name, value);
    }
    if (!file["extra_special_tokens"].is_object()) continue;
    for (const auto& [name, value] : file["extra_special_tokens"].members()) give_name(name, value);
  }
  for (const std::string& name : default_names(kind)) {
    if (!map.has(name) && !json.has(name)) named[name] = "<|endoftext|>";
  }

  const Json extra = json[json.has("extra_special_tokens") ? "extra_special_tokens" : "additional_special_tokens"];
  const bool has_list = extra.is_array() || map["extra_special_tokens"].is_array();
  for (const Json& list : {extra, map[has_list ? "extra_special_tokens" : "additional_special_tokens"]}) {
    if (!list.is_array()) continue;
    for (const Json& token : list.items()) special.push_back(special_token(token));
  }

  for (const auto& [key, token] : json["added_tokens_decoder"].members()) listed.push_back(listed_token(key, token));
  std::set<std::string> special_spellings;
  for (const AddedToken& token : special) special_spellings.insert(token.content);
  for (const auto& [content, id] : older("added_tokens.json").members()) {
    const bool is_special = special_spellings.contains(content);
    listed.push_back({id, content, static_cast<int>(id.integer(0, max_token_id)), is_special, !is_special});
  }
  std::sort(listed.begin(), listed.end(), [](const AddedToken& a, const AddedToken& b) { return a.id < b.id; });
}

}  // namespace tegula::llm
