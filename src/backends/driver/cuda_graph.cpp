#include "backends/driver/cuda_graph.hpp"

#include "backends/driver/arguments.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/device/profiler_range.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {
namespace {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>;

constexpr std::string_view building = "build a graph";

/// The record in device memory of the first kernel of a replay to fail.
struct GraphFailure {
  FailureRecord record;
  u64 claim;
};

struct Link {
  bool is_chained = false;  // to the one step that it depends on
  int head = 0;             // the first step of its chain
  std::uint32_t late_inputs = 0;
};

/// Chains a kernel to its only dependency, if that is a kernel with no other chained to it. The head of a chain starts
/// only after all its ancestors have ended. An input is therefore late only if the chain itself writes it.
std::vector<Link> link_kernels(const Recording& recording, const Bindings& bindings, CudaBackend& backend) {
  const bool has_edges = backend.gpu().driver.graph_add_edges != nullptr;
  std::vector<Link> links(bindings.size());
  std::vector<bool> is_continued(bindings.size());
  for (int index = 0; index < count_of(links); ++index) {
    const RecordedStep& step = recording.steps[index];
    Link& link = links[index];
    link.head = index;
    if (bindings[index] == nullptr || !backend.chains(bindings[index]->prepared()) || !has_edges ||
        step.needs.size() != 1)
      continue;
    const int need = step.needs[0];
    if (bindings[need] == nullptr || is_continued[need]) continue;
    is_continued[need] = link.is_chained = true;
    link.head = links[need].head;
    for (std::size_t claim = 0; claim < step.writers.size(); ++claim) {
      const LaunchPlan::Operand& tensor = bindings[index]->plan->tensors[claim];
      for (const int writer : step.writers[claim]) {
        if (!tensor.writes && links[writer].head == link.head) link.late_inputs |= 1U << tensor.parameter;
      }
    }
  }
  return links;
}

class CudaGraph final : public Executable {
 public:
  CudaGraph(CudaBackend& backend, std::shared_ptr<const Recording> recording,
            const std::shared_ptr<const Bindings>& bindings)
      : backend_(backend),
        driver_(backend.gpu().driver),
        recording_(std::move(recording)),
        links_(link_kernels(*recording_, *bindings, backend)),
        failure_(backend.device(), backend.pool(), sizeof(GraphFailure)),
        claims_(recording_->claims),
        bindings_(bindings),
        in_nodes_(*bindings),
        loaded_(bindings->size()) {
    claims_.push_back(claim_of(failure_.address(), failure_.bytes(), true));
    const ContextScope scope = backend.gpu().enter();
    GraphHandle graph = nullptr;
    driver_.check(driver_.graph_create(&graph, 0), building);
    graph_.reset(graph);
    for (int index = 0; index < count_of(links_); ++index) add_node(index);
    note_kernels();
    GraphExec exec = nullptr;
    driver_.check(driver_.graph_instantiate(&exec, graph, 0), building);
    exec_.reset(exec);
    capture_stream_.reset();
  }

  ~CudaGraph() override {
    // The driver frees a graph that is still running once it has ended.
    const ContextScope scope = backend_.gpu().enter();
    exec_.reset();
    graph_.reset();
  }

  StepHandle replay(const std::shared_ptr<const Bindings>& bindings, const Placement& placement) override {
    static const auto* const name = new std::string("graph");
    constexpr std::string_view doing = "replay a graph";
    const ProfilerRange range(*name);
    const ContextScope scope = backend_.gpu().enter();
    if (bindings != bindings_) update(bindings);
    const auto slot = can_fail_ ? backend_.gpu().take_failure_slot() : nullptr;

    Submission submission(backend_, has_foreign_step_ ? Submission::Kind::foreign : Submission::Kind::plain, claims_,
                          placement);
    StreamHandle stream = backend_.stream_of(submission);
    if (can_fail_) driver_.check(driver_.memory_set(failure_.address(), 0, failure_.bytes(), stream), doing);
    driver_.check(driver_.graph_launch(exec_.get(), stream), doing);
    if (can_fail_) {
      backend_.copy(reinterpret_cast<std::byte*>(slot->record), failure_.address(), sizeof(FailureRecord), stream);
      submission.status()->read_failure = [slot, loaded = in_replays_, held = kernels_] {
        const FailureRecord& record = *slot->record;
        return record.check != 0 ? error_in(record, loaded->at(record.node)->check_info) : nullptr;
      };
    }
    StepHandle submitted = submission.commit();
    submission.end();
    return submitted;
  }

