// Byte-pair encoding of single words.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/json.hpp"

namespace tegula::llm {

inline constexpr int max_token_id = (1 << 22) - 1;
/// SentencePiece's spelling of a space.
inline constexpr std::string_view space_mark = "\u2581";

class Bpe {
 public:
  /// Takes the member "model" of a tokenizer.json.
  explicit Bpe(const Json& json);

  /// Appends to `ids`. Bytes that the vocabulary lacks are dropped, as the tokenizers package drops them.
  void encode(std::string_view word, std::vector<int>& ids) const;

  /// Whether tokens are spelled in characters, as SentencePiece's are, with a token such as <0x0A> for each byte of any
  /// other. Otherwise they are spelled in bytes.
  bool falls_back_to_bytes() const { return falls_back_; }
  bool has_byte(char byte) const { return byte_ids_[static_cast<unsigned char>(byte)] >= 0; }
  /// By a token's spelling in the file, which has a printable character for each byte; -1 if there is none.
  int find(const std::string& spelling) const;
  /// Each token's bytes, by id. An id that no token has is empty.
  std::vector<std::string> token_bytes() const;

 private:
  struct Merge {
    int rank, id;
  };
  static uint64_t pair_key(int left, int right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  }
  std::vector<int> first_symbols(std::string_view word) const;
  void read_merges(const Json& json);

  std::unordered_map<std::string, int> ids_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<std::string, 256> byte_spellings_;
  std::array<int, 256> byte_ids_{};
  bool prefers_whole_words_, falls_back_;
};

}  // namespace tegula::llm
