// A captured operation, and its replays.
#include "runtime/device/backend.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/operations/recorder.hpp"
#include "runtime/operations/run.hpp"
#include "support/text.hpp"
#include "support/threads.hpp"

namespace tegula::detail {

class GraphState {
 public:
  explicit GraphState(const NodePtr& node) {
    Recorder recorder;
    result_ = record(node, recorder);
    recording_ = std::make_shared<const Recording>(recorder.finish());
    auto bindings = std::make_shared<Bindings>();
    for (const RecordedStep& step : recording_->steps) {
      const Launch* launch = std::get_if<Launch>(&step.work);
      if (launch != nullptr && has_variables(*launch)) changeable_.push_back(count_of(*bindings));
      bindings->push_back(launch != nullptr ? std::make_shared<const BoundLaunch>(*launch) : nullptr);
    }
    bindings_ = std::move(bindings);
    if (recording_->backend != nullptr) executable_ = recording_->backend->instantiate(recording_, bindings_);
  }

  void* result() const { return result_.get(); }
  const Recording& recording() const { return *recording_; }

  void replay(const Dispatch& dispatch) {
    if (dispatch.recorder != nullptr) {
      for (const RecordedStep& step : recording_->steps) {
        std::visit([&](const auto& work) { dispatch.recorder->add(work); }, step.work);
      }
    } else if (executable_ != nullptr) {
      const FiniteWait wait;  // for another thread's replay
      const std::lock_guard lock(mutex_);
      rebind();
      dispatch.progress.add(executable_->replay(bindings_, dispatch.place(*recording_->backend)));
    }
  }

 private:
  static bool has_variables(const Launch& launch) {
    const auto arguments = LaunchAccess::arguments(launch);
    return std::any_of(arguments.begin(), arguments.end(), [](const Argument& one) { return one.variable != nullptr; });
  }

  /// If any launch fails its checks, the bindings stay as they were.
  void rebind() {
    std::shared_ptr<Bindings> changed;
    for (const int index : changeable_) {
      if (!(*bindings_)[index]->has_stale_variables()) continue;
      if (changed == nullptr) changed = std::make_shared<Bindings>(*bindings_);
      (*changed)[index] = std::make_shared<const BoundLaunch>(std::get<Launch>(recording_->steps[index].work));
    }
    if (changed != nullptr) bindings_ = std::move(changed);
  }

  Box result_;
  std::shared_ptr<const Recording> recording_;
  std::vector<int> changeable_;
  std::mutex mutex_;
  std::shared_ptr<const Bindings> bindings_;
  std::unique_ptr<Executable> executable_;
};

namespace graph {
namespace {

GraphState& of(const GraphPtr& graph) {
  if (graph == nullptr) fail("this graph has been moved from");
  return *graph;
}

/// In a label, Graphviz reads backslashes and HTML's entities.
std::string label(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter == '&' ? "&amp;" : std::string(1, code < ' ' ? ' ' : letter);
  }
  return escaped;
}

}  // namespace

GraphPtr capture(const NodePtr& node) { return std::make_shared<GraphState>(node); }

void* result(const GraphPtr& graph) { return of(graph).result(); }

NodePtr replay(const GraphPtr& graph) {
  of(graph);
  return node::action([graph](const Dispatch& dispatch) {
    graph->replay(dispatch);
    return node::constant(nullptr);
  });
}

int size(const GraphPtr& graph) { return count_of(of(graph).recording().steps); }

std::string to_dot(const GraphPtr& graph) {
  const std::vector<RecordedStep>& steps = of(graph).recording().steps;
  std::string dot = "digraph tegula {\n";
  for (int index = 0; index < count_of(steps); ++index) {
    const bool is_launch = std::holds_alternative<Launch>(steps[index].work);
    dot += text("  {} [label=\"{}\"{}];\n", index, label(steps[index].name()), is_launch ? ", shape=box" : "");
    for (const int need : steps[index].needs) dot += text("  {} -> {};\n", need, index);
  }
  return dot + "}\n";
}

}  // namespace graph
}  // namespace tegula::detail
