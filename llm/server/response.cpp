#include "server/response.hpp"

#include <charconv>
#include <random>

#include "model/json.hpp"

namespace tegula::llm {

Answer ApiError::answer() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  const char* type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
  return {status, json_object({{"error", json_object({{"message", json_string(what())},
                                                      {"type", json_string(type)},
                                                      {"param", or_null(param)},
                                                      {"code", or_null(code)}})}})};
}

std::string json_object(const JsonMembers& members) {
  std::string text = "{";
  for (const auto& [key, value] : members)
    text.append(text.size() > 1 ? ",\"" : "\"").append(key).append("\":").append(value);
  return text += '}';
}

std::string json_array(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) text.append(text.size() > 1 ? "," : "").append(item);
  return text += ']';
}

std::string json_number(float number) {
  std::string text(32, 0);
  text.resize(std::to_chars(text.data(), text.data() + text.size(), number).ptr - text.data());
  return text;
}

std::string random_id(int length) {
  constexpr std::string_view letters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 source(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id;
  while (length-- > 0) id += letters[source() % letters.size()];
  return id;
}

}  // namespace tegula::llm
