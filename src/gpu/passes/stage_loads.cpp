#include "gpu/block/editor.hpp"
#include "gpu/passes/copies.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// A smaller tile is not worth a barrier, unless a matmul reads it.
constexpr i64 least_staged_bytes = 128;

/// In a loop without matmuls, a tile must be this large, and an iteration that loads more has enough in flight without
/// help.
constexpr i64 least_stalling_bytes = 512, most_stalling_bytes = 16 << 10;

/// The compiler of the printed code overlaps a loop's iterations by unrolling it, but moves no load across these.
bool ends_overlap(const ir::Op& op) {
  return op.code == OpCode::reduce || op.code == OpCode::scan || ir::writes_memory(op.code);
}

std::vector<const ir::Op*> loads_that_would_stall(const ir::Function& function, const ir::Op& loop) {
  std::vector<const ir::Op*> loads;
  // Nor does it move a gather across the check of the next one's indices. Several would overlap each other.
  const auto count = [&](OpCode code) { return std::ranges::count(loop.regions[0].ops, code, &ir::Op::code); };
  const bool has_one_gather = count(OpCode::gather) == 1 && count(OpCode::check_elements) > 0;
  if (loop.is_while || !(has_one_gather || holds_within(loop, ends_overlap))) return loads;
  i64 largest = 1, bytes = 0;
  ir::walk(loop.regions[0], [&](const ir::Op& op) {
    for (const ir::Value result : op.results) largest = std::max(largest, element_count(function.type(result).shape));
  });
  for (const ir::Op& op : loop.regions[0].ops) {
    if (op.code != OpCode::load && !(op.code == OpCode::gather && has_one_gather)) continue;
    const auto& [dtype, shape] = function.type(op.result());
    bytes += element_count(shape) * size_of(dtype);
    // A vector that is broadcast stays in L1, which is as near.
    const bool is_broadcast = long_axes(shape).rank() <= 1 && 4 * element_count(shape) < largest;
    if (element_count(shape) * size_of(dtype) >= least_stalling_bytes && !is_broadcast) loads.push_back(&op);
  }
  if (bytes > most_stalling_bytes) loads.clear();
  return loads;
}

/// The loads to copy: those that a matmul reads, the others in a loop with one, and those that any other loop would
/// wait for; unless they only steer these.
std::vector<const ir::Op*> choose_loads(const Kernel& kernel, const ir::Uses& uses, CopyAnalysis& copies) {
  const ir::Function& function = kernel.main().function;
  std::vector<const ir::Op*> chosen;
  const auto consider = [&](const ir::Op* load) {
    if (load != nullptr && !contains(chosen, load) && copies.of(*load).buffer) chosen.push_back(load);
  };
  ir::walk(function.body, [&](const ir::Op& op) {
    for (int operand = 0; is_mma(op) && operand < 2; ++operand) consider(copies.source_of(op.operands[operand]));
  });
  // A few columns of scales would need producers of many threads, where one could make all the other copies.
  const auto is_sliver = [&](const ir::Op& load) {
    const std::optional<Buffer>& buffer = copies.of(load).buffer;
    const auto is_bulk = [&](const ir::Op* other) { return copies.of(*other).buffer.value().is_bulk; };
    return buffer && buffer->columns * buffer->element_size < widest_access_bytes && !chosen.empty() &&
           std::ranges::all_of(chosen, is_bulk);
  };
  // A failed check must be able to end a loop with a wild bound, and a pipeline's loops run to their ends.
  const bool may_leave_early = holds_within(function.body, [](const ir::Op& loop) {
    return loop.code == OpCode::loop && holds_within(loop, is_scalar_check);
  });
  ir::walk(function.body, [&](const ir::Op& loop) {
    if (loop.code != OpCode::loop) return;
    if (!holds_within(loop, is_mma)) {
      // In a chain of launches, such a loop prefetches before the wait instead.
      if (kernel.specialization.late_inputs == 0 && !may_leave_early)
        std::ranges::for_each(loads_that_would_stall(function, loop), consider);
      return;
    }
    ir::walk(loop.regions[0], [&](const ir::Op& op) {
      if (op.code != OpCode::load && op.code != OpCode::gather) return;
      const ir::Type& type = function.type(op.result());
      if (element_count(type.shape) * size_of(type.dtype) >= least_staged_bytes && !is_sliver(op)) consider(&op);
    });
  });
  const passes::Slice steering =
      passes::backward_slice(function, [&](const ir::Op& op) { return contains(chosen, &op); });
  std::erase_if(chosen,
                [&](const ir::Op* load) { return steering.has(load->result()) || uses.users(load->result()).empty(); });
  return chosen;
}

