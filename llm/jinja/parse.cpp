// Parses a template by recursive descent, with Jinja's precedences.
#include <algorithm>
#include <utility>

#include "jinja/scanner.hpp"
#include "jinja/template.hpp"
#include "model/files.hpp"
#include "text/unicode.hpp"

namespace tegula::llm::jinja {
namespace {

constexpr int max_nesting = 64;  // of brackets and statements
constexpr int max_height = 200;  // of the tree, where a chain such as a + b + c also counts

class Parser {
 public:
  explicit Parser(Scanner& scanner) : in_(scanner) {}

  /// Reads statements until the next is one of `ends`, or without any, to the end of the source.
  Node block(std::initializer_list<std::string_view> ends) {
    const Nested nested(nesting_);
    Node all = make(Kind::block);
    while (true) {
      if (std::string text = in_.text(); !text.empty()) add(all, make(Kind::print, "", literal(MarkedText(text))));
      const char tag = in_.open_tag();
      if (tag == 0 && ends.size() > 0) in_.refuse_token(std::string(*std::rbegin(ends)));
      if (tag == 0 || (tag == '%' && std::find(ends.begin(), ends.end(), in_.peek()) != ends.end())) return all;
      if (tag == '#') continue;
      add(all, tag == '{' ? make(Kind::print, "", expression()) : statement());
      in_.close_tag(tag);
    }
  }

 private:
  using Kind = Node::Kind;
  struct Nested {
    explicit Nested(int& counter) : level(++counter) {
      if (level > max_nesting) throw Refusal(joined("it nests deeper than ", max_nesting, " levels"));
    }
    ~Nested() { --level; }
    int& level;
  };

  static void add(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > max_height) throw Refusal(joined("it chains more than ", max_height, " operations"));
    parent.children.push_back(std::move(child));
  }
  template <class... Children>
  Node make(Kind kind, std::string name = "", Children... children) {
    Node node{kind, std::move(name), {}, {}, in_.line()};
    (add(node, std::move(children)), ...);
    return node;
  }
  Node literal(Value value) { return {Kind::literal, "", std::move(value), {}, in_.line()}; }

  Node body(std::initializer_list<std::string_view> ends) {
    in_.close_tag('%');
    return block(ends);
  }

  Node statement() {
    const std::string word = in_.name();
    if (word == "if") return if_statement();
    if (word == "for") return for_statement();
    if (word == "macro" && scopes_ == 0) return macro_statement();
    if ((word == "break" || word == "continue") && loops_ > 0) return make(Kind::jump, word);
    if (word == "generation") {  // marks the assistant's text for training, and changes nothing
      Node marked = body({"endgeneration"});
      in_.expect("endgeneration");
      return marked;
    }
    if (word != "set") throw Refusal("the statement " + excerpt(word) + " is not supported here");
    const std::string target = in_.name();
    const std::string member = in_.take(".") ? in_.name() : "";
    Node value = in_.take("=") ? expression() : make(Kind::capture, "", own_scope("endset"));
    if (member.empty()) return make(Kind::set, target, std::move(value));
    return make(Kind::set, member, std::move(value), make(Kind::variable, target));
  }

  /// A body that no jump can leave.
  Node own_scope(std::string_view end) {
    const Nested scope(scopes_);
    const int outer_loops = std::exchange(loops_, 0);
    Node statements = body({end});
    loops_ = outer_loops;
    in_.expect(end);
    return statements;
  }

  Node macro_statement() {
    const std::string name = in_.name();
    Node parameters = make(Kind::list);
    in_.expect("(");
    entries(")", [&] {
      const std::string parameter = in_.name();
      add(parameters, make(Kind::keyword, parameter, in_.take("=") ? expression() : literal({})));
    });
    return make(Kind::macro, name, own_scope("endmacro"), std::move(parameters));
  }

  Node if_statement() {
    Node choice = make(Kind::choice);
    do {
      add(choice, logical("or"));
      add(choice, body({"elif", "else", "endif"}));
    } while (in_.take("elif"));
    add(choice, in_.take("else") ? body({"endif"}) : make(Kind::block));
    in_.expect("endif");
    return choice;
  }

  Node for_statement() {
    const Nested scope(scopes_);
    Node variables = make(Kind::list);
    do add(variables, make(Kind::variable, in_.name()));
    while (in_.take(","));
    in_.expect("in");
    Node loop = make(Kind::loop, "", std::move(variables), logical("or"));
    add(loop, in_.take("if") ? expression() : literal(true));
    ++loops_;
    add(loop, body({"else", "endfor"}));
    --loops_;
    add(loop, in_.take("else") ? body({"endfor"}) : make(Kind::block));
    in_.expect("endfor");
    return loop;
  }

  Node expression() {
    const Nested nested(nesting_);
    Node result = logical("or");
    while (in_.take("if")) {
      result = make(Kind::choice, "", logical("or"), std::move(result));
      add(result, in_.take("else") ? expression() : literal({}));
    }
    return result;
  }

  Node logical(const std::string& word) {
    const auto operand = [&] { return word == "or" ? logical("and") : negation(); };
    Node left = operand();
    while (in_.take(word)) left = make(Kind::operation, word, std::move(left), operand());
    return left;
  }

