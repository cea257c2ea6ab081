#include "jinja/value.hpp"

#include <algorithm>

#include "jinja/printing.hpp"
#include "text/unicode.hpp"

namespace tegula::llm::jinja {

Value::Value(Items items) {
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<const Items>(std::move(items));
}

Value::Value(Members members, bool is_namespace) : is_namespace_(is_namespace) {
  for (const auto& [name, member] : members.entries()) hold(member);
  data_ = std::make_shared<Members>(std::move(members));
}

Value Value::tuple(Items items) {
  Value value(std::move(items));
  value.is_tuple_ = true;
  return value;
}

void Value::hold(const Value& inner) {
  if (inner.is_namespace_) throw Refusal("a namespace inside another value is not supported");
  depth_ = std::max(depth_, inner.depth_ + 1);
  if (depth_ > max_value_depth) throw Refusal("values nest deeper than 32 levels");
}

void Value::set_member(const std::string& name, const Value& value) const {
  if (!is_namespace_) refuse_as("a namespace");
  Value().hold(value);
  (*std::get<std::shared_ptr<Members>>(data_))[name] = value;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_text()) return text().size() != 0;
  if (is_list()) return !items().empty();
  return has_members() && (is_namespace_ || members().size() > 0);
}

int64_t Value::number() const {
  if (!is_number() || is_float()) refuse_as("an integer");
  return is_boolean() ? std::get<bool>(data_) : std::get<int64_t>(data_);
}

double Value::real() const {
  if (!is_number()) refuse_as("a number");
  return is_float() ? std::get<double>(data_) : static_cast<double>(number());
}

const MarkedText& Value::text() const {
  if (!is_text()) refuse_as("a string");
  return *std::get<std::shared_ptr<const MarkedText>>(data_);
}

const Items& Value::items() const {
  if (!is_list()) refuse_as("a list");
  return *std::get<std::shared_ptr<const Items>>(data_);
}

const Members& Value::members() const {
  if (!has_members()) refuse_as("a dictionary");
  return *std::get<std::shared_ptr<Members>>(data_);
}

MarkedText Value::printed(Budget& budget) const {
  if (!is_defined()) return {};
  if (!is_text()) return python_repr(*this, budget);
  budget.spend_bytes(text().size());
  return text();
}

bool Value::equals(const Value& other, Budget& budget) const {
  budget.spend_steps(1);
  if (is_number() && other.is_number())
    return is_float() || other.is_float() ? real() == other.real() : number() == other.number();
  if (data_.index() != other.data_.index()) return false;
  if (is_text()) {
    budget.spend_bytes(std::min(text().size(), other.text().size()));
    return text().bytes() == other.text().bytes();
  }
  if (is_list()) {
    return std::equal(items().begin(), items().end(), other.items().begin(), other.items().end(),
                      [&](const Value& a, const Value& b) { return a.equals(b, budget); });
  }
  if (!has_members()) return true;
  if (is_namespace_ || other.is_namespace_) return &members() == &other.members();
  return members().size() == other.members().size() && std::ranges::all_of(members().entries(), [&](const auto& entry) {
           const std::string& name = entry.key.text().bytes();
           budget.spend_bytes(name.size());
           return other.members().contains(name) && entry.value.equals(other.members().get(name), budget);
         });
}

bool Value::is_below(const Value& other, Budget& budget) const {
  budget.spend_steps(1);
  if (!is_text()) return is_float() || other.is_float() ? real() < other.real() : number() < other.number();
  budget.spend_bytes(std::min(text().size(), other.text().size()));
  return text().bytes() < other.text().bytes();
}

void Value::refuse_as(const std::string& expected) const {
  constexpr const char* kinds[] = {"an undefined value", "none",   "a boolean",   "an integer", "a float",
                                   "a string",           "a list", "a dictionary"};
  throw Refusal("only " + expected + " is supported here, not " + kinds[data_.index()]);
}

Members::Members(std::initializer_list<std::pair<std::string, Value>> entries) {
  for (const auto& [name, value] : entries) (*this)[name] = value;
}

void Members::set(const Value& key, Value value) {
  const auto [place, is_new] = places_.try_emplace(key.text().bytes(), entries_.size());
  if (is_new) entries_.push_back({key, {}});
  entries_[place->second].value = std::move(value);
}

Value& Members::operator[](const std::string& name) {
  if (!contains(name)) set(MarkedText(name), {});
  return entries_[places_.at(name)].value;
}

std::vector<Members::Entry> Members::sorted() const {
  std::vector<Entry> all;
  for (const auto& [name, place] : places_) all.push_back(entries_[place]);
  return all;
}

MarkedText map_characters(const MarkedText& text, Budget& budget, const std::function<std::string(char32_t)>& replace) {
  MarkedText result;
  std::size_t at = 0;
  for (const char32_t code : code_points(text.bytes())) {
    std::string replacement = replace(code);
    budget.spend_bytes(8 * replacement.size());
    result += MarkedText(std::move(replacement), text.source(at, at + 1));
    at += utf8_of(code).size();
  }
  return result;
}

}  // namespace tegula::llm::jinja