/// Moves the loads, and what leads to them, as far up as they can go without crossing a loop or branch.
void hoist(ir::Region& region, const passes::Slice& slice) {
  std::vector<ir::Op> ops, later;
  const auto flush = [&] { std::ranges::move(std::exchange(later, {}), std::back_inserter(ops)); };
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) hoist(inner, slice);
    if (!op.regions.empty()) flush();
    (slice.has(op) || !op.regions.empty() ? ops : later).push_back(std::move(op));
  }
  flush();
  region.ops = std::move(ops);
}

class Stager {
 public:
  explicit Stager(Kernel& kernel)
      : kernel_(kernel),
        function_(kernel.main().function),
        uses_(function_),
        copies_(kernel, uses_),
        chosen_(choose_loads(kernel, uses_, copies_)),
        editor_(function_) {}

  void stage() {
    stage_in(function_.body, 0);
    editor_.commit();
  }

 private:
  /// A value that only renames a load's elements.
  struct Alias {
    ir::Value value;
    int parent;  // among the load's aliases
    View view;
    int first_read = -1;  // the first operation of the load's region that needs it in registers
  };
  struct Staged {
    ir::Op* load;
    int position;
    std::vector<Alias> aliases;
    int first = INT32_MAX, last = -1;  // of the region's operations that read its buffer
    bool feeds_warpgroups = false;
  };

  bool reads_directly(const ir::Op& user, int operand, const Alias& alias) const {
    if (!is_mma(user) || operand == 2) return false;
    const Matmul& matmul = note_of(user)->matmul;
    return !matmul.is_asynchronous() ||
           is_transposed_for(*matmul.instruction, alias.view, operand, function_.type(alias.value).dtype);
  }

  /// Which of the region's operations is `user`, or has it inside. A yield is past the last.
  static int position_in(const ir::Region& region, const ir::Op* user) {
    const auto is_around = [&](const ir::Op& op) {
      return holds_within(op, [&](const ir::Op& inner) { return &inner == user; });
    };
    return static_cast<int>(std::ranges::find_if(region.ops, is_around) - region.ops.begin());
  }

  /// Its position in the region, from `first` on, or -1 if a loop comes before it.
  static int next_asynchronous_matmul(const ir::Region& region, int first) {
    for (int position = first; position < count_of(region.ops); ++position) {
      const ir::Op& op = region.ops[position];
      if (is_mma(op) && note_of(op)->matmul.is_asynchronous()) return position;
      if (holds_within(op, [](const ir::Op& inner) { return inner.code == OpCode::loop; })) break;
    }
    return -1;
  }

  Staged follow(ir::Op& load, const ir::Region& region) {
    Staged staged{&load, position_in(region, &load), {{load.result(), -1, copies_.view_of(load.result()).value()}}};
    for (int index = 0; index < count_of(staged.aliases); ++index) {
      const ir::Value value = staged.aliases[index].value;
      for (const ir::Op* user : uses_.users(value)) {
        const bool may_rename = user->results.size() == 1 && user->regions.empty() && user->operands[0] == value &&
                                copies_.source_of(user->result()) == &load;
        if (const auto view = may_rename ? copies_.view_of(user->result()) : std::nullopt) {
          staged.aliases.push_back({user->result(), index, *view});
          continue;
        }
        Alias& alias = staged.aliases[index];
        const int position = position_in(region, user);
        bool is_direct = is_mma(*user);
        for (int operand = 0; is_direct && operand < 3; ++operand)
          is_direct = user->operands[operand] != value || reads_directly(*user, operand, alias);
        staged.first = std::min(staged.first, position);
        if (is_direct) staged.last = std::max(staged.last, position);
        if (!is_direct && (alias.first_read < 0 || position < alias.first_read)) alias.first_read = position;
      }
    }
    return staged;
  }

