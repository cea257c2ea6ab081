// The untyped core beneath Operation, Future and Graph.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <tegula/stream.hpp>
#include <vector>

namespace tegula::detail {

/// A result of any type, or null for none.
using Box = std::shared_ptr<void>;

template <class T>
Box box(T&& value) {
  return std::make_shared<std::remove_cvref_t<T>>(std::forward<T>(value));
}
template <class T>
T unbox(const Box& value) {
  if constexpr (!std::is_void_v<T>) return std::move(*static_cast<T*>(value.get()));
}

/// An immutable description of work.
struct Node;
using NodePtr = std::shared_ptr<const Node>;

namespace node {
NodePtr constant(Box value);
NodePtr then(NodePtr first, std::function<NodePtr(const Box&)> next);
NodePtr all(std::vector<NodePtr> branches, std::function<Box(const std::vector<Box>&)> combine);
/// Every run returns the same box, so callers must not move from it.
NodePtr shared(NodePtr inner);
NodePtr finished(NodePtr inner);
NodePtr on(NodePtr inner, const Stream& stream);
[[noreturn]] void refuse_second_run();
}  // namespace node

/// The shared state of a future, for one run or one coroutine.
class Outcome;
using OutcomePtr = std::shared_ptr<Outcome>;

Box sync(const NodePtr& node);
OutcomePtr submit(const NodePtr& node);
/// As `sync`, unless this thread is capturing a graph. The work is then recorded in that graph.
Box sync_or_record(const NodePtr& node);

namespace outcome {
OutcomePtr create();
void fulfil(Outcome& outcome, Box value, std::exception_ptr error) noexcept;
bool is_ready(const OutcomePtr& outcome);
/// As `is_ready`, without querying a device.
bool is_known_ready(const OutcomePtr& outcome);
void wait(const OutcomePtr& outcome);
/// Waits, then throws the failure or hands over the result.
Box take(const OutcomePtr& outcome, bool has_value);
/// Resumes the coroutine at this address, on a worker thread, unless the address has been cleared by then.
void resume_when_ready(OutcomePtr outcome, std::shared_ptr<std::atomic<void*>> coroutine);
}  // namespace outcome

class GraphState;
using GraphPtr = std::shared_ptr<GraphState>;

namespace graph {
GraphPtr capture(const NodePtr& node);
void* result(const GraphPtr& graph);
NodePtr replay(const GraphPtr& graph);
int size(const GraphPtr& graph);
std::string to_dot(const GraphPtr& graph);
}  // namespace graph

}  // namespace tegula::detail
