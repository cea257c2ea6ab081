// The fake driver's streams and graphs. They run work as late, and as far out of order, as CUDA allows, so that a
// missing dependency gives a wrong value.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kernels.hpp"

namespace fake {

/// False if it must be tried again later.
using Command = std::function<bool()>;

struct Graph {
  struct Node {
    std::vector<Command> commands;
    std::optional<Call> call;
    std::vector<std::size_t> needs;
    bool is_chained = false;
  };

  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> user_objects{};
  bool allocates = false;

  /// Whether some kernel would load early what one that is still running writes.
  bool has_hazard() const {
    for (const Node& node : nodes) {
      for (const Node* link = &node; link->is_chained;) {
        link = &nodes[link->needs.at(0)];
        if (node.call->reads_early_from(link->call.value())) return true;
      }
    }
    return false;
  }

  /// Depth first from the last node, so that of two which are not ordered the later one runs first.
  std::vector<Command> in_order() const {
    std::vector<Command> commands;
    std::vector<bool> is_done(nodes.size());
    std::vector<std::size_t> stack;
    for (std::size_t index = 0; index < nodes.size(); ++index) stack.push_back(index);
    while (!stack.empty()) {
      const std::size_t index = stack.back();
      const std::size_t depth = stack.size();
      for (const std::size_t need : nodes[index].needs) {
        if (!is_done[need]) stack.push_back(need);
      }
      if (stack.size() > depth) continue;
      if (!is_done[index]) commands.insert(commands.end(), nodes[index].commands.begin(), nodes[index].commands.end());
      is_done[index] = true;
      stack.pop_back();
    }
    return commands;
  }
};

struct Stream {
  void* context = nullptr;
  std::deque<Command> pending;
  u64 done = 0;
  std::vector<std::pair<u64, Call>> chain;  // the kernels at the tail that may run at once, with their numbers
  std::optional<std::vector<Command>> captured;
  Graph capture;                 // what is added to it meanwhile, other than commands
  Graph* destination = nullptr;  // if it is captured into a graph that exists
  std::size_t last_node = 0;     // there, counted from 1
  bool is_spoilt = false;

  u64 queued() const { return done + pending.size(); }

  void add(Command command) {
    chain.clear();
    captured ? captured->push_back(std::move(command)) : pending.push_back(std::move(command));
  }

  /// Runs no more than it must. False if a gate is in the way.
  bool run_to(u64 count) {
    for (; done < count; ++done, pending.pop_front()) {
      if (!pending.front()()) return false;
    }
    return true;
  }
};

struct Event {
  Stream* stream = nullptr;
  u64 count = 0;

  bool reach() const { return stream == nullptr || stream->run_to(count); }
};

}  // namespace fake
