// Values as Python's repr and json.dumps write them, and as JSON gives them.
#pragma once

#include <optional>
#include <string_view>

#include "jinja/value.hpp"

namespace tegula::llm::jinja {

MarkedText python_repr(const Value& value, Budget& budget);

struct JsonStyle {
  std::optional<std::string> indent = {};
  std::string comma = ", ", colon = ": ";
  bool is_ascii = false, sorts_keys = false;
};
MarkedText to_json(const Value& value, Budget& budget, const JsonStyle& style = {});

/// Members keep their order, and every string and key is marked as a message's. Throws a Refusal if it is not JSON.
Value from_json(std::string_view text);

}  // namespace tegula::llm::jinja
