// Walks a template's tree: variables, scopes and control flow.
#include <utility>

#include "jinja/operations.hpp"
#include "jinja/template.hpp"
#include "model/files.hpp"

namespace tegula::llm::jinja {
namespace {

class Renderer {
 public:
  explicit Renderer(Members variables) {
    scopes_.push_back(std::move(variables));
    // Templates ask whether these are defined before they call them.
    for (const char* function : {"strftime_now", "raise_exception", "namespace", "range"}) scopes_[0][function] = true;
  }

  MarkedText output;
  int line = 0;

  /// A statement gives an undefined value.
  Value evaluate(const Node& node) {
    if (++depth_ > max_depth) throw Refusal("macros call each other too deeply");
    Value value = evaluate_kind(node);
    --depth_;
    return value;
  }

 private:
  static constexpr int max_depth = 600;

  Value evaluate_kind(const Node& node) {
    using enum Node::Kind;
    line = node.line;
    budget_.spend_steps(1);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case literal: return node.value;
      case variable: return look_up(node.name);
      case list: return node.name.empty() ? Value(evaluate_all(children)) : Value::tuple(evaluate_all(children));
      case dictionary: return make_dictionary(children);
      case keyword: return evaluate(children[0]);
      case function:
      case operation: return operate(node);
      case choice: {
        std::size_t i = 0;
        while (i + 1 < children.size() && !evaluate(children[i]).is_true()) i += 2;
        return evaluate(children[std::min(i + 1, children.size() - 1)]);
      }
      case block:
        for (std::size_t i = 0; i < children.size() && jump_.empty(); ++i) evaluate(children[i]);
        break;
      case print: output += evaluate(children[0]).printed(budget_); break;
      case set: assign(node, evaluate(children[0])); break;
      case loop: run_loop(children); break;
      case capture: return output_of(children[0]);
      case macro: macros_[node.name] = &node, scopes_[0][node.name] = true; break;
      case jump: jump_ = node.name; break;
    }
    return {};
  }

  Value look_up(const std::string& name) const {
    for (std::size_t i = scopes_.size(); i-- > first_visible_;) {
      if (scopes_[i].contains(name)) return scopes_[i].get(name);
    }
    return scopes_[0].get(name);
  }

  void assign(const Node& node, const Value& value) {
    if (node.children.size() == 2) return evaluate(node.children[1]).set_member(node.name, value);
    scopes_.back()[node.name] = value;
  }

  Items evaluate_all(const std::vector<Node>& nodes) {
    Items values;
    for (const Node& node : nodes) values.push_back(evaluate(node));
    return values;
  }

  Value operate(const Node& node) {
    if (node.name == "and" || node.name == "or") {
      const Value left = evaluate(node.children[0]);
      return left.is_true() == (node.name == "or") ? left : evaluate(node.children[1]);
    }
    Items arguments;
    Members keywords;
    for (const Node& child : node.children) {
      const Value value = evaluate(child);
      (child.kind == Node::Kind::keyword ? keywords[child.name] : arguments.emplace_back()) = value;
    }
    if (node.kind != Node::Kind::function) return apply(node.name, std::move(arguments), budget_, keywords);
    if (macros_.contains(node.name)) return call_macro(*macros_.at(node.name), arguments, keywords);
    if (node.name != "namespace" && node.name != "dict")
      return apply(node.name + "()", std::move(arguments), budget_, keywords);
    if (!arguments.empty()) throw Refusal(node.name + "() supports only keyword arguments");
    return {std::move(keywords), node.name == "namespace"};
  }

  /// Renders a body in a scope of its own, and gives the text instead of printing it.
  Value output_of(const Node& body) {
    MarkedText before = std::exchange(output, {});
    scopes_.emplace_back();
    evaluate(body);
    scopes_.pop_back();
    return std::exchange(output, std::move(before));
  }

  Value call_macro(const Node& macro, const Items& arguments, const Members& keywords) {
    const std::size_t callers = std::exchange(first_visible_, scopes_.size());
    scopes_.emplace_back();
    std::size_t used = 0, place = 0;
    for (const Node& parameter : macro.children[1].children) {
      const bool is_placed = place < arguments.size(), is_named = keywords.contains(parameter.name);
      const Value value = is_placed  ? arguments[place++]
                          : is_named ? keywords.get(parameter.name)
                                     : evaluate(parameter);
      budget_.spend_steps(1);
      scopes_.back()[parameter.name] = value;
      used += is_placed || is_named;
    }
    if (used < arguments.size() + keywords.size()) throw Refusal("the macro " + macro.name + " has no such argument");
    Value text = output_of(macro.children[0]);
    scopes_.pop_back();
    first_visible_ = callers;
    return text;
  }

  Value make_dictionary(const std::vector<Node>& entries) {
    Members members;
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const Value key = evaluate(entries[i]);
      budget_.spend_bytes(key.text().size());
      members.set(key, evaluate(entries[i + 1]));
    }
    return members;
  }

  /// Opens the scope of one round of a loop, in which assignments last only for that round.
  void enter_round(const std::vector<Node>& variables, const Value& item) {
    budget_.spend_steps(variables.size());
    if (variables.size() > 1 && item.items().size() != variables.size()) throw Refusal("cannot unpack a loop's item");
    scopes_.emplace_back();
    for (std::size_t i = 0; i < variables.size(); ++i) {
      scopes_.back()[variables[i].name] = variables.size() > 1 ? item.items()[i] : item;
    }
  }

  void run_loop(const std::vector<Node>& parts) {
    const std::vector<Node>& variables = parts[0].children;
    Items items;
    for (const Value& item : elements_of(evaluate(parts[1]), budget_)) {
      enter_round(variables, item);
      if (evaluate(parts[2]).is_true()) items.push_back(item);
      scopes_.pop_back();
    }
    const int64_t count = std::ssize(items);
    for (int64_t i = 0; i < count; ++i) {
      budget_.spend_steps(10);
      enter_round(variables, items[i]);
      scopes_.back()["loop"] = Members{{"index", i + 1},
                                       {"index0", i},
                                       {"revindex", count - i},
                                       {"revindex0", count - i - 1},
                                       {"first", i == 0},
                                       {"last", i == count - 1},
                                       {"length", count},
                                       {"depth", int64_t{1}},
                                       {"depth0", int64_t{0}},
                                       {"previtem", i > 0 ? items[i - 1] : Value()},
                                       {"nextitem", i + 1 < count ? items[i + 1] : Value()}};
      evaluate(parts[3]);
      scopes_.pop_back();
      if (std::exchange(jump_, {}) == "break") break;
    }
    if (count > 0) return;
    scopes_.emplace_back();
    evaluate(parts[4]);
    scopes_.pop_back();
  }

  std::vector<Members> scopes_;
  std::size_t first_visible_ = 0;  // a macro sees the template's variables, and not its caller's
  std::map<std::string, const Node*> macros_;
  int depth_ = 0;
  std::string jump_;  // a break or continue that has yet to reach its loop
  Budget budget_;
};

}  // namespace

MarkedText Template::render(Members variables) const {
  Renderer renderer(std::move(variables));
  try {
    renderer.evaluate(root_);
  } catch (const Refusal& refusal) {
    refuse_file(name_, "line ", renderer.line, ": ", refusal.what());
  }
  return std::move(renderer.output);
}

}  // namespace tegula::llm::jinja