  /// A load's buffer, grown for what its matmuls read past its edges.
  Buffer buffer_for(Staged& staged) {
    Buffer buffer = copies_.of(*staged.load).buffer.value();
    for (const bool is_sized : {false, true}) {
      for (const Alias& alias : staged.aliases) {
        for (const ir::Op* user : uses_.users(alias.value)) {
          for (int side = 0; is_mma(*user) && side < 2; ++side) {
            const Matmul& matmul = note_of(*user)->matmul;
            const int operand = matmul.operand_on(side);
            if (user->operands[operand] != alias.value || !reads_directly(*user, operand, alias)) continue;
            staged.feeds_warpgroups = staged.feeds_warpgroups || matmul.is_asynchronous();
            const int rank = count_of(alias.view.axes);
            const auto depth = static_cast<int>(function_.type(user->operands[0]).shape[-1]);
            if (is_sized) {
              buffer.pad_for(alias.view, fragment_layout(matmul, side, rank, depth));
            } else if (matmul.is_asynchronous()) {
              buffer.widen_slabs(alias.view.runs_along(Matmul::outer_axis(operand, rank), View::columns));
            }
          }
        }
      }
    }
    return buffer;
  }

  void stage_in(ir::Region& region, int depth) {
    std::vector<int> matmuls_before{0};
    for (const ir::Op& op : region.ops)
      matmuls_before.push_back(matmuls_before.back() + (holds_within(op, is_mma) ? 1 : 0));
    // Loads share their stages if the same matmuls need them, and the producer has nothing else to do between them.
    const auto span_of_use = [&](const Staged& staged) {
      int last = staged.last;
      for (const Alias& alias : staged.aliases) last = std::max(last, alias.first_read);
      return std::pair(matmuls_before[staged.first], matmuls_before[last]);
    };
    std::vector<Staged> group;
    const auto close = [&] {
      if (!group.empty()) add_pipeline(region, group, depth);
      group.clear();
    };
    for (ir::Op& op : region.ops) {
      if (!op.regions.empty()) close();
      for (ir::Region& inner : op.regions) stage_in(inner, depth + (op.code == OpCode::loop ? 1 : 0));
      if (op.code != OpCode::load && op.code != OpCode::gather) continue;
      if (!contains(chosen_, &op)) {
        if (const ir::Op* loop = uses_.owner(op.result()); loop != nullptr && holds_within(*loop, is_mma))
          explain_plain(op);
        continue;
      }
      Staged staged = follow(op, region);
      const auto can_join = [&](const Staged& other) {
        return span_of_use(other) == span_of_use(staged) && other.first > staged.position;
      };
      if (!std::ranges::all_of(group, can_join)) close();
      group.push_back(std::move(staged));
    }
    close();
  }

  void explain_plain(const ir::Op& load) {
    const ir::Type& type = function_.type(load.result());
    if (element_count(type.shape) * size_of(type.dtype) < 8 * least_staged_bytes) return;
    const CopyAnalysis::Copy& copy = copies_.of(load);
    kernel_.remark(function_, load, "", copy.reason, copy.remedy);
  }

