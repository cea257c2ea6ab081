// Every operator, filter, test, method and function that a template may use.
#pragma once

#include <string_view>

#include "jinja/value.hpp"

namespace tegula::llm::jinja {

/// `name` is as in "+", "[]", "|trim", "is none", ".split" or "range()". The subject is the first argument.
Value apply(const std::string& name, Items arguments, Budget& budget, const Members& keywords = {});

struct Call {
  const Items& arguments;
  Budget& budget;

  /// An argument that was left out is undefined.
  Value operator[](std::size_t i) const { return i < arguments.size() ? arguments[i] : Value(); }
  const std::string& string(std::size_t i) const {
    const std::string& bytes = arguments[i].text().bytes();
    budget.spend_bytes(bytes.size());
    return bytes;
  }
};

struct Operation {
  std::size_t fewest_arguments, most_arguments;
  Value (*run)(const Call&);
  std::vector<std::string> keywords = {};  // the names of the arguments after the subject
};
using Operations = std::map<std::string, Operation>;

/// Those of filters.cpp.
Operations collection_operations();

/// What a loop over the value visits.
Items elements_of(const Value& value, Budget& budget);

/// What Python's str.strip() removes.
inline constexpr std::string_view white_space =
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000";

std::string_view without_leading(std::string_view text, std::string_view characters);
std::string_view without_trailing(std::string_view text, std::string_view characters);

}  // namespace tegula::llm::jinja
