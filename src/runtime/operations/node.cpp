#include "runtime/operations/node.hpp"

#include "support/text.hpp"

namespace tegula::detail::node {
namespace {

/// Destroys iteratively, since recursive destructors could overflow the stack on a long chain of nodes.
void destroy(const Node* node) {
  thread_local std::vector<const Node*>* deferred = nullptr;
  if (deferred != nullptr) return deferred->push_back(node);
  std::vector<const Node*> others;
  deferred = &others;
  for (delete node; !others.empty();) {
    const Node* next = others.back();
    others.pop_back();
    delete next;
  }
  deferred = nullptr;
}

template <class Kind>
NodePtr make(Kind kind) {
  return {new Node{std::move(kind)}, destroy};
}

}  // namespace

NodePtr constant(Box value) {
  static const auto* const nothing = new NodePtr(make(Node::Constant{}));
  return value != nullptr ? make(Node::Constant{std::move(value)}) : *nothing;
}

NodePtr action(std::function<NodePtr(const Dispatch&)> act) { return make(Node::Action{std::move(act)}); }

NodePtr then(NodePtr first, std::function<NodePtr(const Box&)> next) {
  return make(Node::Then{std::move(first), std::move(next)});
}

NodePtr all(std::vector<NodePtr> branches, std::function<Box(const std::vector<Box>&)> combine) {
  return make(Node::All{std::move(branches), std::move(combine)});
}

NodePtr shared(NodePtr inner) {
  if (inner == nullptr) fail("this operation has been moved from");
  auto state = std::make_unique<Node::Shared::State>();
  state->inner = std::move(inner);
  return make(Node::Shared{std::move(state)});
}

NodePtr finished(NodePtr inner) { return make(Node::Finished{std::move(inner)}); }

NodePtr on(NodePtr inner, const Stream& stream) { return make(Node::On{std::move(inner), stream}); }

void refuse_second_run() {
  fail(
      "this operation has given away a value that cannot be copied, so it runs only once; build it again, or share() "
      "it");
}

}  // namespace tegula::detail::node
