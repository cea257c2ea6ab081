#include "jinja/operations.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>

#include "model/files.hpp"

namespace tegula::llm::jinja {
namespace {

constexpr auto npos = std::string_view::npos;

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

std::size_t character_end(std::string_view text, std::size_t begin) {
  return std::find_if_not(text.begin() + begin + 1, text.end(), continues_character) - text.begin();
}

/// Unlike std::string::find, memmem takes linear time on any input.
std::size_t find_text(std::string_view text, std::string_view sought, std::size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, sought.data(), sought.size());
  return found ? static_cast<const char*>(found) - text.data() : npos;
}

Value concatenate(const Call& call) { return std::move(call[0].printed(call.budget) += call[1].printed(call.budget)); }

Value finite(double number) {
  if (!std::isfinite(number)) throw Refusal("a division is by zero, or a float overflows");
  return number;
}

template <char Sign>
Value calculate(const Call& call) {
  if (Sign != '/' && Sign != '%' && (call[0].is_float() || call[1].is_float())) {
    const double x = call[0].real(), y = call[1].real();
    return finite(Sign == '+' ? x + y : Sign == '-' ? x - y : x * y);
  }
  const int64_t a = call[0].number(), b = call[1].number();
  int64_t result = 0;
  if (Sign == '/' || Sign == '%') {  // both round down
    if (b == 0 || a == INT64_MIN) throw Refusal("a division is by zero, or overflows");
    const bool is_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return Sign == '/' ? a / b - is_rounded_up : a % b + is_rounded_up * b;
  }
  if (Sign == '+'   ? __builtin_add_overflow(a, b, &result)
      : Sign == '-' ? __builtin_sub_overflow(a, b, &result)
                    : __builtin_mul_overflow(a, b, &result)) {
    throw Refusal("an integer overflows 64 bits");
  }
  return result;
}

Value plus(const Call& call) {
  if (call[0].is_number()) return calculate<'+'>(call);
  if (!call[0].is_list()) {
    for (const Value& side : call.arguments) side.text();  // unlike ~, it converts nothing
    return concatenate(call);
  }
  call.budget.spend_steps(call[0].items().size() + call[1].items().size());
  Items items = call[0].items();
  for (const Value& item : call.arguments[1].items()) items.push_back(item);
  return items;
}

Value times(const Call& call) {
  if (!call[0].is_text()) return calculate<'*'>(call);
  MarkedText text;
  call.budget.spend_steps(std::clamp<int64_t>(call[1].number(), 0, INT32_MAX));
  for (int64_t i = 0; i < call[1].number(); ++i) text += call[0].printed(call.budget);
  return text;
}

bool is_dictionary_method(const std::string& name) {
  return name == "get" || name == "items" || name == "keys" || name == "values";
}

Value contains(const Call& call) {
  if (call[1].is_text()) return find_text(call.string(1), call.string(0)) != npos;
  if (call[1].has_members()) return call[0].is_text() && call[1].members().contains(call.string(0));
  const Items items = elements_of(call[1], call.budget);
  return std::any_of(items.begin(), items.end(), [&](const Value& item) { return item.equals(call[0], call.budget); });
}

Value item_at(const Items& items, int64_t index) {
  if (index < 0) index += std::ssize(items);
  return index >= 0 && index < std::ssize(items) ? items[index] : Value();
}

Value look_inside(const Call& call) {
  const Value subject = call[0], key = call[1];
  if (!subject.is_defined()) throw Refusal("an undefined value has no items or attributes");
  if (subject.has_members() && key.is_text()) {
    // As in Jinja, a key that is absent may name a method, which counts as true. Here nothing else can be done with it.
    const std::string& name = call.string(1);
    if (subject.is_mapping() && is_dictionary_method(name) && !subject.members().contains(name))
      return {Members(), true};
    return subject.members().get(name);
  }
  if (subject.is_list() && key.is_number()) return item_at(subject.items(), key.number());
  return subject.is_text() && key.is_number() ? item_at(elements_of(subject, call.budget), key.number()) : Value();
}

/// For `subject.name`, which prefers the method.
Value attribute_of(const Call& call) {
  return call[0].is_mapping() && is_dictionary_method(call.string(1)) ? Value(Members(), true) : look_inside(call);
}

Value join(const Items& items, const Value& separator, Budget& budget) {
  MarkedText text;
  for (const Value& item : items) {
    if (&item != items.data()) text += separator.printed(budget);
    text += item.printed(budget);
  }
  return text;
}

int64_t length_of(const Call& call) {
  if (call[0].has_members()) return static_cast<int64_t>(call[0].members().size());
  if (!call[0].is_text()) return call[0].is_defined() ? std::ssize(call[0].items()) : 0;
  const std::string& text = call.string(0);
  return std::ssize(text) - std::count_if(text.begin(), text.end(), continues_character);
}

Value slice(const Call& call) {
  if (!call[0].is_defined()) call[0].refuse_as("a list or a string");
  const int64_t count = length_of(call);
  const int64_t step = call[3].is_none() ? 1 : std::clamp(call[3].number(), -count - 1, count + 1);
  if (step == 0) throw Refusal("a slice's step is zero");
  const int64_t lowest = step > 0 ? 0 : -1, highest = lowest + count;
  const auto bound = [&](const Value& given, int64_t fallback) {
    return given.is_none() ? fallback : std::clamp(given.number() + (given.number() < 0 ? count : 0), lowest, highest);
  };
  const int64_t begin = bound(call[1], step > 0 ? lowest : highest), end = bound(call[2], step > 0 ? highest : lowest);
  if (call[0].is_text() && step == 1) {  // without a value for each character, which a long message could not afford
    const auto offset_of = [&](int64_t index) {
      std::size_t at = 0;
      while (index-- > 0) at = character_end(call[0].text().bytes(), at);
      return at;
    };
    return call[0].text().part(offset_of(begin), offset_of(std::max(begin, end)));
  }
  const Items all = elements_of(call[0], call.budget);
  Items items;
  for (int64_t i = begin; step > 0 ? i < end : i > end; i += step) items.push_back(all[i]);
  return call[0].is_text() ? join(items, {}, call.budget) : Value(std::move(items));
}

Value strip(const Call& call, bool left, bool right) {
  const MarkedText text = call[0].printed(call.budget);
  const std::string_view characters = call[1].is_defined() && !call[1].is_none() ? call.string(1) : white_space;
  call.budget.spend_bytes(text.size() * (characters.size() / 64));
  const std::string_view rest = left ? without_leading(text.bytes(), characters) : text.bytes();
  const std::size_t begin = text.size() - rest.size();
  return text.part(begin, begin + (right ? without_trailing(rest, characters) : rest).size());
}

Items split(const Call& call, const Value& limit) {
  const std::string &text = call.string(0), &separator = call.string(1);
  if (separator.empty()) throw Refusal("an empty separator is not supported");
  const int64_t max_cuts = limit.is_defined() ? limit.number() : -1;
  Items parts;
  for (std::size_t begin = 0, end = 0; end != npos; begin = end + separator.size()) {
    call.budget.spend_steps(1);
    end = std::ssize(parts) == max_cuts ? npos : find_text(text, separator, begin);
    parts.emplace_back(call[0].text().part(begin, std::min(end, text.size())));
  }
  return parts;
}

Value split_words(const Call& call) {
  Items words;
  const std::string_view all = call.string(0);
  for (std::string_view rest = all; !(rest = without_leading(rest, white_space)).empty();) {
    const std::size_t begin = all.size() - rest.size();
    while (!rest.empty() && white_space.find(rest.substr(0, character_end(rest, 0))) == npos)
      rest.remove_prefix(character_end(rest, 0));
    call.budget.spend_steps(1);
    words.emplace_back(call[0].text().part(begin, all.size() - rest.size()));
  }
  return words;
}

Value has_affix(const Call& call, bool is_prefix) {
  for (const Value& affix : call[1].is_tuple() ? call[1].items() : Items{call[1]}) {
    const std::string &text = call.string(0), &part = affix.text().bytes();
    if (is_prefix ? text.starts_with(part) : text.ends_with(part)) return true;
  }
  return false;
}

Value range(const Call& call) {
  const bool has_begin = call.arguments.size() > 1;
  const int64_t end = call[has_begin].number(), step = call[2].is_defined() ? call[2].number() : 1;
  if (step == 0) throw Refusal("a range's step is zero");
  Items items;
  for (int64_t i = has_begin ? call[0].number() : 0; step > 0 ? i < end : i > end;) {
    call.budget.spend_steps(1);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return items;
}

Value format_now(const Call& call) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::string text(256, 0);
  call.budget.spend_steps(100);
  text.resize(std::strftime(text.data(), text.size(), call.string(0).c_str(), localtime_r(&now, &local)));
  if (text.empty()) throw Refusal("a date must take 1 to 255 bytes");
  return MarkedText(text);
}

Operations basic_operations() {
  using C = const Call&;
  const Operation length{1, 1, [](C c) -> Value { return length_of(c); }};
  const Operation trim{1, 2, [](C c) { return strip(c, true, true); }};
  const Operation replace{3, 4, [](C c) { return join(split(c, c[3]), c[2], c.budget); }};
  const Operation is_iterable{1, 1, [](C c) -> Value { return !c[0].is_none() && !c[0].is_number(); }};
  const Operation equal{2, 2, [](C c) -> Value { return c[0].equals(c[1], c.budget); }};
  const Operation unequal{2, 2, [](C c) -> Value { return !c[0].equals(c[1], c.budget); }};
  const Operation text{1, 1, [](C c) -> Value { return c[0].printed(c.budget); }};
  const Operation or_default{
      1,
      3,
      [](C c) {
        return (c[2].is_true() ? c[0].is_true() : c[0].is_defined()) ? c[0] : c[1].is_defined() ? c[1] : MarkedText();
      },
      {"default_value", "boolean"}};
  return {
      {"+", {2, 2, plus}},
      {"-", {2, 2, calculate<'-'>}},
      {"*", {2, 2, times}},
      {"/", {2, 2, [](C c) { return finite(c[0].real() / c[1].real()); }}},
      {"//", {2, 2, calculate<'/'>}},
      {"%", {2, 2, calculate<'%'>}},
      {"~", {2, 2, concatenate}},
      {"==", equal},
      {"!=", unequal},
      {"<", {2, 2, [](C c) -> Value { return c[0].is_below(c[1], c.budget); }}},
      {"<=", {2, 2, [](C c) -> Value { return !c[1].is_below(c[0], c.budget); }}},
      {">", {2, 2, [](C c) -> Value { return c[1].is_below(c[0], c.budget); }}},
      {">=", {2, 2, [](C c) -> Value { return !c[0].is_below(c[1], c.budget); }}},
      {"in", {2, 2, contains}},
      {"not", {1, 1, [](C c) -> Value { return !c[0].is_true(); }}},
      {"attribute", {2, 2, attribute_of}},
      {"[]", {2, 2, look_inside}},
      {"[:]", {4, 4, slice}},

      {"|count", length},
      {"|d", or_default},
      {"|default", or_default},
      {"|first", {1, 1, [](C c) { return item_at(elements_of(c[0], c.budget), 0); }}},
      {"|join", {1, 2, [](C c) { return join(elements_of(c[0], c.budget), c[1], c.budget); }}},
      {"|last", {1, 1, [](C c) { return item_at(elements_of(c[0], c.budget), -1); }}},
      {"|length", length},
      {"|list", {1, 1, [](C c) -> Value { return elements_of(c[0], c.budget); }}},
      {"|replace", replace},
      {"|safe", text},
      {"|string", text},
      {"|trim", trim},

      {"is boolean", {1, 1, [](C c) -> Value { return c[0].is_boolean(); }}},
      {"is defined", {1, 1, [](C c) -> Value { return c[0].is_defined(); }}},
      {"is divisibleby", {2, 2, [](C c) -> Value { return !calculate<'%'>(c).is_true(); }}},
      {"is eq", equal},
      {"is equalto", equal},
      {"is even", {1, 1, [](C c) -> Value { return c[0].number() % 2 == 0; }}},
      {"is float", {1, 1, [](C c) -> Value { return c[0].is_float(); }}},
      {"is in", {2, 2, contains}},
      {"is integer", {1, 1, [](C c) -> Value { return c[0].is_number() && !c[0].is_float() && !c[0].is_boolean(); }}},
      {"is ne", unequal},
      {"is odd", {1, 1, [](C c) -> Value { return c[0].number() % 2 != 0; }}},
      {"is ==", equal},
      {"is !=", unequal},
      {"is false", {1, 1, [](C c) -> Value { return c[0].is_boolean() && !c[0].is_true(); }}},
      {"is iterable", is_iterable},
      {"is mapping", {1, 1, [](C c) -> Value { return c[0].is_mapping(); }}},
      {"is none", {1, 1, [](C c) -> Value { return c[0].is_none(); }}},
      {"is number", {1, 1, [](C c) -> Value { return c[0].is_number(); }}},
      {"is sequence", is_iterable},
      {"is string", {1, 1, [](C c) -> Value { return c[0].is_text(); }}},
      {"is true", {1, 1, [](C c) -> Value { return c[0].is_boolean() && c[0].is_true(); }}},
      {"is undefined", {1, 1, [](C c) -> Value { return !c[0].is_defined(); }}},

      {".endswith", {2, 2, [](C c) { return has_affix(c, false); }}},
      {".get",
       {2, 3,
        [](C c) {
          if (c[1].is_text() && c[0].members().contains(c.string(1))) return look_inside(c);
          return c.arguments.size() == 3 ? c[2] : Value(None{});
        }}},
      {".join", {2, 2, [](C c) { return join(elements_of(c[1], c.budget), c[0], c.budget); }}},
      {".lstrip", {1, 2, [](C c) { return strip(c, true, false); }}},
      {".replace", replace},
      {".rstrip", {1, 2, [](C c) { return strip(c, false, true); }}},
      {".split", {1, 3, [](C c) { return c.arguments.size() == 1 ? split_words(c) : split(c, c[2]); }}},
      {".startswith", {2, 2, [](C c) { return has_affix(c, true); }}},
      {".strip", trim},

      {"raise_exception()", {1, 1, [](C c) -> Value { throw Refusal("the template says " + excerpt(c.string(0))); }}},
      {"range()", {1, 3, range}},
      {"strftime_now()", {1, 1, format_now}},
  };
}

}  // namespace

