#include "jinja/printing.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "text/unicode.hpp"

namespace tegula::llm::jinja {
namespace {

/// The fewest digits that read back as the same number.
std::string float_text(double number) {
  const bool is_plain = number == 0 || (std::fabs(number) >= 1e-4 && std::fabs(number) < 1e16);
  std::string text(40, 0);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  text.resize(std::to_chars(text.data(), text.data() + text.size(), number, format).ptr - text.data());
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string hex_escape(char letter, int digits, char32_t code) {
  std::string text(16, 0);
  text.resize(std::snprintf(text.data(), text.size(), "\\%c%0*x", letter, digits, static_cast<unsigned>(code)));
  return text;
}

std::string json_escape(char32_t code, bool is_ascii) {
  if (const auto at = std::u32string_view(U"\"\\\n\r\t\b\f").find(code); at != std::u32string_view::npos)
    return {'\\', "\"\\nrtbf"[at]};
  if (code >= ' ' && (code < 0x7F || !is_ascii)) return utf8_of(code);
  if (code < 0x10000) return hex_escape('u', 4, code);
  return hex_escape('u', 4, 0xD7C0 + (code >> 10)) + hex_escape('u', 4, 0xDC00 + (code & 0x3FF));
}

std::string python_escape(char32_t code, char quote) {
  if (code == char32_t(quote) || code == '\\') return {'\\', static_cast<char>(code)};
  if (const auto at = std::u32string_view(U"\n\r\t").find(code); at != std::u32string_view::npos)
    return {'\\', "nrt"[at]};
  if (is_printable(code)) return utf8_of(code);
  return code < 0x100 ? hex_escape('x', 2, code) : code < 0x10000 ? hex_escape('u', 4, code) : hex_escape('U', 8, code);
}

class Printer {
 public:
  /// With no style, it prints as Python does.
  Printer(Budget& budget, const JsonStyle* json) : budget_(budget), json_(json) {}

  MarkedText output;

  void print(const Value& value, int depth = 0) {
    budget_.spend_steps(1);
    if (value.is_text()) return print_text(value.text());
    if (value.is_list()) {
      const Items& items = value.items();
      const char* brackets = value.is_tuple() && !json_ ? items.size() == 1 ? "(,)" : "()" : "[]";
      return print_all(brackets, items.size(), depth, [&](std::size_t i) { print(items[i], depth + 1); });
    }
    if (value.is_mapping()) {
      const std::vector<Members::Entry> members =
          json_ && json_->sorts_keys ? value.members().sorted() : value.members().entries();
      return print_all("{}", members.size(), depth, [&](std::size_t i) {
        print(members[i].key);
        add(json_ ? json_->colon : ": ");
        print(members[i].value, depth + 1);
      });
    }
    if (value.is_none()) return add(json_ ? "null" : "None");
    if (value.is_boolean()) return add(value.is_true() ? json_ ? "true" : "True" : json_ ? "false" : "False");
    if (value.is_float()) return add(float_text(value.real()));
    if (value.is_number()) return add(std::to_string(value.number()));
    if (json_ || value.is_defined()) value.refuse_as("a value that can be printed");
    add("Undefined");
  }

 private:
  void add(const std::string& text) {
    budget_.spend_bytes(text.size());
    output += text;
  }

  void print_text(const MarkedText& text) {
    const auto has = [&](char c) { return text.bytes().find(c) != std::string::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    add({quote});
    output += map_characters(text, budget_, [&](char32_t code) {
      return json_ ? json_escape(code, json_->is_ascii) : python_escape(code, quote);
    });
    add({quote});
  }

  template <class PrintOne>
  void print_all(std::string_view brackets, std::size_t count, int depth, PrintOne print_one) {
    const auto new_line = [&](int level) {
      if (!json_ || !json_->indent || count == 0) return;
      add("\n");
      while (level-- > 0) add(*json_->indent);
    };
    add({brackets[0]});
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) add(json_ ? json_->comma : ", ");
      new_line(depth + 1);
      print_one(i);
    }
    new_line(depth);
    add(std::string(brackets.substr(1)));
  }

  Budget& budget_;
  const JsonStyle* json_;
};

/// The parser's own ordered objects take quadratic time to fill.
class ValueBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Value result;

  bool null() override { return add(None{}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return add(value <= INT64_MAX ? Value(static_cast<int64_t>(value)) : Value(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*spelling*/) override { return add(value); }
  bool string(std::string& value) override { return add(MarkedText::from_message(std::move(value))); }
  bool key(std::string& value) override { return string(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(std::size_t /*size*/) override {
    if (open_.size() >= max_value_depth) throw Refusal("values nest deeper than 32 levels");
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool end_array() override { return add(close()); }
  bool end_object() override {
    const Items all = close();
    Members members;
    for (std::size_t i = 0; i < all.size(); i += 2) members.set(all[i], all[i + 1]);
    return add(std::move(members));
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception&) override {
    throw Refusal("it is not valid JSON");
  }

 private:
  bool add(Value value) {
    (open_.empty() ? result : open_.back().emplace_back()) = std::move(value);
    return true;
  }
  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_;
};

}  // namespace

MarkedText python_repr(const Value& value, Budget& budget) {
  Printer printer(budget, nullptr);
  printer.print(value);
  return std::move(printer.output);
}

MarkedText to_json(const Value& value, Budget& budget, const JsonStyle& style) {
  Printer printer(budget, &style);
  printer.print(value);
  return std::move(printer.output);
}

Value from_json(std::string_view text) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return builder.result;
}

}  // namespace tegula::llm::jinja