  Node negation() {
    if (in_.take("not")) {
      const Nested nested(nesting_);
      return make(Kind::operation, "not", negation());
    }
    Node left = arithmetic(0);
    if (in_.take("not")) {
      in_.expect("in");
      return make(Kind::operation, "not", make(Kind::operation, "in", std::move(left), arithmetic(0)));
    }
    for (const char* sign : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (in_.take(sign)) return make(Kind::operation, sign, std::move(left), arithmetic(0));
    }
    return left;
  }

  Node arithmetic(std::size_t level) {
    static const std::vector<std::vector<std::string>> levels{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}};
    if (level == levels.size()) return filtered(unary());
    Node left = arithmetic(level + 1);
    while (true) {
      const auto sign = std::find(levels[level].begin(), levels[level].end(), in_.peek());
      if (sign == levels[level].end()) return left;
      in_.expect(*sign);
      left = make(Kind::operation, *sign, std::move(left), arithmetic(level + 1));
    }
  }

  /// A test's one argument needs no brackets, as in `is divisibleby 2`.
  static bool starts_argument(std::string_view token) {
    if (token.empty() || token == "and" || token == "or" || token == "else" || token == "if") return false;
    return std::isalnum(static_cast<unsigned char>(token[0])) || token == "'" || token == "\"" || token == "[";
  }

  Node filtered(Node subject) {
    while (true) {
      const bool is_filter = in_.take("|");
      if (!is_filter && !in_.take("is")) return subject;
      const bool is_negated = !is_filter && in_.take("not");
      subject = make(Kind::operation, (is_filter ? "|" : "is ") + in_.name(), std::move(subject));
      if (in_.take("(")) {
        arguments(subject);
      } else if (!is_filter && starts_argument(in_.peek())) {
        add(subject, unary());
      }
      if (is_negated) subject = make(Kind::operation, "not", std::move(subject));
    }
  }

  Node unary() {
    if (in_.take("-")) {
      const Nested nested(nesting_);
      return make(Kind::operation, "-", literal(int64_t{0}), unary());
    }
    Node subject = primary();
    while (true) {
      if (in_.take("[")) {
        subject = subscript(std::move(subject));
      } else if (!in_.take(".")) {
        return subject;
      } else if (const std::string name = in_.name(); in_.take("(")) {
        subject = make(Kind::operation, "." + name, std::move(subject));
        arguments(subject);
      } else {
        subject = make(Kind::operation, "attribute", std::move(subject), literal(MarkedText(name)));
      }
    }
  }

  Node subscript(Node subject) {
    const auto bound = [&] { return in_.peek() == ":" || in_.peek() == "]" ? literal(None{}) : expression(); };
    Node access = make(Kind::operation, "[]", std::move(subject), bound());
    if (in_.take(":")) {
      access.name = "[:]";
      add(access, bound());
      add(access, in_.take(":") ? bound() : literal(None{}));
    }
    in_.expect("]");
    return access;
  }

  /// Reads entries between commas, up to and including `end`.
  template <class ReadEntry>
  void entries(std::string_view end, ReadEntry read_entry) {
    while (in_.peek() != end) {
      read_entry();
      if (!in_.take(",")) break;
    }
    in_.expect(end);
  }

  void arguments(Node& call) {
    entries(")", [&] {
      Node argument = expression();
      const bool is_keyword = argument.kind == Kind::variable && in_.take("=");
      add(call, is_keyword ? make(Kind::keyword, argument.name, expression()) : std::move(argument));
    });
  }

  Node primary() {
    if (const auto number = in_.number()) return literal(*number);
    if (const auto text = in_.string()) return literal(MarkedText(*text));
    Node node = make(Kind::list);
    if (in_.take("(")) {
      node.name = "tuple";
      Node first = expression();
      if (in_.take(")")) return first;
      add(node, std::move(first));
      in_.expect(",");
      entries(")", [&] { add(node, expression()); });
    } else if (in_.take("[")) {
      entries("]", [&] { add(node, expression()); });
    } else if (in_.take("{")) {
      node.kind = Kind::dictionary;
      entries("}", [&] { add(node, expression()), in_.expect(":"), add(node, expression()); });
    } else {
      const std::string name = in_.name();
      if (name == "true" || name == "True" || name == "false" || name == "False") return literal(name.size() == 4);
      if (name == "none" || name == "None") return literal(None{});
      node = make(in_.take("(") ? Kind::function : Kind::variable, name);
      if (node.kind == Kind::function) arguments(node);
    }
    return node;
  }

  Scanner& in_;
  int nesting_ = 0, loops_ = 0, scopes_ = 0;
};

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > max_source_bytes) refuse_file(name_, "it is over the limit of ", max_source_bytes, " bytes");
  check_utf8(source, name_);
  Scanner scanner(source);
  try {
    root_ = Parser(scanner).block({});
  } catch (const Refusal& refusal) {
    refuse_file(name_, "line ", scanner.line(), ": ", refusal.what());
  }
}

}  // namespace tegula::llm::jinja
