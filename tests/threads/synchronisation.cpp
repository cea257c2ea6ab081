// Barriers and mbarriers. What a lone lane releases is only what its warp had done when it last converged.
#include "threads/machine.hpp"

namespace tests::threads {

bool Machine::meet(Warp& warp, const Op& op, Barrier& barrier, int threads, bool waits) {
  if (warp.barrier_generation < 0) {
    if (contains(barrier.warps, warp.agent)) report(op, "comes to a barrier twice before it has completed");
    converge(warp);
    barrier.gathering.join(warp.clock);
    barrier.warps.push_back(warp.agent);
    barrier.any = barrier.any || (op.code == Code::barrier_any && where(warp, op.operands[0], whole_warp_) != 0);
    if (waits) warp.barrier_generation = barrier.generation;
    if (count_of(barrier.warps) * lanes_ == threads)
      barrier = {{}, barrier.generation + 1, {}, barrier.gathering, false, barrier.any};
  }
  if (!waits) return true;
  if (warp.barrier_generation == barrier.generation) return false;
  warp.barrier_generation = -1;
  warp.clock.join(barrier.passed);
  if (op.code == Code::barrier_any) std::fill_n(at(warp, op.result()), lanes_, barrier.any_passed ? 1 : 0);
  return true;
}

Machine::MemoryBarrier& Machine::memory_barrier(const Warp& warp, const Op& op, int block, u64 address) {
  const auto found = blocks_[block].memory_barriers.find(address);
  if (found == blocks_[block].memory_barriers.end() ||
      found->second.made.time > Clock::at(warp.clock.over, found->second.made.agent))
    report(op, "uses an mbarrier that may not have been initialised");
  if (std::ranges::all_of(warps_, [&](const Warp& other) { return other.block != block || other.frames.empty(); }))
    report(op, "uses the shared memory of a block that has ended");
  return found->second;
}

void Machine::arrive(MemoryBarrier& barrier, const Op& op, int arrivals, i64 bytes) {
  barrier.bytes += bytes;
  barrier.pending -= arrivals;
  if (barrier.pending < 0) report(op, "arrives at an mbarrier once too often");
  if (barrier.pending > 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.count;
  barrier.gathering.set(barrier.agent, ++barrier.phases);
  barrier.passed = barrier.gathering;
}

bool Machine::synchronise(Warp& warp, const Op& op, Mask mask) {
  Block& block = blocks_[warp.block];
  if (op.code <= Code::start_barrier || op.code == Code::set_registers) require_whole_warp(op, mask);
  const int first = std::countr_zero(mask);
  switch (op.code) {
    case Code::barrier:
    case Code::barrier_any: return meet(warp, op, block.barriers[op.index], op.count, true);
    case Code::turn_wait:
    case Code::turn_signal:
      return meet(warp, op, block.barriers[static_cast<int>(operand(warp, op, 0)[first])], op.count,
                  op.code == Code::turn_wait);
    case Code::start_barrier: return meet(warp, op, start_barrier_, program_.threads * op.count, true);
    case Code::warp_barrier: converge(warp); break;
    case Code::mbarrier_init: {
      const u64 address = operand(warp, op, 0)[first];
      shared(warp.block, op, address, 8);
      block.memory_barriers[address] = {agents_++, access(warp, op, first).stamp, op.count, op.count, 0, 0, {}, {}};
      break;
    }
    case Code::mbarrier_arrive:
      for_lanes(mask, [&](int lane) {
        const int which = op.operands.size() > 1 ? static_cast<int>(operand(warp, op, 1)[lane]) : warp.block;
        MemoryBarrier& barrier = memory_barrier(warp, op, which, operand(warp, op, 0)[lane]);
        barrier.gathering.join(warp.clock);
        arrive(barrier, op, 1, op.count);
      });
      break;
    case Code::mbarrier_wait: {
      const MemoryBarrier& barrier = memory_barrier(warp, op, warp.block, operand(warp, op, 0)[first]);
      if (barrier.phases % 2 == operand(warp, op, 1)[first]) return false;
      warp.clock.join(barrier.passed);
      break;
    }
    case Code::fence_for_async: {
      Clock fence = warp.clock;
      fence.set(warp.agent, warp.time);
      warp.clock.join({{}, fence.over});
      break;
    }
    case Code::wait_for_earlier_kernels: warp.has_waited_for_earlier_kernels = true; break;
    default: break;
  }
  return true;
}

}  // namespace tests::threads
