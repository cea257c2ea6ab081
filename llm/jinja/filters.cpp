// The filters and methods that work on collections, on letters' case and on JSON.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "jinja/operations.hpp"
#include "jinja/printing.hpp"
#include "text/unicode.hpp"

namespace tegula::llm::jinja {
namespace {

/// `starts_word` says, from the letter before, whether a letter becomes a capital. The others become small.
Value with_capitals(const Call& call, bool (*starts_word)(char32_t before)) {
  char32_t before = 0;
  return map_characters(call[0].printed(call.budget), call.budget, [&](char32_t code) {
    return starts_word(std::exchange(before, code)) ? upper_case(code) : lower_case(code);
  });
}

Value lower(const Call& call) {
  return with_capitals(call, [](char32_t) { return false; });
}

/// What a sort compares: an item or its attribute, in small letters unless the case counts.
Value sort_key(Value item, const Value& attribute, const Value& minds_case, Budget& budget) {
  if (attribute.is_given()) item = apply("[]", {item, attribute}, budget);
  return item.is_text() && !minds_case.is_true() ? lower({{item}, budget}) : item;
}

Items sorted(const Items& items, const Value& attribute, const Value& minds_case, bool is_reversed, Budget& budget) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, attribute, minds_case, budget), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_reversed ? b.first.is_below(a.first, budget) : a.first.is_below(b.first, budget);
  });
  Items result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

Items pairs_of(const Call& call) {
  Items pairs;
  if (!call[0].is_defined()) return pairs;
  call.budget.spend_steps(call[0].members().size());
  for (const auto& [key, value] : call[0].members().entries()) pairs.push_back(Value::tuple({key, value}));
  return pairs;
}

Value column_of(const Items& rows, const Value& key, const Value& fallback, Budget& budget) {
  Items column;
  for (const Value& row : rows) {
    const Value value = apply("[]", {row, key}, budget);
    column.push_back(value.is_defined() ? value : fallback);
  }
  return column;
}

/// The arguments after the one at `named` go to the filter or test that it names.
Value apply_named(const char* kind, const Value& subject, const Call& call, std::size_t named) {
  Items arguments{subject};
  arguments.insert(arguments.end(), call.arguments.begin() + static_cast<int64_t>(named) + 1, call.arguments.end());
  call.budget.spend_steps(arguments.size());
  return apply(kind + call.string(named), arguments, call.budget);
}

Value map_items(const Call& call) {
  Items items = elements_of(call[0], call.budget);
  if (call.string(1) == "map") throw Refusal("a map of maps is not supported");
  for (Value& item : items) item = apply_named("|", item, call, 1);
  return items;
}

template <bool Keeps, bool HasAttribute>
Value select_items(const Call& call) {
  constexpr std::size_t test = HasAttribute ? 2 : 1;
  Items items = call[0].is_true() ? elements_of(call[0], call.budget) : Items();
  std::erase_if(items, [&](const Value& item) {
    const Value subject = HasAttribute ? apply("[]", {item, call[1]}, call.budget) : item;
    return (call.arguments.size() > test ? apply_named("is ", subject, call, test) : subject).is_true() != Keeps;
  });
  return items;
}

Value unique_items(const Call& call) {
  Items items, keys;
  for (const Value& item : elements_of(call[0], call.budget)) {
    const Value key = sort_key(item, call[2], call[1], call.budget);
    if (std::ranges::any_of(keys, [&](const Value& seen) { return seen.equals(key, call.budget); })) continue;
    items.push_back(item), keys.push_back(key);
  }
  return items;
}

template <bool IsGreatest>
Value extreme(const Call& call) {
  const Items items = sorted(elements_of(call[0], call.budget), call[2], call[1], IsGreatest, call.budget);
  return items.empty() ? Value() : items[0];
}

Value add_up(const Call& call) {
  Value total = call[2].is_defined() ? call[2] : Value(int64_t{0});
  for (const Value& item : elements_of(call[0], call.budget))
    total = apply("+", {total, sort_key(item, call[1], true, call.budget)}, call.budget);
  return total;
}

Value reversed(const Call& call) {
  return apply("[:]", {call[0].is_text() ? call[0] : elements_of(call[0], call.budget), None{}, None{}, int64_t{-1}},
               call.budget);
}

std::string indentation(const Value& width, Budget& budget) {
  const Value text = width.is_text() ? width : apply("*", {MarkedText(" "), width}, budget);
  return text.text().bytes();
}

Value indent(const Call& call) {
  const MarkedText margin(indentation(call[1].is_defined() ? call[1] : Value(int64_t{4}), call.budget));
  const Value lines = apply(".split", {call[0], MarkedText("\n")}, call.budget);
  MarkedText text;
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    call.budget.spend_bytes(margin.size() + 1);
    if (!is_first) text += MarkedText("\n");
    if (is_first ? call[2].is_true() : line.is_true() || call[3].is_true()) text += margin;
    text += line.text();
  }
  return text;
}

