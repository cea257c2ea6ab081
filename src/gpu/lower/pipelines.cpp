// A role's steps through its pipelines, and the barriers by which warpgroups keep out of step.
#include "gpu/lower/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

// Barrier 2 + g completes when warpgroup g waits and the one before has passed.
constexpr int first_turn_barrier = 2, pause_barrier = 5;

}  // namespace

void Lowering::start() {
  for (std::size_t pipeline = 0; pipeline < kernel.pipelines.size(); ++pipeline) {
    consumer_.push_back(
        {build.variable(build.u32(0)), build.variable(build.u32(0)), build.variable(build.truth(false))});
    // The inverted parity lets a producer's first lap through.
    producer_.push_back({build.variable(build.u32(0)), build.variable(build.u32(1)), {}});
  }
  if (holds_within(function.body,
                   [](const ir::Op& op) { return is(op, Note::Kind::bulk_store) || is(op, Note::Kind::box); }))
    store_half_ = build.variable(build.u32(0));
  takes_turns_ = holds_within(function.body, [](const ir::Op& op) { return is(op, Note::Kind::take_turn); });
  if (takes_turns_)
    build.branch(equal(warp / 4, role.threads / target.warpgroup_size() - 1), false, [&] { take_turn(true); });
}

bool Lowering::copies_by_thread(int pipeline) const {
  return holds_within(function.body, [&](const ir::Op& op) {
    return is(op, Note::Kind::copy) && !kernel.buffers[note_of(op)->buffer].is_bulk &&
           (pipeline < 0 || note_of(op)->pipeline == pipeline);
  });
}

void Lowering::finish() {
  if (takes_turns_) build.branch(equal(warp / 4, 0), false, [&] { take_turn(false); });
  // Shared memory must outlive the stores that read it, a thread its copies, and a block its peer's arrivals.
  if (store_buffer_ >= 0)
    build.branch(build.add(build.op(Code::elect), DType::boolean), false, [&] { build.add(Code::bulk_store_wait); });
  if (copies_by_thread(-1)) build.add(Code::copy_wait);
  ir::walk(function.body, [&](const ir::Op& op) {
    if (kernel.cluster_blocks == 1 || !is(op, Note::Kind::acquire)) return;
    const int pipeline = note_of(op)->pipeline;
    build.loop(build.u32(0), build.u32(kernel.pipelines[pipeline].stages), 1, [&](Expr) {
      lower_pipeline_step(op);
      advance(producer_[pipeline], pipeline);
    });
  });
}

void Lowering::in_one_thread(const std::function<void()>& body) {
  if (role.threads == 1) return body();
  build.branch(equal(warp, 0), false,
               [&] { build.branch(build.add(build.op(Code::elect), DType::boolean), false, body); });
}

Expr Lowering::stage_address(int pipeline) const {
  return build.query(thread::Query::buffer, DType::u32, -1, spaces_[pipeline].stages) +
         build.get(producer_[pipeline].stage) * kernel.pipelines[pipeline].stage_bytes;
}

Expr Lowering::full_barrier(int pipeline) const {
  return build.query(thread::Query::buffer, DType::u32, -1, spaces_[pipeline].barriers) +
         build.get(producer_[pipeline].stage) * 16;
}

void Lowering::advance(const Cursor& cursor, int pipeline) {
  const Expr next = build.get(cursor.stage) + 1;
  const Expr wraps =
      kernel.pipelines[pipeline].stages == 1 ? build.truth(true) : equal(next, kernel.pipelines[pipeline].stages);
  build.set(cursor.stage, build.select(wraps, build.u32(0), next));
  build.set(cursor.parity, build.get(cursor.parity) ^ wraps.to(DType::u32));
}

/// One lane would do for its warp. But racecheck does not follow a warp's barrier and then an mbarrier, and so would
/// report the threads' copies as races.
int releasing_lanes(const Kernel& kernel, int pipeline) {
  const auto is_bulk = [&](int buffer) { return kernel.buffers[buffer].is_bulk; };
  const bool is_one_enough =
      kernel.cluster_blocks > 1 || std::ranges::all_of(kernel.pipelines[pipeline].buffers, is_bulk);
  return is_one_enough ? kernel.cluster_blocks : kernel.target.warp_size;
}

/// A stage is empty once each warp of the cluster has arrived, since a refill may write to all its blocks.
void Lowering::release_stage(int pipeline, Expr stage) {
  const Expr barrier = build.query(thread::Query::buffer, DType::u32, -1, spaces_[pipeline].barriers) + stage * 16 + 8;
  build.branch(lane < releasing_lanes(kernel, pipeline), false, [&] {
    build.add(Code::mbarrier_arrive, kernel.cluster_blocks > 1 ? Exprs{barrier, lane} : Exprs{barrier});
  });
}

