// The part of Jinja that chat templates use, with transformers' settings. Whatever else it meets, it refuses.
#pragma once

#include "jinja/value.hpp"

namespace tegula::llm::jinja {

inline constexpr std::size_t max_source_bytes = 256 << 10;

struct Node {
  /// In brackets, what the children are.
  enum class Kind {
    literal,
    variable,
    list,        // [items]; `name` is "tuple" for a tuple
    dictionary,  // [key, value, key, value...]
    keyword,     // [value], as an argument called `name`
    function,    // [arguments]
    operation,   // [operands]: `name` is an operator, or as in "|trim", ".split" and "is none"
    choice,      // [condition, result, condition, result..., otherwise], as a statement or an expression
    block,       // [statements]
    print,       // [value]
    set,         // [value], or [value, namespace]
    loop,        // [list of variables, iterable, filter, body, body if empty]
    capture,     // [body], whose output is the value
    macro,       // [body, parameters as keywords with their defaults]
    jump,        // `name` is break or continue
  };
  Kind kind = Kind::literal;
  std::string name;
  Value value;
  std::vector<Node> children;
  int line = 0;
  int height = 0;
};

class Template {
 public:
  /// Both throw a tg::Error that gives `name` and the line.
  Template(std::string_view source, std::string name);
  MarkedText render(Members variables) const;

 private:
  std::string name_;
  Node root_;
};

}  // namespace tegula::llm::jinja
