// A warpgroup's matmuls are asynchronous, and complete in order.
#include <deque>

#include "gpu/block/editor.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr int max_matmul_registers = 192;
constexpr int pause_iterations = 3;

bool is_asynchronous(const ir::Op& op) { return is_mma(op) && note_of(op)->matmul.is_asynchronous(); }

class Overlapper {
 public:
  explicit Overlapper(Kernel& kernel)
      : kernel_(kernel),
        role_(kernel.main()),
        function_(role_.function),
        uses_(function_),
        shared_(function_, kernel.buffers, kernel.pipelines),
        editor_(function_) {}

  void run() {
    schedule(function_.body, nullptr);
    for (const auto& [pending, complete] : awaited_) editor_.replace(pending, complete);
    editor_.commit();
    // The awaits themselves, which that has changed too, take the values that were in flight.
    std::unordered_map<ir::Value, ir::Value> pending_of;
    for (const auto& [pending, complete] : awaited_) pending_of[complete] = pending;
    ir::walk(function_.body, [&](ir::Op& op) {
      for (std::size_t index = 0; is(op, Note::Kind::await) && index < op.results.size(); ++index)
        op.operands[index] = pending_of.at(op.results[index]);
    });
  }

 private:
  struct InFlight {
    const ir::Op* matmul;
    ir::Value value;              // -1 once another matmul has taken it as its accumulator
    std::vector<int> releases{};  // the pipelines that wait for it
    bool is_from_last_iteration = false;
  };
  using Queue = std::deque<InFlight>;

  std::vector<ir::Value> tiles_read_by(const ir::Op& matmul, bool from_pipelines) const {
    std::vector<ir::Value> tiles;
    for (const int operand : {0, 1}) {
      const View* view = shared_.find(matmul.operands[operand]);
      if (view != nullptr && (kernel_.buffers[view->buffer].pipeline >= 0) == from_pipelines)
        tiles.push_back(matmul.operands[operand]);
    }
    return tiles;
  }

  /// Waits for the first `count`. With no writer, it only takes them off the queue.
  void await(Queue& queue, int count, ir::OpWriter* write) {
    std::vector<ir::Value> values, tiles;
    for (; count > 0; --count) {
      const InFlight done = queue.front();
      queue.pop_front();
      if (write == nullptr) continue;
      if (done.value >= 0) values.push_back(done.value);
      std::ranges::copy(tiles_read_by(*done.matmul, false), std::back_inserter(tiles));
      // A stage is released as soon as it can be.
      if (done.releases.empty() && count > 1) continue;
      Note note(Note::Kind::await);
      note.count = count_of(queue);
      ir::Op op = block_op(note, values, done.matmul->where);
      for (const ir::Value value : std::exchange(values, {})) {
        op.results.push_back(awaited_[value] = function_.new_value(write->type(value)));
        role_.layouts.push_back(Layout(role_.layouts[value]));
      }
      std::ranges::move(std::exchange(tiles, {}), std::back_inserter(op.operands));
      write->ops.push_back(std::move(op));
      for (const int pipeline : done.releases) {
        const auto kind = done.is_from_last_iteration ? Note::Kind::release_held : Note::Kind::release;
        write->ops.push_back(block_op(note_on_pipeline(kind, pipeline), {}, done.matmul->where));
      }
    }
  }

  /// How many must complete before `op`. An accumulator may pass from one matmul to the next in flight.
  int needed_by(const ir::Op& op, Queue& queue) const {
    // The assembler would serialise matmuls that are in flight across a branch.
    if (!op.regions.empty() && ir::is_control(op.code)) return count_of(queue);
    // Where shared memory is short, an operand takes the place of those before it.
    if (is(op, Note::Kind::write) && kernel_.ambition != Ambition::overlapped) return count_of(queue);
    int needed = 0;
    for (int index = 0; index < count_of(queue); ++index) {
      const ir::Value value = queue[index].value;
      if (value < 0 || !uses_any(op, {&value, 1})) continue;
      if (is_asynchronous(op) && op.operands[2] == value && uses_.users(value).size() == 1) {
        queue[index].value = -1;
      } else {
        needed = index + 1;
      }
    }
    return needed;
  }

  /// Of its A, unless that is in shared memory.
  int operand_registers(const ir::Op& matmul) const {
    const ir::Value a = matmul.operands[note_of(matmul)->matmul.operand_on(0)];
    return shared_.find(a) != nullptr ? 0 : role_.layouts[a].register_count() * size_of(function_.type(a).dtype) / 4;
  }

