// The kinds of node that operations are made of.
#pragma once

#include <mutex>
#include <tegula/detail/node.hpp>
#include <variant>

namespace tegula::detail {

struct Dispatch;

struct Node {
  struct Constant {
    Box value;
  };
  /// Submits steps, and returns the next node to evaluate.
  struct Action {
    std::function<NodePtr(const Dispatch&)> act;
  };
  struct Then {
    NodePtr first;
    std::function<NodePtr(const Box&)> next;
  };
  struct All {
    std::vector<NodePtr> branches;
    std::function<Box(const std::vector<Box>&)> combine;
  };
  struct Shared {
    struct State {
      std::mutex mutex;
      NodePtr inner;       // until it starts
      OutcomePtr outcome;  // from then on
    };
    std::unique_ptr<State> state;
  };
  struct Finished {
    NodePtr inner;
  };
  struct On {
    NodePtr inner;
    Stream stream;
  };

  std::variant<Constant, Action, Then, All, Shared, Finished, On> kind;
};

namespace node {
NodePtr action(std::function<NodePtr(const Dispatch&)> act);
}

}  // namespace tegula::detail
