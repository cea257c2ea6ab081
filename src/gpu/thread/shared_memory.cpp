// Shared memory by liveness, and barriers from effects.
#include <unordered_set>

#include "gpu/thread/ir.hpp"

namespace tegula::detail::gpu::thread {
namespace {

/// Up to here, scratch buffers get space of their own, which saves barriers.
constexpr int max_unshared_scratch = 16 << 10;

void batch_in(Block& block) {
  Block ordered, later;
  std::unordered_set<Value> delayed;
  std::vector<int> buffers;  // that the delayed operations read
  const auto flush = [&] {
    std::ranges::move(std::exchange(later, {}), std::back_inserter(ordered));
    delayed.clear(), buffers.clear();
  };
  for (Op& op : block) {
    for (Block& inner : op.blocks) batch_in(inner);
    const bool reads = op.access.buffer >= 0 && (op.code == Code::load_shared || op.code == Code::load_matrices);
    const bool writes = op.access.buffer >= 0 && writes_memory(op.code);
    const bool depends = std::ranges::any_of(op.operands, [&](Value value) { return delayed.contains(value); });
    if ((reads && later.size() < 1024) || (depends && is_pure(op.code))) {
      if (reads) buffers.push_back(op.access.buffer);
      delayed.insert(op.results.begin(), op.results.end());
      later.push_back(std::move(op));
      continue;
    }
    if (depends || !(is_pure(op.code) || (writes && !contains(buffers, op.access.buffer)))) flush();
    ordered.push_back(std::move(op));
  }
  flush();
  block = std::move(ordered);
}

struct Life {
  int role = -1;
  int first = INT32_MAX, last = -1;

  bool overlaps(const Life& other) const { return role != other.role || (first <= other.last && other.first <= last); }
};

void find_lives(const Block& block, int role, int& clock, std::vector<Life>& lives) {
  for (const Op& op : block) {
    const int start = ++clock;
    if (op.access.buffer >= 0) {
      Life& life = lives[op.access.buffer];
      life = {role, std::min(life.first, clock), clock};
    }
    for (const Block& inner : op.blocks) find_lives(inner, op.code == Code::role ? op.index : role, clock, lives);
    if (op.code != Code::loop) continue;
    // What is written before a loop and read inside it lasts for all of it.
    for (Life& life : lives) life.last = life.first < start && life.last > start ? clock : life.last;
  }
}

class BarrierPlacer {
 public:
  BarrierPlacer(const Program& program, const Op& role) : program_(program) {
    barrier_.code = Code::barrier;
    barrier_.index = role.index;
    barrier_.count = role.count;
  }

  const Op& barrier() const { return barrier_; }

  struct Effect {
    Access access;
    bool writes = false;

    friend bool operator==(const Effect& a, const Effect& b) {
      return a.access.buffer == b.access.buffer && a.access.tensor == b.access.tensor &&
             a.access.group == b.access.group && a.writes == b.writes;
    }
  };
  /// The accesses since the last barrier.
  using Effects = std::vector<Effect>;

  /// In a loop's second pass it looks only for what the iteration before leaves, and so stops at a barrier.
  void place(Block& block, Effects& pending, bool is_second_pass) {
    Block placed;
    for (Op& op : block) {
      if (op.code == Code::barrier || op.code == Code::barrier_any) {
        pending.clear();
      } else if (is_second_pass && pending.empty()) {
      } else if (op.code == Code::loop && op.is_uniform) {
        place_in_loop(op.blocks[0], pending, is_second_pass);
      } else if (op.code == Code::branch && op.is_uniform) {
        Effects other = pending;
        place(op.blocks[0], pending, is_second_pass);
        place(op.blocks[1], other, is_second_pass);
        merge(pending, other);
      } else if (!op.blocks.empty() || op.access.buffer >= 0 || op.access.tensor >= 0) {
        Effects own;
        collect(op, own);
        if (std::ranges::any_of(own, [&](const Effect& effect) { return conflicts(pending, effect); })) {
          placed.emplace_back(barrier_).where = op.where;
          pending.clear();
        }
        if (!is_second_pass) merge(pending, own);
      }
      placed.push_back(std::move(op));
    }
    block = std::move(placed);
  }

 private:
  static void merge(Effects& into, const Effects& effects) {
    for (const Effect& effect : effects) {
      if (!contains(into, effect)) into.push_back(effect);
    }
  }

