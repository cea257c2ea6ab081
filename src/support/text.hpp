// Formatting, and the three ways to fail with a formatted message.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <tegula/dtype.hpp>
#include <tegula/error.hpp>
#include <tegula/shape.hpp>
#include <tegula/source_location.hpp>

namespace tegula::detail {

/// Formats a T as the text that `Describe` gives. It needs only fmt's light header.
template <class T, class Describer, Describer* Describe>
struct PlainFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    auto out = context.out();
    for (const char letter : Describe(value)) *out++ = letter;
    return out;
  }
};

}  // namespace tegula::detail

template <>
struct fmt::formatter<tegula::Shape>
    : tegula::detail::PlainFormatter<tegula::Shape, std::string(const tegula::Shape&), &tegula::to_string> {};
template <>
struct fmt::formatter<tegula::DType>
    : tegula::detail::PlainFormatter<tegula::DType, std::string_view(tegula::DType), &tegula::name_of> {};

namespace tegula::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string text(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

/// `describe` of each item, with `separator` between them.
template <class Items, class Describe>
std::string join(const Items& items, std::string_view separator, Describe describe) {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += describe(item);
    first = false;
  }
  return joined;
}

template <class Items>
std::string join(const Items& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

/// As in "attention.cpp:41".
std::string describe(SourceLocation where);

/// A C string literal in plain ASCII, so that users' text stays text in generated code.
std::string quote(std::string_view raw);

/// `raw` cut down to letters, digits and underscores, for use in a symbol or a file name.
std::string identifier(std::string_view raw);

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  throw Error(text(pattern, arguments...));
}

template <class... Arguments>
[[noreturn]] void fail_at(SourceLocation where, fmt::format_string<const Arguments&...> pattern,
                          const Arguments&... arguments) {
  throw Error(describe(where) + ": " + text(pattern, arguments...));
}

template <class... Arguments>
[[noreturn]] void bug(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  throw InternalError("internal error in Tegula, please report it: " + text(pattern, arguments...));
}

}  // namespace tegula::detail