  int registers_owned_by(const Queue& queue) const {
    int registers = 0;
    for (const InFlight& running : queue) {
      registers += operand_registers(*running.matmul);
      if (running.value >= 0) registers += role_.layouts[running.matmul->result()].register_count();
    }
    return registers;
  }

  /// Goes through a region, and leaves in the queue what is in flight at its end. It gives the most registers that
  /// matmuls owned while one from the last iteration was among them.
  int pass_over(const ir::Region& region, Queue& queue, bool edits) {
    int most = 0;
    for (const ir::Op& op : region.ops) {
      if (const int needed = needed_by(op, queue); needed > 0)
        await(queue, needed, edits ? &editor_.before(op) : nullptr);
      if (is_asynchronous(op)) queue.push_back({&op, op.result()});
      if (!queue.empty() && queue.front().is_from_last_iteration) most = std::max(most, registers_owned_by(queue));
      if (!is(op, Note::Kind::release)) continue;
      const int pipeline = note_of(op)->pipeline;
      const auto reads_it = [&](const InFlight& other) {
        return !other.is_from_last_iteration &&
               std::ranges::any_of(tiles_read_by(*other.matmul, true), [&](ir::Value tile) {
                 return kernel_.buffers[shared_.find(tile)->buffer].pipeline == pipeline;
               });
      };
      const auto reader = std::find_if(queue.rbegin(), queue.rend(), reads_it);
      if (reader == queue.rend()) continue;
      reader->releases.push_back(pipeline);
      if (edits) editor_.erase(op);
    }
    return most;
  }

  /// Whether every matmul of the body is still in flight at its end, so that the next iteration only adds to them.
  static bool is_chain(const ir::Region& body, const Queue& running) {
    return running.front().matmul == &*std::ranges::find_if(body.ops, is_asynchronous);
  }

  /// A matmul owns the registers of its A too. If the next iteration fills them before it waits, it needs a second set,
  /// and this gives the registers of both sets and the accumulators. Otherwise it gives 0.
  int contested_registers(const ir::Region& body, const Queue& queue) const {
    int operands = 0, accumulators = 0;
    for (const InFlight& running : queue) {
      operands += operand_registers(*running.matmul);
      accumulators += role_.layouts[running.matmul->result()].register_count();
    }
    return operands > 0 && is_chain(body, queue) ? 2 * operands + accumulators : 0;
  }

  /// Whether all that is in flight at the end of the body may stay so into the next iteration.
  bool can_run_on(const ir::Op& loop, const Queue& queue) const {
    const ir::Region& body = loop.regions[0];
    if (loop.is_while || kernel_.ambition != Ambition::overlapped) return false;

    const int contested = contested_registers(body, queue);
    const auto can_stay = [&](const InFlight& running) {
      const ir::Op& matmul = *running.matmul;
      const auto is_written_outside = [&](ir::Value tile) { return &uses_.region(tile) != &body; };

      if (running.value >= 0) {
        const auto position = std::ranges::find(body.yields, running.value) - body.yields.begin();
        if (uses_.users(running.value).size() != 1 || position == std::ssize(body.yields) ||
            contains(body.yields, body.arguments[1 + position])) {
          return false;
        }
      }
      return std::ranges::all_of(tiles_read_by(matmul, false), is_written_outside) &&
             std::ranges::all_of(running.releases, [&](int pipeline) {
               return kernel_.pipelines[pipeline].stages > (contested > 0 ? 2 : 1);
             });
    };

    return std::ranges::all_of(queue, can_stay) &&
           (contested == 0 || (contested <= max_matmul_registers && uses_.constant(loop.operands[2]) == 1));
  }