 private:
  /// Calls `use` with a launch's parameters, which last only as long as the call.
  template <class Use>
  void describe(int index, const BoundLaunch& launch, Use use) {
    const LoadedKernel& kernel = backend_.loader().load(launch.in_full(), links_[index].late_inputs);
    const FailureSlot slot{failure_.address() + offsetof(GraphFailure, claim),
                           reinterpret_cast<FailureRecord*>(failure_.address()), 1, static_cast<u64>(index)};
    KernelArguments arguments(driver_, launch, kernel, &slot);
    loaded_[index] = &kernel;
    use(KernelNodeParameters{
        kernel.entry,
        {static_cast<unsigned>(kernel.blocks_for(launch.prepared().programs)), kernel.grid_height()},
        {static_cast<unsigned>(kernel.generated.threads)},
        static_cast<unsigned>(kernel.generated.shared_bytes),
        arguments.pointers()});
  }

  void add_node(int index) {
    const RecordedStep& step = recording_->steps[index];
    std::vector<GraphNode> needs;
    for (const int need : step.needs) needs.push_back(nodes_[need]);
    GraphNode& node = nodes_.emplace_back();
    if (const Task* task = std::get_if<Task>(&step.work)) {
      has_foreign_step_ = has_foreign_step_ || task->is_foreign;
      // A child graph cannot hold allocations or conditions, which another library's work may have.
      node = task->is_foreign && driver_.capture_into != nullptr ? capture_in_place(*task, needs)
                                                                 : capture_as_child(*task, needs);
      return;
    }
    kernels_->push_back(LaunchAccess::shared_kernel(std::get<Launch>(step.work)));
    const bool is_chained = links_[index].is_chained;
    describe(index, *in_nodes_[index], [&](const KernelNodeParameters& parameters) {
      driver_.check(
          driver_.graph_add_kernel(&node, graph_.get(), needs.data(), is_chained ? 0 : needs.size(), &parameters),
          building);
    });
    const ProgrammaticEdge edge;
    if (is_chained) driver_.check(driver_.graph_add_edges(graph_.get(), needs.data(), &node, &edge, 1), building);
  }

  StreamHandle capture_stream() {
    if (capture_stream_ == nullptr) {
      StreamHandle stream = nullptr;
      driver_.check(driver_.stream_create(&stream, stream_non_blocking), building);
      capture_stream_.reset(stream);
    }
    return capture_stream_.get();
  }