Value dump_json(const Call& call) {
  JsonStyle style{.is_ascii = call[1].is_true(), .sorts_keys = call[4].is_true()};
  if (call[2].is_given()) style.indent = indentation(call[2], call.budget), style.comma = ",";
  if (call[3].is_given()) {
    if (call[3].items().size() != 2) throw Refusal("tojson needs two separators");
    style.comma = call[3].items()[0].text().bytes(), style.colon = call[3].items()[1].text().bytes();
  }
  return to_json(call[0], call.budget, style);
}

std::optional<double> as_real(const Call& call) {
  if (!call[0].is_text()) return call[0].is_number() ? std::optional(call[0].real()) : std::nullopt;
  const std::string_view text = without_trailing(without_leading(call.string(0), white_space), white_space);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() && std::isfinite(number) ? std::optional(number)
                                                                                           : std::nullopt;
}

Value to_integer(const Call& call) {
  if (call[0].is_number() && !call[0].is_float()) return call[0].number();
  const std::optional<double> number = as_real(call);
  if (number && std::fabs(*number) >= 0x1p53) throw Refusal("the number is too large to convert");
  return number ? Value(static_cast<int64_t>(*number)) : call[1].is_defined() ? call[1] : Value(int64_t{0});
}

}  // namespace

Operations collection_operations() {
  using C = const Call&;
  constexpr std::size_t many = 8;
  const Operation items{1, 1, [](C c) -> Value { return pairs_of(c); }};
  const Operation upper{1, 1, [](C c) { return with_capitals(c, [](char32_t) { return true; }); }};
  const Operation capitalize{1, 1, [](C c) { return with_capitals(c, [](char32_t before) { return before == 0; }); }};
  return {
      {"|abs",
       {1, 1,
        [](C c) {
          return c[0].real() < 0 ? apply("-", {int64_t{0}, c[0]}, c.budget) : c[0];
        }}},
      {"|capitalize", capitalize},
      {"|dictsort",
       {1,
        4,
        [](C c) -> Value {
          const int64_t by = c[2].is_defined() && c.string(2) == "value";
          return sorted(pairs_of(c), by, c[1], c[3].is_true(), c.budget);
        },
        {"case_sensitive", "by", "reverse"}}},
      {"|float",
       {1, 2, [](C c) { return as_real(c)          ? Value(*as_real(c))
                               : c[1].is_defined() ? c[1]
                                                   : Value(0.); }, {"default"}}},
      {"|indent", {1, 4, indent, {"width", "first", "blank"}}},
      {"|int", {1, 2, to_integer, {"default"}}},
      {"|items", items},
      {"|lower", {1, 1, lower}},
      {"|map", {2, many, map_items}},
      {"|map attribute",
       {2,
        3,
        [](C c) { return column_of(elements_of(c[0], c.budget), c[1], c[2], c.budget); },
        {"attribute", "default"}}},
      {"|max", {1, 3, extreme<true>, {"case_sensitive", "attribute"}}},
      {"|min", {1, 3, extreme<false>, {"case_sensitive", "attribute"}}},
      {"|reject", {1, many, select_items<false, false>}},
      {"|rejectattr", {2, many, select_items<false, true>}},
      {"|reverse", {1, 1, reversed}},
      {"|select", {1, many, select_items<true, false>}},
      {"|selectattr", {2, many, select_items<true, true>}},
      {"|sort",
       {1,
        4,
        [](C c) -> Value { return sorted(elements_of(c[0], c.budget), c[3], c[2], c[1].is_true(), c.budget); },
        {"reverse", "case_sensitive", "attribute"}}},
      {"|sum", {1, 3, add_up, {"attribute", "start"}}},
      {"|title",
       {1, 1,
        [](C c) {
          return with_capitals(c, [](char32_t before) {
            return before == 0 || std::u32string_view(U" \t\n\r-({[<").find(before) != std::u32string_view::npos;
          });
        }}},
      {"|tojson", {1, 5, dump_json, {"ensure_ascii", "indent", "separators", "sort_keys"}}},
      {"|unique", {1, 3, unique_items, {"case_sensitive", "attribute"}}},
      {"|upper", upper},

      {".capitalize", capitalize},
      {".items", items},
      {".keys", {1, 1, [](C c) { return column_of(pairs_of(c), int64_t{0}, {}, c.budget); }}},
      {".lower", {1, 1, lower}},
      {".upper", upper},
      {".values", {1, 1, [](C c) { return column_of(pairs_of(c), int64_t{1}, {}, c.budget); }}},
  };
}

}  // namespace tegula::llm::jinja
