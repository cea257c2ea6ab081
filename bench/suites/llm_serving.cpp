#include "bench/suites/llm_serving.hpp"

#include <future>
#include <random>

#include "server/server.hpp"

namespace bench {
namespace {

/// Each token is a word, so that each is streamed as it comes.
tg::llm::Tokenizer numbered_tokens(i64 count) {
  std::string vocabulary;
  for (i64 id = 0; id < count; ++id) vocabulary += tg::llm::joined(id > 0 ? "," : "", "\"t", id, "\":", id);
  return tg::llm::Tokenizer(tg::llm::Json::parse(
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
          "model": {"merges": [], "vocab": {)" +
          vocabulary + "}}}",
      "a made-up tokenizer"));
}

}  // namespace

void while_serving(tg::llm::Engine& engine, i64 context, const std::function<void(const std::string&)>& use) {
  const tg::llm::Json nothing = tg::llm::Json::parse("{}", "no settings");
  const tg::llm::ServedModel model{
      "random", numbered_tokens(engine.vocabulary()), {"", nothing, nothing}, {}, context, engine.vocabulary()};
  tg::llm::Server server({.port = 0});
  std::future<void> clients;
  server.run(model, engine, [&] {
    clients = std::async(std::launch::async, [&] {
      const std::shared_ptr<void> stops(nullptr, [&](void*) { server.stop(); });
      use(server.url());
    });
  });
  clients.get();
}

std::vector<std::array<i64, 2>> serving_lengths(int requests) {
  std::mt19937 source(0);
  std::vector<std::array<i64, 2>> lengths(requests);
  for (auto& pair : lengths) {
    for (i64& length : pair) length = 100 + static_cast<i64>(source() % 925);
  }
  return lengths;
}

}  // namespace bench
