// tegula-llm-text-probe JOBS.json: tokenizes and renders many inputs in one process, and prints a line of JSON for
// each.
//   {"tokenizer": FILE or FOLDER, "texts": [TEXT...], "chats": [{"folder", "messages", "thinks"}...]}
// A chat may have "variables" in place of the last two, as the text of a JSON object.
#include <iostream>

#include "jinja/printing.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"

namespace tegula::llm {
namespace {

void tokenize_all(const Json& jobs) {
  const std::filesystem::path path = jobs["tokenizer"].string();
  const Tokenizer tokenizer = is_directory(path) ? Tokenizer::read(path) : Tokenizer(Json::read(path));
  for (const Json& text : jobs["texts"].items()) {
    std::string ids, bytes;
    for (const int id : tokenizer.encode_document(text.string())) {
      ids += (ids.empty() ? "" : ",") + std::to_string(id);
      bytes += tokenizer.bytes_of(id);
    }
    std::cout << R"({"ids": [)" << ids << R"(], "text": )" << json_string(bytes) << "}\n";
  }
}

std::string render(const Json& chat) try {
  if (chat["variables"]) {
    const jinja::Value variables = jinja::from_json(chat["variables"].string());
    return R"({"text": )" + json_string(ChatTemplate(chat["folder"].string()).render(variables.members()).bytes()) +
           '}';
  }
  std::vector<Message> messages;
  for (const Json& message : chat["messages"].items()) {
    messages.push_back({message["role"].string(), message["content"].string()});
  }
  const auto thinks = chat["thinks"] ? std::optional(chat["thinks"].flag()) : std::nullopt;
  return R"({"text": )" + json_string(ChatTemplate(chat["folder"].string()).render(messages, thinks).bytes()) + '}';
} catch (const Error& error) {
  return R"({"error": )" + json_string(error.what()) + '}';
}

}  // namespace
}  // namespace tegula::llm

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const auto jobs = tegula::llm::Json::read(argv[1]);
  if (jobs["texts"]) tegula::llm::tokenize_all(jobs);
  for (const auto& chat : jobs["chats"].items()) std::cout << tegula::llm::render(chat) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
