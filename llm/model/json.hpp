// A read-only view of a JSON value that knows its file and its place there, so that every refusal names both.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <utility>
#include <vector>

#include "model/files.hpp"

namespace tegula::llm {

/// A refusal of one value.
struct JsonError : Error {
  JsonError(const std::string& message, std::string at) : Error(message), place(std::move(at)) {}
  std::string place;  // as in messages[0].role
};

class Json {
 public:
  static constexpr std::size_t max_bytes = 64 << 20;
  static constexpr int max_depth = 64;
  static constexpr int max_values = 1 << 22;

  static Json read(const std::filesystem::path& file);
  /// A file that is absent reads as an empty object.
  static Json read_if_present(const std::filesystem::path& file);
  static Json parse(std::string_view text, const std::filesystem::path& source, int most_values = max_values);
  /// Keeps only the members and their own members, so the rest may have any size.
  static Json parse_outline(std::string_view text, const std::filesystem::path& source);

  /// A member that is absent reads as null, as does any member of null.
  Json operator[](const std::string& key) const;
  /// Also true of a member that is null.
  bool has(const std::string& key) const;
  /// Whether it is neither absent nor null.
  explicit operator bool() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  /// Each refuses a value of another type, or outside the inclusive bounds.
  const std::string& string() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  double number(double lowest, double highest) const;
  /// These take null as the fallback, or as empty.
  bool flag(bool fallback = false) const;
  std::string string_or(const std::string& fallback) const { return *this ? string() : fallback; }
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    throw JsonError(joined(description(), ": ", cause...), place_);
  }

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string place)
      : document_(std::move(document)), value_(value), place_(std::move(place)) {}
  template <class Parse>
  static Json of(const std::filesystem::path& source, const Parse& parse);
  Json member(const std::string& key, const nlohmann::json* value) const;
  std::string description() const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string place_;
};

/// `text` as a JSON string, quotes included.
std::string json_string(std::string_view text);

}  // namespace tegula::llm
