// The tokens that tokenizer_config.json, special_tokens_map.json and added_tokens.json add to a tokenizer.json or give
// names to, with the precedence that transformers gives those files.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/json.hpp"

namespace tegula::llm {

struct AddedToken {
  Json source;  // an object with the token's flags, or its spelling or id alone
  std::string content;
  std::optional<int> id;
  bool is_special = false;
  bool is_normalized = false;
};

struct TokenizerConfig {
  /// Each file is optional. It refuses a setting that would change the ids or the text in a way that Tokenizer cannot.
  explicit TokenizerConfig(const std::filesystem::path& folder);

  Json json;                        // tokenizer_config.json
  std::vector<AddedToken> listed;   // in order of id
  bool overrides_flags = false;     // of the tokens that tokenizer.json has too
  std::vector<AddedToken> special;  // without ids, in the order in which new ones get theirs
  /// For a byte-fallback tokenizer, if transformers would replace what tokenizer.json says of spaces.
  std::optional<std::string> prepend_scheme;
  /// Spellings by the names that a template knows them by, such as eos_token.
  std::map<std::string, std::string> named;
};

}  // namespace tegula::llm