  static void collect(const Op& op, Effects& effects) {
    if (op.access.buffer >= 0 || op.access.tensor >= 0) merge(effects, {{op.access, writes_memory(op.code)}});
    for (const Block& block : op.blocks) {
      for (const Op& inner : block) collect(inner, effects);
    }
  }

  void place_in_loop(Block& body, Effects& pending, bool is_second_pass) {
    const Effects before = pending;
    place(body, pending, is_second_pass);
    if (!is_second_pass) {
      // The same operation in another iteration is another group.
      for (Effect& effect : pending) effect.access.group = -1;
      Effects carried = pending;
      place(body, carried, true);
    }
    merge(pending, before);
  }

  bool conflicts(const Effects& pending, const Effect& effect) const {
    return std::ranges::any_of(pending, [&](const Effect& earlier) {
      const Access &a = earlier.access, &b = effect.access;
      if (!(earlier.writes || effect.writes) || a.group == b.group) return false;
      if (a.buffer < 0 || b.buffer < 0)
        return a.tensor >= 0 && b.tensor >= 0 && (a.tensor == b.tensor || std::max(a.tensor, b.tensor) == any_tensor);
      const SharedBuffer &first = program_.buffers[a.buffer], &second = program_.buffers[b.buffer];
      return first.offset < second.offset + second.bytes && second.offset < first.offset + first.bytes;
    });
  }

  const Program& program_;
  Op barrier_;
};

void drop_turns(Block& block) {
  std::erase_if(block, [](const Op& op) { return op.code == Code::turn_wait || op.code == Code::turn_signal; });
  for (Op& op : block) {
    for (Block& inner : op.blocks) drop_turns(inner);
  }
}

}  // namespace

void batch_exchanges(Program& program) { batch_in(program.body); }

void allocate_shared_memory(Program& program, int limit) {
  std::vector<Life> lives(program.buffers.size());
  int clock = 0, scratch = 0, lasting = 0;
  find_lives(program.body, -1, clock, lives);
  std::vector<int> order;
  for (int index = 0; index < count_of(lives); ++index) {
    SharedBuffer& buffer = program.buffers[index];
    if (buffer.is_scratch && lives[index].last < 0) buffer.bytes = 0;
    if (buffer.bytes > 0) order.push_back(index);
    (buffer.is_scratch ? scratch : lasting) += round_up(buffer.bytes, buffer.alignment);
  }
  const bool shares = scratch > max_unshared_scratch || scratch + lasting > limit;
  std::ranges::stable_sort(order, std::greater(), [&](int index) {
    return std::pair(program.buffers[index].alignment, !program.buffers[index].is_scratch);
  });
  std::vector<int> placed;
  program.shared_bytes = 0;
  for (const int index : order) {
    SharedBuffer& buffer = program.buffers[index];
    for (const int other : placed) {
      const SharedBuffer& there = program.buffers[other];
      const bool is_in_use = !shares || !buffer.is_scratch || !there.is_scratch || lives[index].overlaps(lives[other]);
      if (is_in_use && there.offset < buffer.offset + buffer.bytes)
        buffer.offset = std::max(buffer.offset, round_up(there.offset + there.bytes, buffer.alignment));
    }
    placed.insert(
        std::ranges::upper_bound(placed, buffer.offset, {}, [&](int other) { return program.buffers[other].offset; }),
        index);
    program.shared_bytes = std::max(program.shared_bytes, buffer.offset + buffer.bytes);
  }
}

void insert_barriers(Program& program) {
  walk(program.body, [&](Op& role) {
    if (role.code != Code::role || role.count == 1) return;
    BarrierPlacer::Effects pending;
    BarrierPlacer placer(program, role);
    placer.place(role.blocks[0], pending, false);
    // A block must not end while another may still write to its shared memory.
    const auto is_shared_write = [](const auto& effect) { return effect.writes && effect.access.buffer >= 0; };
    if (program.program_blocks > 1 && std::ranges::any_of(pending, is_shared_write))
      role.blocks[0].push_back(placer.barrier());
    bool meets = false;
    walk(role.blocks[0],
         [&](const Op& op) { meets = meets || op.code == Code::barrier || op.code == Code::barrier_any; });
    // A warpgroup that another holds up must not be awaited at a barrier.
    if (meets) drop_turns(role.blocks[0]);
  });
}

}  // namespace tegula::detail::gpu::thread