  void add_pipeline(ir::Region& region, std::vector<Staged>& group, int depth) {
    const int index = count_of(kernel_.pipelines);
    Pipeline pipeline{{}, depth};
    const auto before = [&](int position) -> ir::OpWriter& {
      return position < count_of(region.ops) ? editor_.before(region.ops[position])
                                             : editor_.at_end(region, group[0].load->where);
    };
    const auto add = [&](ir::OpWriter& write, Note::Kind kind) -> ir::Op& {
      return write.ops.emplace_back(block_op(note_on_pipeline(kind, index), {}, group[0].load->where));
    };
    add(editor_.before(*group.front().load), Note::Kind::acquire);
    add(editor_.after(*group.back().load), Note::Kind::commit);
    ir::OpWriter& at_wait = before(std::ranges::min(group, {}, &Staged::first).first);
    std::vector<ir::Value> tiles;
    for (const Staged& staged : group) tiles.push_back(function_.new_value(at_wait.type(staged.load->result())));
    add(at_wait, Note::Kind::wait).results = tiles;

    int last_direct = -1, last_read = -1;
    for (Staged& staged : group) {
      Buffer buffer = buffer_for(staged);
      buffer.pipeline = index;
      pipeline.feeds_warpgroups = pipeline.feeds_warpgroups || staged.feeds_warpgroups;
      pipeline.buffers.push_back(count_of(kernel_.buffers));
      kernel_.buffers.push_back(buffer);
      Note copy = note_on_pipeline(Note::Kind::copy, index);
      copy.buffer = pipeline.buffers.back();
      const CopyAnalysis::Copy& analysed = copies_.of(*staged.load);
      kernel_.remark(function_, *staged.load, "", analysed.reason, analysed.remedy);
      annotate(*staged.load, copy);

      std::vector<ir::Value> shared{tiles[pipeline.buffers.size() - 1]};
      for (const Alias& alias : staged.aliases) {
        if (alias.parent >= 0) shared.push_back(rename(at_wait, *uses_.definition(alias.value), shared[alias.parent]));
        if (alias.parent >= 0) editor_.erase(*uses_.definition(alias.value));
        for (const ir::Op* user : uses_.users(alias.value)) {
          for (int operand = 0; is_mma(*user) && operand < 2; ++operand) {
            if (user->operands[operand] == alias.value && reads_directly(*user, operand, alias))
              const_cast<ir::Op*>(user)->operands[operand] = shared.back();  // NOLINT: the function is ours
          }
        }
        if (alias.first_read < 0) continue;
        ir::OpWriter& write = before(alias.first_read);
        editor_.replace(alias.value, write.append(block_op(Note(Note::Kind::read), {shared.back()}, staged.load->where),
                                                  write.type(alias.value)));
        last_read = std::max(last_read, alias.first_read);
      }
      last_direct = std::max(last_direct, staged.last);
    }
    // The release of what a copy engine fills must wait until the reads are done. Under a matmul, that costs nothing.
    const auto is_bulk = [&](int buffer) { return kernel_.buffers[buffer].is_bulk; };
    if (last_read > last_direct && depth > 0 && std::ranges::any_of(pipeline.buffers, is_bulk))
      last_direct = std::max(last_direct, next_asynchronous_matmul(region, last_read));
    add(last_read > last_direct ? before(last_read) : editor_.after(region.ops[last_direct]), Note::Kind::release);
    lay_out_stage(pipeline);
    kernel_.pipelines.push_back(pipeline);
  }

  /// The same renaming of a shared tile. A copy has already done any rounding.
  ir::Value rename(ir::OpWriter& write, const ir::Op& original, ir::Value source) const {
    ir::Op op = original;
    if (op.code == OpCode::cast) op.code = OpCode::bitcast;
    op.operands[0] = source;
    for (ir::Value& index : std::span(op.operands).subspan(1))
      index = write.constant(DType::i64, uses_.constant(index).value());
    return write.append(std::move(op), write.type(original.result()));
  }

  void lay_out_stage(Pipeline& pipeline) {
    std::vector<int> order = pipeline.buffers;
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return kernel_.buffers[index].alignment(); });
    for (const int index : order) {
      Buffer& buffer = kernel_.buffers[index];
      buffer.offset = round_up(pipeline.stage_bytes, buffer.alignment());
      pipeline.stage_bytes = buffer.offset + buffer.bytes();
    }
    pipeline.stage_bytes = round_up(pipeline.stage_bytes, kernel_.buffers[order[0]].alignment());
  }

  Kernel& kernel_;
  ir::Function& function_;
  ir::Uses uses_;
  CopyAnalysis copies_;
  std::vector<const ir::Op*> chosen_;
  Editor editor_;
};

}  // namespace

void stage_loads(Kernel& kernel) {
  ir::Function& function = kernel.main().function;
  if (!holds_within(function.body, [](const ir::Op& op) { return is_mma(op) || op.code == OpCode::loop; })) return;
  {
    const ir::Uses uses(function);
    CopyAnalysis copies(kernel, uses);
    const std::vector<const ir::Op*> loads = choose_loads(kernel, uses, copies);
    if (loads.empty() && !holds_within(function.body, is_mma)) return;
    hoist(function.body, passes::backward_slice(function, [&](const ir::Op& op) { return contains(loads, &op); }));
  }
  Stager(kernel).stage();
}

}  // namespace tegula::detail::gpu