Value apply(const std::string& name, Items arguments, Budget& budget, const Members& keywords) {
  static const Operations all = [] {
    Operations both = basic_operations();
    both.merge(collection_operations());
    return both;
  }();
  const auto found = all.find(name == "|map" && keywords.size() > 0 ? "|map attribute" : name);
  if (found == all.end()) throw Refusal(excerpt(name) + " is not supported");
  const Operation& operation = found->second;
  for (const auto& [key, value] : keywords.entries()) {
    const auto place = std::ranges::find(operation.keywords, key.text().bytes());
    if (place == operation.keywords.end())
      throw Refusal(excerpt(name) + " is not supported with the argument " + key.text().bytes());
    const std::size_t index = 1 + (place - operation.keywords.begin());
    arguments.resize(std::max(arguments.size(), index + 1));
    arguments[index] = value;
  }
  if (arguments.size() < operation.fewest_arguments || arguments.size() > operation.most_arguments) {
    throw Refusal(excerpt(name) + " is not supported with this many arguments");
  }
  // A filter converts its subject, and a method does not.
  if (name[0] == '.' && is_dictionary_method(name.substr(1))) arguments[0].members();
  if (name[0] == '.' && !is_dictionary_method(name.substr(1))) arguments[0].text();
  return operation.run({arguments, budget});
}

Items elements_of(const Value& value, Budget& budget) {
  if (!value.is_defined()) return {};
  if (value.is_mapping()) return apply(".keys", {value}, budget).items();
  budget.spend_steps(value.is_text() ? value.text().size() : value.items().size());
  if (!value.is_text()) return value.items();
  Items characters;
  for (std::size_t begin = 0, end = 0; begin < value.text().size(); begin = end) {
    end = character_end(value.text().bytes(), begin);
    characters.emplace_back(value.text().part(begin, end));
  }
  return characters;
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  while (!text.empty() && characters.find(text.substr(0, character_end(text, 0))) != npos) {
    text.remove_prefix(character_end(text, 0));
  }
  return text;
}

std::string_view without_trailing(std::string_view text, std::string_view characters) {
  while (!text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (characters.find(text.substr(last)) == npos) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace tegula::llm::jinja