void Lowering::lower_pipeline_step(const ir::Op& op) {
  const int index = note_of(op)->pipeline;
  const Pipeline& pipeline = kernel.pipelines[index];
  const Cursor &consumer = consumer_[index], &producer = producer_[index];
  // A copy engine can overtake threads' reads that have been issued but not done, even past an mbarrier.
  const auto end_reads = [&] {
    const bool is_read_by_threads = holds_within(function.body, [&](const ir::Op& user) {
      const auto is_own = [&](ir::Value value) {
        return shared.find(value) != nullptr && contains(pipeline.buffers, shared.find(value)->buffer);
      };
      return (is(user, Note::Kind::read) || (is_mma(user) && !note_of(user)->matmul.is_asynchronous())) &&
             std::ranges::any_of(user.operands, is_own);
    });
    if (!is_read_by_threads) return;
    if (std::ranges::any_of(pipeline.buffers, [&](int buffer) { return kernel.buffers[buffer].is_bulk; }))
      build.add(Code::fence_for_async);
    build.add(Code::warp_barrier);
  };
  switch (note_of(op)->kind) {
    case Note::Kind::acquire: {
      // It waits without limit, since a correct consumer may compute for any length of time.
      const auto wait = [&] { build.add(Code::mbarrier_wait, {full_barrier(index) + 8, build.get(producer.parity)}); };
      // A thread that has no part in filling the stage could fall a lap behind, and miss the phase that it waits for.
      return copies_by_thread(index) ? wait() : in_one_thread(wait);
    }
    case Note::Kind::commit: {
      std::map<int, int> bulk_bytes;

      ir::walk(function.body, [&](const ir::Op& copy) {
        if (!is(copy, Note::Kind::copy) || note_of(copy)->pipeline != index) return;
        const Buffer& buffer = kernel.buffers[note_of(copy)->buffer];
        const Shape& shape = type(copy.result()).shape;
        const i64 columns = shape[buffer.contiguous_axis];
        // Boxes count in full even where they lie outside the tensor.
        if (buffer.is_bulk)
          bulk_bytes[note_of(copy)->buffer] =
              static_cast<int>(element_count(shape) / columns * round_up(columns, buffer.slab_columns())) *
              buffer.element_size;
      });
      int bytes = 0;
      for (const auto& [buffer, own] : bulk_bytes) bytes += own;
      if (bytes > 0) in_one_thread([&] { build.add(Code::mbarrier_arrive, {full_barrier(index)}, bytes); });
      if (copies_by_thread(index)) build.add(Code::copy_arrive, {full_barrier(index)});
      return advance(producer, index);
    }
    case Note::Kind::wait: {
      // It waits only for copies, so its spin is bounded, and a bug in the protocol traps.
      const Expr stage = build.get(consumer.stage);
      thread::Op wait =
          build.op(Code::mbarrier_wait,
                   {build.query(thread::Query::buffer, DType::u32, -1, spaces_[index].barriers) + stage * 16,
                    build.get(consumer.parity)});
      wait.is_bounded = true;
      build.add(std::move(wait));
      const Expr start =
          build.query(thread::Query::buffer, DType::u32, -1, spaces_[index].stages) + stage * pipeline.stage_bytes;
      for (const int buffer : pipeline.buffers) buffer_addresses_[buffer] = start + kernel.buffers[buffer].offset;
      if (pipeline.feeds_warpgroups &&
          std::ranges::any_of(pipeline.buffers, [&](int buffer) { return !kernel.buffers[buffer].is_bulk; }))
        build.add(Code::fence_for_async);
      return;
    }
    case Note::Kind::release:
      end_reads();
      release_stage(index, build.get(consumer.stage));
      return advance(consumer, index);
    case Note::Kind::hold:
      end_reads();
      build.set(consumer.holds, build.truth(true));
      return advance(consumer, index);
    default:
      build.branch(build.get(consumer.holds), false, [&] {
        const Expr stage = build.get(consumer.stage);
        release_stage(index, build.select(equal(stage, 0), build.u32(pipeline.stages - 1), stage - 1));
      });
      return build.set(consumer.holds, build.truth(false));
  }
}

void Lowering::take_turn(bool passes) {
  const Expr group = warp / 4;
  const Expr whose =
      passes ? build.select(equal(group, role.threads / target.warpgroup_size() - 1), build.u32(0), group + 1) : group;
  build.add(passes ? Code::turn_signal : Code::turn_wait, {whose + first_turn_barrier}, 2 * target.warpgroup_size());
}

void Lowering::lower_stagger(const ir::Op& op) {
  const Note& note = *note_of(op);
  if (note.kind == Note::Kind::take_turn || note.kind == Note::Kind::pass_turn)
    return take_turn(note.kind == Note::Kind::pass_turn);
  // With fewer iterations than stages, the first could end its next loop too before the second had come to the barrier.
  const Expr begin = scalar(op.operands[0]), end = scalar(op.operands[1]);
  const bool pauses = note.kind == Note::Kind::pause;
  Expr applies = equal(warp / 4, pauses ? 1 : 0) & (begin < end) &
                 (build.index(kernel.pipelines[note.pipeline].stages) <= end - begin);
  if (pauses) applies = applies & equal(end - scalar(op.operands[2]), note.count);
  build.branch(applies, false, [&] {
    build.add(pauses ? Code::turn_wait : Code::turn_signal, {build.u32(pause_barrier)}, 2 * target.warpgroup_size());
  });
}

}  // namespace tegula::detail::gpu
