// The scheduler, and control flow. A warp runs each instruction for the lanes of a mask.
#include "threads/machine.hpp"

#include "support/text.hpp"

namespace tests::threads {

Machine::Machine(const gpu::thread::Program& program, const gpu::Target& target, const PreparedLaunch& launch,
                 const Specialization& specialization, u64 seed)
    : program_(program),
      launch_(launch),
      specialization_(specialization),
      lanes_(target.warp_size),
      whole_warp_(~Mask{0} >> (64 - lanes_)),
      dice_(seed),
      slots_(program.types.size()),
      warps_(static_cast<std::size_t>(program.cluster_blocks * program.threads / lanes_)) {
  std::uint32_t slots = 0;
  gpu::thread::walk(program.body, [&](const Op& op) {
    for (const Value result : op.results) slots_[result] = slots++;
  });
  for (Warp& warp : warps_) warp.registers.resize(std::size_t{slots} * lanes_), warp.commit_of.resize(slots);
  if (program.shared_bytes > target.max_shared_bytes + target.max_spilled_bytes)
    bug("the kernel takes {} bytes of shared memory", program.shared_bytes);
}

std::optional<Failure> Machine::run() {
  block_count_ = launch_.programs;
  if (program_.is_persistent)
    block_count_ = std::min<i64>(block_count_, program_.cluster_blocks * static_cast<i64>(1 + dice_() % 3));
  for (first_block_ = 0; first_block_ < block_count_; first_block_ += program_.cluster_blocks) run_cluster();
  return failure_;
}

void Machine::run_cluster() {
  shadow_.clear();
  start_barrier_ = {};
  // Every float type reads these bytes as NaN.
  blocks_.assign(program_.cluster_blocks, {std::vector(program_.shared_bytes, std::byte{0xff}), {}, {}});
  std::vector<Warp*> running;
  agents_ = 0;
  for (Warp& warp : warps_) {
    Warp fresh;
    fresh.registers = std::move(warp.registers), fresh.commit_of = std::move(warp.commit_of);
    std::ranges::fill(fresh.commit_of, 0);
    fresh.block = agents_ / (program_.threads / lanes_), fresh.number = agents_ % (program_.threads / lanes_);
    fresh.agent = agents_++;
    fresh.frames = {{nullptr, &program_.body, 0, whole_warp_}};
    running.push_back(&(warp = std::move(fresh)));
  }
  const u64 longest_turn = u64{8} << dice_() % 12;
  // It runs only when nothing else can.
  const Warp* laggard = dice_() % 2 == 0 ? &warps_[dice_() % warps_.size()] : nullptr;
  while (!running.empty() || !in_flight_.empty()) {
    std::ranges::shuffle(running, dice_);
    std::stable_partition(running.begin(), running.end(), [&](const Warp* warp) { return warp != laggard; });
    bool has_moved = false;
    for (Warp* warp : running) {
      if (warp == laggard && (has_moved || !in_flight_.empty())) break;
      for (u64 turn = 1 + dice_() % longest_turn; turn > 0 && step(*warp); --turn) has_moved = true;
    }
    std::erase_if(running, [](const Warp* warp) { return warp->frames.empty(); });
    if (!in_flight_.empty() && (!has_moved || dice_() % 8 == 0)) {
      std::swap(in_flight_[dice_() % in_flight_.size()], in_flight_.back());
      const std::function<void()> complete = std::move(in_flight_.back());
      in_flight_.pop_back();
      complete();
    } else if (!has_moved && !running.empty()) {
      const Frame& frame = running[0]->frames.back();
      report((*frame.block)[frame.next], "waits for ever: a deadlock");
    }
  }
  for (const Block& block : blocks_) {
    for (const auto& [number, barrier] : block.barriers) {
      if (!barrier.warps.empty()) bug("the compiled kernel ends with arrivals left at barrier {}", number);
    }
  }
}

bool Machine::step(Warp& warp) {
  if (warp.frames.empty()) return false;
  Frame& frame = warp.frames.back();
  if (frame.mask == 0 || frame.next == frame.block->size()) return end_block(warp), true;
  const Op& op = (*frame.block)[frame.next];
  const Mask mask = frame.mask;
  ++warp.time;
  if (op.blocks.empty() && op.code != Code::leave_if) return execute(warp, op, mask) && ++frame.next > 0;
  ++frame.next;
  Mask chosen = mask;
  if (op.code == Code::leave_if || op.code == Code::branch) chosen = where(warp, op.operands[0], mask);
  if (op.code == Code::leave_if) return frame.mask &= ~chosen, true;
  if (op.code == Code::branch && op.is_uniform && chosen != 0 && chosen != mask) report(op, "is not uniform");
  if (op.code == Code::loop && !op.results.empty()) {
    // The loop is entered at its end, one step before its first index.
    for_lanes(mask, [&](int lane) { at(warp, op.result())[lane] = operand(warp, op, 0)[lane] - 1; });
    warp.frames.push_back({&op, op.blocks.data(), op.blocks[0].size(), mask});
  } else {
    warp.frames.push_back({&op, op.blocks.data(), 0, chosen, mask & ~chosen});
  }
  return true;
}

void Machine::end_block(Warp& warp) {
  Frame& frame = warp.frames.back();
  const Op* owner = frame.owner;
  if (owner != nullptr && owner->code == Code::loop && frame.mask != 0) {
    frame.next = 0;
    for_lanes(owner->results.empty() ? 0 : frame.mask, [&](int lane) {
      const DType type = dtype(owner->result());
      const i128 index = ir::integer_value(type, ++at(warp, owner->result())[lane]);
      if (index >= ir::integer_value(type, operand(warp, *owner, 1)[lane])) frame.mask &= ~(Mask{1} << lane);
    });
  } else if (frame.otherwise != 0) {
    frame = {owner, &owner->blocks[1], 0, frame.otherwise};
  } else {
    warp.frames.pop_back();
    const bool has_work_left =
        !warp.copies.empty() || warp.copies_in_flight > 0 || !warp.bulk_stores.empty() || warp.completed < warp.commits;
    if (warp.frames.empty() && has_work_left)
      bug("a warp of the compiled kernel ends with copies or matmuls in flight");
  }
}

Machine::Mask Machine::where(Warp& warp, Value condition, Mask mask) const {
  Mask holds = 0;
  const Bits* values = at(warp, condition);
  for_lanes(mask, [&](int lane) { holds |= (values[lane] != 0 ? Mask{1} : 0) << lane; });
  return holds;
}

void Machine::require_whole_warp(const Op& op, Mask mask) const {
  if (mask != whole_warp_) report(op, "needs a whole warp, but has only part of one");
}

bool Machine::execute(Warp& warp, const Op& op, Mask mask) {
  // What a matmul has yet to produce may pass through variables, and into the next matmul.
  const bool passes_on = op.code == Code::get || op.code == Code::set;
  if (passes_on)
    warp.commit_of[slots_[op.code == Code::get ? op.result() : op.operands[0]]] =
        warp.commit_of[slots_[op.operands.back()]];
  for (std::size_t index = 0;
       !passes_on && index + (op.code == Code::group_mma ? op.results.size() : 0) < op.operands.size(); ++index) {
    if (warp.commit_of[slots_[op.operands[index]]] > warp.completed)
      report(op, "uses the result of a matmul that is in flight");
  }
  switch (op.code) {
    case Code::load:
    case Code::store:
    case Code::atomic: access_global(warp, op, mask); break;
    case Code::load_shared:
    case Code::add_shared:
    case Code::store_shared: access_shared(warp, op, mask); break;
    case Code::load_matrices:
    case Code::store_matrices:
      require_whole_warp(op, mask), op.matrix != nullptr ? load_operand(warp, op) : move_matrices(warp, op);
      break;
    case Code::mma:
    case Code::group_mma: require_whole_warp(op, mask), multiply(warp, op); break;
    case Code::group_commit: require_whole_warp(op, mask), ++warp.commits; break;
    case Code::group_wait: require_whole_warp(op, mask), await_matmuls(warp, op); break;
    case Code::assume:
      if (where(warp, op.operands[0], mask) != mask) report(op, "is false");
      break;
    case Code::print: for_lanes(mask, [&](int lane) { print(warp, op, lane); }); break;
    case Code::report_failure: {
      const int lane = std::countr_zero(mask);
      if (!failure_)
        failure_ = {op.index, static_cast<i64>(operand(warp, op, 0)[lane]),
                    static_cast<i64>(operand(warp, op, 1)[lane])};
      break;
    }
    case Code::group_fence:
    case Code::prefetch:
    case Code::prefetch_map:
    case Code::await_load:
    case Code::use_shared: break;
    default:
      if (op.code >= Code::copy && op.code <= Code::bulk_store_wait) return copy(warp, op, mask);
      if (op.code >= Code::barrier && op.code <= Code::set_registers) return synchronise(warp, op, mask);
      compute(warp, op, mask);
  }
  return true;
}

}  // namespace tests::threads
