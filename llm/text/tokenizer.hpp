// Text to token ids and back, as the tokenizers package does it for a BPE tokenizer.json.
#pragma once

#include <functional>
#include <set>

#include "text/bpe.hpp"
#include "text/marked_text.hpp"
#include "text/metaspace.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/tokenizer_config.hpp"

namespace tegula::llm {

inline constexpr std::size_t max_text_bytes = 16 << 20;

class Tokenizer {
 public:
  /// Refuses a pipeline with any step that it does not know.
  explicit Tokenizer(const Json& json, const TokenizerConfig* config = nullptr);
  /// From tokenizer.json and the files beside it.
  static Tokenizer read(const std::filesystem::path& folder);

  /// The text alone, as for a rendered chat, which has its own first token.
  std::vector<int> encode(const MarkedText& text) const;
  /// With the tokens that the file puts around a text, such as Llama's <|begin_of_text|>.
  std::vector<int> encode_document(const MarkedText& text) const;

  /// May begin or end inside a character: see Utf8Stream.
  const std::string& bytes_of(int id) const { return tokens_.at(id); }
  bool is_special(int id) const { return special_ids_.contains(id); }
  /// Of the token that the files name as eos_token.
  std::optional<int> end_id() const { return end_id_; }
  /// Encoding drops a byte that has no token.
  bool has_byte(char byte) const { return bpe_.has_byte(byte); }
  /// Whether a space at the start of a text only marks its first word, and is not part of it.
  bool strips_first_space() const { return metaspace_ && metaspace_->strips_first_space(); }
  /// One more than the highest id.
  int size() const { return static_cast<int>(tokens_.size()); }

 private:
  /// Tokens that are found in the text before it is split into words.
  struct AddedTokens {
    std::unordered_map<std::string, int> ids;
    std::array<std::set<std::size_t, std::greater<>>, 256> lengths;  // by first byte, longest first
  };
  using AddedBySpelling = std::map<std::string, AddedToken>;
  void add_token(AddedToken token, AddedBySpelling& all);
  void add_configured_tokens(const TokenizerConfig& config, AddedBySpelling& all);
  void index_token(const AddedToken& token);
  void read_post_processor(const Json& json);
  /// Whether text from there may not spell that added token.
  bool stays_text(int id, MarkedText::Source source) const;
  void encode_around(const AddedTokens& added, const MarkedText& text, std::vector<int>& ids,
                     const std::function<void(const MarkedText&)>& encode_between) const;

  Bpe bpe_;
  // It has exactly one of these two.
  std::optional<PreTokenizer> pre_tokenizer_;
  std::optional<Metaspace> metaspace_;
  bool normalizes_ = false;
  AddedTokens added_, added_after_normalizing_;
  std::vector<std::string> tokens_;
  std::set<int> special_ids_;
  std::optional<int> end_id_;
  std::vector<int> prefix_, suffix_;
};

}  // namespace tegula::llm
