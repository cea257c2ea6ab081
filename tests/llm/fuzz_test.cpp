// Damages valid files at random. Each reader must accept the result or throw a tg::Error that names the file.
// TEGULA_FUZZ_ROUNDS makes the run longer.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <numeric>
#include <random>

#include "jinja/template.hpp"
#include "model/checkpoint.hpp"
#include "model/config.hpp"
#include "model/generation_config.hpp"
#include "text/tokenizer.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

/// Changes whole words as often as bytes, since most damaged bytes get no further than the JSON parser.
std::string damaged(std::string text, std::mt19937& random) {
  static const std::vector<std::string> words{"0",
                                              "1",
                                              "-1",
                                              "3",
                                              "4194303",
                                              "4294967296",
                                              "9223372036854775807",
                                              "18446744073709551615",
                                              "1e308",
                                              "null",
                                              "true",
                                              "[]",
                                              "{}",
                                              "\"\"",
                                              "\u00e9",
                                              "\\u0000",
                                              "none",
                                              "messages",
                                              "ns",
                                              "loop"};
  const auto is_word = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  const auto word_at = [&](std::size_t begin) {
    while (begin < text.size() && !is_word(text[begin])) ++begin;
    while (begin > 0 && is_word(text[begin - 1])) --begin;
    return std::pair(begin, std::find_if_not(text.begin() + begin, text.end(), is_word) - text.begin() - begin);
  };
  for (auto edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const std::size_t at = random() % text.size(), other = random() % text.size();
    const auto [begin, length] = word_at(at);
    switch (random() % 8) {
      case 0: text[at] = static_cast<char>(random()); break;
      case 1: text.erase(at, 1 + random() % 12); break;
      case 2: text.insert(at, text.substr(other, random() % 40)); break;
      case 3:
      case 4: text.replace(begin, length, text.substr(word_at(other).first, word_at(other).second)); break;
      default: text.replace(begin, length, words[random() % words.size()]);
    }
  }
  return random() % 50 == 0 ? text.substr(0, random() % (text.size() + 1)) : text;
}

class Fuzz : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path write(const char* name, const std::string& bytes) const {
    std::filesystem::remove(folder_ / name);  // truncating instead would wait for the disk
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  void fuzz(const std::string& valid, const char* name, const std::function<void(const std::string&)>& read) {
    read(valid);
    const char* setting = std::getenv("TEGULA_FUZZ_ROUNDS");
    const long rounds = setting ? std::strtol(setting, nullptr, 10) : 1500;
    long refused = 0;
    for (long seed = 0; seed < rounds; ++seed) {
      std::mt19937 random(seed);
      const std::string bytes = damaged(valid, random);
      try {
        read(bytes);
      } catch (const Error& error) {
        ++refused;
        ASSERT_NE(std::string(error.what()).find(name), std::string::npos) << error.what() << '\n' << bytes;
      } catch (const std::exception& error) {
        FAIL() << error.what() << '\n' << bytes;
      }
    }
    EXPECT_GT(refused, rounds / 50);
    EXPECT_GT(rounds - refused, rounds / 50);
  }

  const std::filesystem::path folder_ = joined(testing::TempDir(), "tegula-llm-fuzz-", getpid());
};

TEST_F(Fuzz, Safetensors) {
  const std::string header = R"({"__metadata__": {"format": "pt"},
    "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
    "b": {"dtype": "F32", "shape": [], "data_offsets": [12, 16]},
    "c": {"dtype": "F16", "shape": [0, 5], "data_offsets": [16, 16]},
    "d": {"dtype": "I8", "shape": [4], "data_offsets": [16, 20]}})";
  std::mt19937_64 lengths;
  fuzz(header, "model.safetensors", [&](const std::string& bytes) {
    const uint64_t wrong = lengths(),
                   length = bytes != header && wrong % 8 == 0 ? wrong >> lengths() % 64 : bytes.size();
    write("model.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + bytes + std::string(20, 1));
    const Checkpoint checkpoint(folder_);
    for (const char* name : {"a", "b", "c"}) {
      const StoredTensor& tensor = checkpoint.get(name);
      const auto size =
          std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{size_of(tensor.type)}, std::multiplies());
      ASSERT_EQ(std::count(tensor.data, tensor.data + size, std::byte{1}), size) << bytes;  // all inside the data
    }
  });
}

TEST_F(Fuzz, Config) {
  const std::string valid = R"({"model_type": "qwen3", "hidden_size": 32, "num_attention_heads": 4, "head_dim": 16,
    "num_key_value_heads": 2, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99, "eos_token_id": [1, 2],
    "rope_theta": 10000, "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64,
    "beta_fast": 32, "low_freq_factor": 1, "high_freq_factor": 4}, "spare": "llama3 linear llama"})";
  fuzz(valid, "config.json", [&](const std::string& bytes) {
    write("config.json", bytes);
    read_generation_config(folder_);
    const ModelConfig config = read_model_config(folder_);
    ASSERT_EQ(std::ssize(config.rope_frequencies), config.head_size / 2) << bytes;
    for (const float frequency : config.rope_frequencies) ASSERT_TRUE(frequency > 0 && frequency <= 1) << bytes;
  });
}

TEST_F(Fuzz, Tokenizer) {
  const std::string valid = R"({"added_tokens": [{"id": 7, "content": "<s>", "special": true},
    {"id": 8, "content": "ca", "normalized": true}], "normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
    {"type": "ByteLevel", "add_prefix_space": false}]}, "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"s": {"ids": [7]}}},
    "model": {"type": "BPE", "ignore_merges": true, "vocab": {"a": 0, "b": 1, "c": 2, "ab": 3, "abc": 4, "aa": 5,
    "\u0120": 6}, "merges": ["a b", ["ab", "c"], "a a"]}})";
  fuzz(valid, "tokenizer.json", [&](const std::string& bytes) {
    const Tokenizer tokenizer(Json::parse(bytes, "tokenizer.json"));
    for (const int id : tokenizer.encode_document({"aaabc <s>cab 12 e\u0301\n"})) {
      ASSERT_TRUE(id >= 0 && id < tokenizer.size()) << bytes;
    }
  });
}

TEST_F(Fuzz, Template) {
  const std::string valid = R"({%- set ns = namespace(n=1, s='\u00e9 a') %}{# note #}
    {% for m in messages[::-1] if m.content is string -%}
      {% set ns.n = ns.n * 3 - loop.index0 // 2 % 5 %}{% set ns.s = ns.s + m['content'].split('a', 1)[-1] | trim %}
      {% if not loop.last and 'a' in ns.s[1:4] or ns.n > 2 %}{{ ns.s.strip('b').replace('a', 'c') ~ ns.n }}
      {%- elif {'k': [1, (2, 3)]}.get('k') == none %}{% break %}{% else %}{{ range(1, 7, 2) | join(',') }}{% endif %}
    {% endfor %}{% macro f(a, b=1.5) %}{{ a | dictsort | map('last') | list | tojson(indent=1) }}{{ [b] }}{% endmacro %}
    {% set t %}{{ f(messages[0], b='x' * 2) | upper }}{% endset %}{{ t }}{{ ns.s[0] if messages | length else -1 }})";
  const jinja::Value message = jinja::Members{{"content", MarkedText::from_message(" ba\u00f1a ")}};
  fuzz(valid, "template", [&](const std::string& bytes) {
    const MarkedText text = jinja::Template(bytes, "template").render({{"messages", jinja::Items{message, message}}});
    check_utf8(text.bytes(), "the output");
  });
}

}  // namespace
}  // namespace tegula::llm