  /// Returns the task's exception instead of throwing it, since the capture must be ended in any case.
  std::exception_ptr queue_work(const Task& task) {
    try {
      const InsideStep inside;
      task.work(capture_stream());
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  GraphNode capture_as_child(const Task& task, const std::vector<GraphNode>& needs) {
    const std::string doing = "capture " + quote(task.name);
    // In relaxed mode, other threads' calls neither fail nor invalidate the capture.
    driver_.check(driver_.capture_begin(capture_stream(), capture_relaxed), doing);
    const std::exception_ptr error = queue_work(task);
    GraphHandle child = nullptr;
    const Result result = driver_.capture_end(capture_stream(), &child);
    const Owned<GraphHandle> owned(child, driver_.graph_destroy);
    if (error) std::rethrow_exception(error);
    driver_.check(result, doing);
    GraphNode node = nullptr;
    driver_.check(driver_.graph_add_child(&node, graph_.get(), needs.data(), needs.size(), child),
                  text("put {} in a graph{}", quote(task.name),
                       task.is_foreign ? " (if it allocates, it needs a driver for CUDA 12.3 or later)" : ""));
    return node;
  }

  /// Returns a node that depends on all of the task's nodes.
  GraphNode capture_in_place(const Task& task, const std::vector<GraphNode>& needs) {
    const std::string doing = "capture " + quote(task.name);
    driver_.check(driver_.capture_into(capture_stream(), graph_.get(), needs.empty() ? nullptr : needs.data(), nullptr,
                                       needs.size(), capture_relaxed),
                  doing);
    const std::exception_ptr error = queue_work(task);
    int status = 0;
    const GraphNode* last = nullptr;
    std::size_t count = 0;
    const Result listed = driver_.capture_info(capture_stream(), &status, nullptr, nullptr, &last, &count);
    const std::vector<GraphNode> ends(last, last + (listed == success ? count : 0));
    GraphHandle same = nullptr;
    const Result ended = driver_.capture_end(capture_stream(), &same);
    if (ended != success) static_cast<void>(graph_.release());  // the driver has destroyed the graph
    if (error) std::rethrow_exception(error);
    driver_.check(ended, doing);
    driver_.check(listed, doing);
    GraphNode node = nullptr;
    driver_.check(driver_.graph_add_empty(&node, graph_.get(), ends.empty() ? nullptr : ends.data(), ends.size()),
                  doing);
    return node;
  }

  /// Updates the kernel nodes for later replays. If it throws, the next call continues where it stopped.
  void update(const std::shared_ptr<const Bindings>& bindings) {
    bindings_ = nullptr;
    for (int index = 0; index < count_of(in_nodes_); ++index) {
      if ((*bindings)[index] == in_nodes_[index]) continue;
      describe(index, *(*bindings)[index], [&](const KernelNodeParameters& parameters) {
        driver_.check(driver_.graph_update_kernel(exec_.get(), nodes_[index], &parameters), "update a graph");
      });
      in_nodes_[index] = (*bindings)[index];
    }
    note_kernels();
    bindings_ = bindings;
  }

  void note_kernels() {
    can_fail_ =
        std::ranges::any_of(loaded_, [](const LoadedKernel* kernel) { return kernel != nullptr && kernel->can_fail; });
    if (can_fail_) in_replays_ = std::make_shared<const std::vector<const LoadedKernel*>>(loaded_);
  }

  CudaBackend& backend_;
  const Driver& driver_;
  std::shared_ptr<const Recording> recording_;
  std::vector<Link> links_;
  Buffer failure_;
  std::vector<Claim> claims_;
  std::shared_ptr<const Bindings> bindings_;
  Bindings in_nodes_;
  std::vector<const LoadedKernel*> loaded_;  // null for a task
  std::shared_ptr<const std::vector<const LoadedKernel*>> in_replays_;
  bool can_fail_ = false;
  bool has_foreign_step_ = false;
  /// Keeps the kernels but not their tensors, since a failure may be read after the graph is destroyed.
  std::shared_ptr<std::vector<std::shared_ptr<KernelState>>> kernels_ =
      std::make_shared<std::vector<std::shared_ptr<KernelState>>>();
  Owned<StreamHandle> capture_stream_{nullptr, driver_.stream_destroy};
  Owned<GraphHandle> graph_{nullptr, driver_.graph_destroy};
  Owned<GraphExec> exec_{nullptr, driver_.graph_exec_destroy};
  std::vector<GraphNode> nodes_;
};

}  // namespace

std::unique_ptr<Executable> build_graph(CudaBackend& backend, const std::shared_ptr<const Recording>& recording,
                                        const std::shared_ptr<const Bindings>& bindings) {
  return std::make_unique<CudaGraph>(backend, recording, bindings);
}

}  // namespace tegula::detail::cuda
