#include "model/json.hpp"

#include <nlohmann/json.hpp>

#include "model/encoding.hpp"

namespace tegula::llm {
namespace {

const nlohmann::json absent;

/// The parser has no limits of its own, and a value costs it up to a hundred times its one or two bytes.
void check_limits(std::string_view text, const std::filesystem::path& source, int most_values) {
  if (text.size() > Json::max_bytes) refuse_file(source, "its JSON is over the limit of ", Json::max_bytes, " bytes");
  int depth = 0, values = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') is_in_string = !is_in_string;
    if (c == '\\') ++i;
    if (is_in_string) continue;
    const bool opens = c == '[' || c == '{';
    depth += opens - (c == ']' || c == '}');
    values += opens || c == ',';
    if (depth > Json::max_depth) refuse_file(source, "its JSON nests deeper than ", Json::max_depth, " levels");
    if (values > most_values) refuse_file(source, "its JSON has more than ", most_values, " values");
  }
}

}  // namespace

struct Json::Document {
  std::filesystem::path source;
  nlohmann::json root;
};

Json Json::read(const std::filesystem::path& file) { return parse(read_text(file, max_bytes), file); }

Json Json::read_if_present(const std::filesystem::path& file) {
  return is_present(file) ? read(file) : parse("{}", file);
}

template <class Parse>
Json Json::of(const std::filesystem::path& source, const Parse& parse) {
  try {
    const auto document = std::make_shared<const Document>(Document{source, parse()});
    if (!document->root.is_object()) refuse_file(source, "its JSON is not an object");
    return {document, &document->root, ""};
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // the library's number for it
    refuse_file(source, "it is not valid JSON: ", cause.substr(0, cause.find("; last read")).substr(0, 200));
  }
}

Json Json::parse(std::string_view text, const std::filesystem::path& source, int most_values) {
  check_limits(text, source, most_values);
  return of(source, [&] { return nlohmann::json::parse(text); });
}

Json Json::parse_outline(std::string_view text, const std::filesystem::path& source) {
  constexpr int most_events = 4096;
  int events = 0;
  const auto keeps = [&](int depth, nlohmann::json::parse_event_t /*event*/, nlohmann::json& /*value*/) {
    if (depth > max_depth) refuse_file(source, "its JSON nests deeper than ", max_depth, " levels");
    if (depth <= 2 && ++events > most_events) refuse_file(source, "its JSON has too many members");
    return depth <= 2;
  };
  return of(source, [&] { return nlohmann::json::parse(text, keeps); });
}

Json Json::member(const std::string& key, const nlohmann::json* value) const {
  // Cut short, since every value inside it gets a copy.
  return {document_, value, (place_.empty() ? "" : place_ + '.') + key.substr(0, 100)};
}

Json Json::operator[](const std::string& key) const { return member(key, has(key) ? &value_->at(key) : &absent); }

bool Json::has(const std::string& key) const {
  if (*this && !value_->is_object()) refuse("expected an object");
  return value_->contains(key);
}

Json::operator bool() const { return !value_->is_null(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

const std::string& Json::string() const {
  if (!is_string()) refuse("expected a string");
  return value_->get_ref<const std::string&>();
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  const bool fits = value_->is_number_unsigned() ? value_->get<uint64_t>() <= INT64_MAX : value_->is_number_integer();
  if (!fits || value_->get<int64_t>() < lowest || value_->get<int64_t>() > highest) {
    refuse("expected an integer from ", lowest, " to ", highest);
  }
  return value_->get<int64_t>();
}

double Json::number(double lowest, double highest) const {
  if (!value_->is_number() || value_->get<double>() < lowest || value_->get<double>() > highest) {
    refuse("expected a number from ", lowest, " to ", highest);
  }
  return value_->get<double>();
}

bool Json::flag(bool fallback) const {
  if (*this && !value_->is_boolean()) refuse("expected true or false");
  return *this ? value_->get<bool>() : fallback;
}

std::vector<Json> Json::items() const {
  if (*this && !is_array()) refuse("expected an array");
  std::vector<Json> all;
  all.reserve(value_->size());
  for (const auto& item : *value_) all.push_back({document_, &item, place_ + '[' + std::to_string(all.size()) + ']'});
  return all;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (*this && !value_->is_object()) refuse("expected an object");
  std::vector<std::pair<std::string, Json>> all;
  all.reserve(value_->size());
  for (auto at = value_->begin(); at != value_->end(); ++at) all.emplace_back(at.key(), member(at.key(), &*at));
  return all;
}

std::string Json::description() const {
  std::string place = document_->source.string() + (place_.empty() ? "" : ": " + excerpt(place_));
  if (value_ == &absent) return place + " is missing";
  if (value_->is_structured()) return place;
  return place + " is " + (is_string() ? excerpt(string()) : value_->dump());
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tegula::llm
