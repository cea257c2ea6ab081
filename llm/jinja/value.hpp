// The values of a template, which behave as Python's do, and the limit on the work done with them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <variant>
#include <vector>

#include "text/marked_text.hpp"

namespace tegula::llm::jinja {

/// Stops parsing or rendering. Template adds the file and line, and throws a tg::Error.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Every step, and every byte made or searched, is paid for first, which bounds both time and memory.
class Budget {
 public:
  void spend_bytes(std::size_t count) {
    if (count > left_) throw Refusal("rendering takes too many steps, or makes too much text");
    left_ -= count;
  }
  void spend_steps(std::size_t count) { spend_bytes(count * 128); }

 private:
  std::size_t left_ = 256 << 20;
};

inline constexpr int max_value_depth = 32;

class Value;
class Members;
struct None {};
using Items = std::vector<Value>;

/// Cheap to copy. Only a namespace can change, and nothing may hold one, so there are no cycles.
class Value {
 public:
  Value() = default;  // undefined
  Value(None none) : data_(none) {}
  Value(bool flag) : data_(flag) {}
  Value(int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(MarkedText text) : data_(std::make_shared<const MarkedText>(std::move(text))) {}
  Value(Items items);
  Value(Members members, bool is_namespace = false);
  static Value tuple(Items items);

  bool is_defined() const { return data_.index() != 0; }
  bool is_none() const { return std::holds_alternative<None>(data_); }
  bool is_given() const { return is_defined() && !is_none(); }
  bool is_float() const { return std::holds_alternative<double>(data_); }
  bool is_boolean() const { return std::holds_alternative<bool>(data_); }
  bool is_number() const { return is_boolean() || is_float() || std::holds_alternative<int64_t>(data_); }
  bool is_text() const { return std::holds_alternative<std::shared_ptr<const MarkedText>>(data_); }
  bool is_list() const { return std::holds_alternative<std::shared_ptr<const Items>>(data_); }
  bool has_members() const { return std::holds_alternative<std::shared_ptr<Members>>(data_); }
  bool is_mapping() const { return has_members() && !is_namespace_; }
  bool is_tuple() const { return is_tuple_; }
  bool is_true() const;

  /// Each refuses a value of another type.
  int64_t number() const;
  double real() const;
  const MarkedText& text() const;
  const Items& items() const;
  const Members& members() const;
  void set_member(const std::string& name, const Value& value) const;

  /// As {{ }} prints it.
  MarkedText printed(Budget& budget) const;
  bool equals(const Value& other, Budget& budget) const;
  /// Of two numbers or two strings.
  bool is_below(const Value& other, Budget& budget) const;
  [[noreturn]] void refuse_as(const std::string& expected) const;

 private:
  void hold(const Value& inner);

  std::variant<std::monostate, None, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const Items>, std::shared_ptr<Members>>
      data_;
  int depth_ = 0;
  bool is_namespace_ = false, is_tuple_ = false;
};

/// A dictionary, in the order in which its keys came. A key is a string, and keeps its marks.
class Members {
 public:
  struct Entry {
    Value key, value;
  };
  Members() = default;
  Members(std::initializer_list<std::pair<std::string, Value>> entries);

  void set(const Value& key, Value value);
  Value& operator[](const std::string& name);
  bool contains(const std::string& name) const { return places_.contains(name); }
  /// Undefined if there is none.
  Value get(const std::string& name) const { return contains(name) ? entries_[places_.at(name)].value : Value(); }

  std::size_t size() const { return entries_.size(); }
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<Entry> sorted() const;

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> places_;
};

/// Replaces each character. What replaces one from a message is marked too.
MarkedText map_characters(const MarkedText& text, Budget& budget, const std::function<std::string(char32_t)>& replace);

}  // namespace tegula::llm::jinja