  void schedule(const ir::Region& region, const ir::Op* owner) {
    for (const ir::Op& op : region.ops) {
      for (const ir::Region& inner : op.regions) schedule(inner, &op);
    }
    Queue running;
    if (owner != nullptr && owner->code == OpCode::loop) pass_over(region, running, false);
    if (!running.empty() && !can_run_on(*owner, running)) running.clear();
    const auto carried_in = [&](const std::vector<ir::Value>& values, int first) {
      Queue queue = running;
      for (InFlight& matmul : queue) {
        matmul.is_from_last_iteration = true;
        if (matmul.value >= 0)
          matmul.value = values[first + (std::ranges::find(region.yields, matmul.value) - region.yields.begin())];
      }
      return queue;
    };
    // The assembler serialises all matmuls if those in flight leave it too few registers.
    if (Queue trial = carried_in(region.arguments, 1);
        !running.empty() && !is_chain(region, running) && pass_over(region, trial, false) > max_matmul_registers)
      running.clear();
    // It may also do so if two with their A in registers cross into an iteration that has others.
    const auto has_a_in_registers = [&](const InFlight& each) { return operand_registers(*each.matmul) > 0; };
    while (std::ranges::count_if(running, has_a_in_registers) > 1 && !is_chain(region, running)) running.pop_front();
    if (!running.empty() && contested_registers(region, running) > 0)
      annotate(const_cast<ir::Op&>(*owner), Note(Note::Kind::unrolled));  // NOLINT: the function is ours
    Queue queue = carried_in(region.arguments, 1);
    pass_over(region, queue, true);
    if (queue.empty()) return;
    ir::OpWriter& at_end = editor_.at_end(region, queue.back().matmul->where);
    await(queue, count_of(queue) - count_of(running), &at_end);
    if (running.empty()) return;
    for (const InFlight& matmul : running) {
      for (const int pipeline : matmul.releases)
        at_end.ops.push_back(block_op(note_on_pipeline(Note::Kind::hold, pipeline), {}, matmul.matmul->where));
    }
    queue = carried_in(owner->results, 0);
    await(queue, count_of(queue), &editor_.after(*owner));
  }

  Kernel& kernel_;
  Role& role_;
  ir::Function& function_;
  ir::Uses uses_;
  SharedTiles shared_;
  Editor editor_;
  std::unordered_map<ir::Value, ir::Value> awaited_;
};

}  // namespace

void overlap_matmuls(Kernel& kernel) {
  if (holds_within(kernel.main().function.body, is_asynchronous)) Overlapper(kernel).run();
}

void stagger_warpgroups(Kernel& kernel) {
  ir::Function& function = kernel.main().function;
  const int groups = kernel.main().threads / kernel.target.warpgroup_size();
  if (groups < 2 || !kernel.has_producers()) return;
  const ir::Uses uses(function);
  const auto is_running = [&](const ir::Op& op) {
    return is_asynchronous(op) && uses.owner(op.result()) != nullptr &&
           contains(uses.users(op.result()), uses.owner(op.result()));
  };
  std::vector<const ir::Op*> loops;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == OpCode::loop && std::ranges::any_of(op.regions[0].ops, is_running)) loops.push_back(&op);
  });
  Editor editor(function);
  const auto add = [](ir::OpWriter& write, const Note& note, std::vector<ir::Value> operands = {}) {
    write.ops.push_back(block_op(note, std::move(operands), write.where));
  };
  for (const ir::Op* loop : loops) {
    const ir::Region& body = loop->regions[0];
    std::vector<const ir::Op*> matmuls;
    i64 accumulated = 0;
    Note pause(Note::Kind::pause);
    for (const ir::Op& op : body.ops) {
      if (is_asynchronous(op)) matmuls.push_back(&op);
      if (is_running(op)) accumulated += element_count(function.type(op.result()).shape);
      if (is(op, Note::Kind::hold)) pause.pipeline = note_of(op)->pipeline;
    }
    const auto is_await = [](const ir::Op& op) { return is(op, Note::Kind::await); };
    if (std::any_of(matmuls.front(), matmuls.back(), is_await)) {
      // A turn spans an iteration's last matmul and the next one's first.
      add(editor.before(*loop), Note(Note::Kind::take_turn));
      add(editor.after(*matmuls.front()), Note(Note::Kind::pass_turn));
      add(editor.before(*matmuls.back()), Note(Note::Kind::take_turn));
      add(editor.after(*loop), Note(Note::Kind::pass_turn));
    } else if (loops.size() == 1 && groups == 2 && pause.pipeline >= 0 && uses.constant(loop->operands[2]) == 1 &&
               accumulated >= i64{128} * 192 && kernel.pipelines[pause.pipeline].stages > pause_iterations) {
      // Each warpgroup's epilogue then runs under the other's matmuls. It holds up the pipeline, so it pays only for a
      // long one, and the lead must be less than the stages.
      pause.count = pause_iterations;
      add(editor.at_start(body, loop->where), pause, {loop->operands[0], loop->operands[1], body.arguments[0]});
      pause.kind = Note::Kind::resume;
      add(editor.after(*loop), pause, {loop->operands[0], loop->operands[1]});
    }
  }
  editor.commit();
}

}  // namespace tegula::detail::gpu
