#include "text/bpe.hpp"

#include <queue>

#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

/// Printable Latin-1 stands for itself, and the other bytes take the characters from U+0100 on.
std::u32string byte_alphabet() {
  std::u32string alphabet;
  for (char32_t byte = 0, spare = 0x100; byte < 256; ++byte) {
    alphabet += (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
  }
  return alphabet;
}

}  // namespace

Bpe::Bpe(const Json& json)
    : prefers_whole_words_(json["ignore_merges"].flag()), falls_back_(json["byte_fallback"].flag()) {
  if (json["type"].string_or("BPE") != "BPE") json["type"].refuse("only BPE is supported");
  if (json["dropout"] && json["dropout"].number(0, 1) > 0) json["dropout"].refuse("it is not supported");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!json[key].string_or("").empty()) json[key].refuse("it is not supported");
  }

  std::vector<bool> is_taken(max_token_id + 1);
  for (const auto& [spelling, entry] : json["vocab"].members()) {
    const auto id = static_cast<int>(entry.integer(0, max_token_id));
    if (is_taken[id]) entry.refuse("another token has this id");
    is_taken[id] = true;
    ids_.emplace(spelling, id);
  }
  if (ids_.empty()) json["vocab"].refuse("it must list the tokens");
  const std::u32string alphabet = byte_alphabet();
  const std::string_view digits = "0123456789ABCDEF";
  for (int byte = 0; byte < 256; ++byte) {
    byte_spellings_[byte] =
        falls_back_ ? joined("<0x", digits[byte / 16], digits[byte % 16], '>') : utf8_of(alphabet[byte]);
    byte_ids_[byte] = find(byte_spellings_[byte]);
    if (byte_ids_[byte] < 0 && falls_back_)
      json["byte_fallback"].refuse("the vocabulary lacks ", byte_spellings_[byte]);
    if (byte_ids_[byte] < 0 && json["unk_token"])
      json["unk_token"].refuse("a token for unknown bytes is not supported");
  }
  read_merges(json["merges"]);
}

void Bpe::read_merges(const Json& json) {
  if (!json) json.refuse("expected an array");
  int rank = 0;
  for (const Json& merge : json.items()) {
    std::string left, right;
    if (merge.is_string()) {  // "a b", as before tokenizers 0.20
      const std::size_t space = merge.string().find(' ');
      left = merge.string().substr(0, space);
      if (space != std::string::npos) right = merge.string().substr(space + 1);
    } else if (const std::vector<Json> pair = merge.items(); pair.size() == 2) {
      left = pair[0].string(), right = pair[1].string();
    }
    if (left.empty() || right.empty()) merge.refuse("expected two tokens");
    const auto id_of = [&](const std::string& spelling) {
      const int id = find(spelling);
      if (id < 0) merge.refuse("the vocabulary lacks ", excerpt(spelling));
      return id;
    };
    merges_[pair_key(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
}

int Bpe::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? -1 : found->second;
}

std::vector<std::string> Bpe::token_bytes() const {
  const std::u32string alphabet = byte_alphabet();
  std::vector<std::string> tokens;
  for (const auto& [spelling, id] : ids_) {
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    for (const char32_t letter : code_points(spelling)) {
      if (falls_back_) {
        tokens[id] += utf8_of(letter) == space_mark ? " " : utf8_of(letter);
        continue;
      }
      const std::size_t byte = alphabet.find(letter);
      if (byte == alphabet.npos) {
        tokens[id] = spelling;
        break;
      }
      tokens[id] += static_cast<char>(byte);
    }
  }
  for (int byte = 0; falls_back_ && byte < 256; ++byte) tokens[byte_ids_[byte]] = {static_cast<char>(byte)};
  return tokens;
}

std::vector<int> Bpe::first_symbols(std::string_view word) const {
  std::vector<int> ids;
  const auto add_bytes = [&](std::string_view bytes) {
    for (const unsigned char byte : bytes) {
      if (byte_ids_[byte] >= 0) ids.push_back(byte_ids_[byte]);
    }
  };
  if (!falls_back_) return add_bytes(word), ids;
  for (const char32_t letter : code_points(word)) {
    const std::string spelling = utf8_of(letter);
    const int id = find(spelling);
    id >= 0 ? ids.push_back(id) : add_bytes(spelling);
  }
  return ids;
}

void Bpe::encode(std::string_view word, std::vector<int>& ids) const {
  if (prefers_whole_words_) {
    std::string spelling;
    for (const char byte : word)
      spelling += falls_back_ ? std::string{byte} : byte_spellings_[static_cast<unsigned char>(byte)];
    if (const int id = find(spelling); id >= 0) return ids.push_back(id);
  }

  // A linked list of symbols and a heap of the merges between neighbours, so that a long word takes n log n.
  struct Symbol {
    int id, previous, next;  // the id is -1 once it has merged into the symbol before
  };
  std::vector<Symbol> symbols;
  int count = 0;
  for (const int id : first_symbols(word)) symbols.push_back({id, count - 1, count + 1}), ++count;
  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || symbols[left].id < 0 || symbols[left].next == count) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Offer = std::pair<int, int>;  // rank, then position
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](int left) {
    if (const Merge* merge = merge_at(left)) offers.emplace(merge->rank, left);
  };

  for (int i = 0; i < count; ++i) offer(i);
  while (!offers.empty()) {
    const auto [rank, left] = offers.top();
    offers.pop();
    const Merge* merge = merge_at(left);
    if (!merge || merge->rank != rank) continue;  // one of the two has merged with something else since
    Symbol& right = symbols[symbols[left].next];
    symbols[left].id = merge->id;
    symbols[left].next = right.next;
    if (right.next < count) symbols[right.next].previous = left;
    right.id = -1;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int i = 0; i < count; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace tegula::llm
