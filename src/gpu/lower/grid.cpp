// The code around a kernel's body: which programs a block runs, and which role each of its warps has.
#include <numeric>

#include "gpu/lower/lowering.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

using thread::Query;

constexpr int max_elements_per_thread = 512;
constexpr int most_resident_blocks = 4096;
constexpr int main_barrier = 1, producer_barrier = 6;

class KernelLowering {
 public:
  explicit KernelLowering(Kernel& kernel)
      : kernel_(kernel),
        specialization_(kernel.specialization),
        target_(kernel.target),
        build_(program_),
        count_type_(specialization_.is_small_grid ? DType::u32 : DType::u64) {
    build_.paired_types = target_.paired_arithmetic;
    build_.where = kernel.main().function.where;
  }

  thread::Program lower() {
    refuse_oversized_tiles();
    const int main_threads = kernel_.main().threads, group = target_.warpgroup_size();
    // Registers move between whole warpgroups only.
    const bool moves_registers = kernel_.has_producers() && main_threads > group;
    int producer_threads = 0;
    for (const Role& role : std::span(kernel_.roles).subspan(1))
      producer_threads += round_up(role.threads, target_.warp_size);
    program_.threads = main_threads + (moves_registers ? group : producer_threads);
    program_.wants_registers =
        holds_within(kernel_.main().function.body,
                     [](const ir::Op& op) { return is_mma(op) && note_of(op)->matmul.instruction != nullptr; }) ||
        moves_registers;
    program_.is_persistent = kernel_.is_persistent;
    program_.cluster_blocks = kernel_.cluster_blocks;
    program_.program_blocks = kernel_.program_blocks;
    for (const Pipeline& pipeline : kernel_.pipelines) {
      int alignment = 16;
      for (const int buffer : pipeline.buffers) alignment = std::max(alignment, kernel_.buffers[buffer].alignment());
      spaces_.push_back({count_of(program_.buffers), count_of(program_.buffers) + 1});
      program_.buffers.push_back({pipeline.stages * pipeline.stage_bytes, alignment, false});
      program_.buffers.push_back({pipeline.stages * 16, 16, false});
    }

    // Each block that says so costs the GPU's scheduler about a nanosecond, which would hold up a grid of short
    // programs. A block that ends counts too, so only those that may be resident with the last one need say it.
    build_.branch(kernel_.is_persistent ? build_.truth(true) : blocks() - block() <= block().like(most_resident_blocks),
                  true, [&] { build_.add(Code::let_later_kernels_start); });
    // The roles come first, since they find out which tensor maps there are.
    thread::Block roles = build_.record(
        [&] { kernel_.has_producers() ? lower_roles(moves_registers) : lower_role(kernel_.main(), 0, main_barrier); });
    thread::Block start = build_.record([&] { initialise_shared_memory(); });
    build_.finish();
    std::ranges::move(start, std::back_inserter(program_.body));
    std::ranges::move(roles, std::back_inserter(program_.body));
    return std::move(program_);
  }

 private:
  void refuse_oversized_tiles() const {
    const Role& role = kernel_.main();
    const SharedTiles shared(role.function, kernel_.buffers, kernel_.pipelines);
    const i64 register_bytes = i64{4} * target_.registers * kernel_.program_blocks;
    ir::walk(role.function.body, [&](const ir::Op& op) {
      for (const ir::Value value : op.results) {
        const ir::Type& type = role.function.type(value);
        if (shared.find(value) != nullptr || is(op, Note::Kind::copy)) continue;
        if (least_bytes_of(type) < register_bytes && role.layouts[value].register_count() <= max_elements_per_thread)
          continue;
        fail_at(op.where,
                "kernel {}: a tile of {}{} is too large for {}: it must take less than the {} KiB of registers, and at "
                "most {} "
                "elements for each of {} threads; use smaller tiles, in a tg::range if need be",
                quote(role.function.name), type.dtype, type.shape, target_.name, register_bytes >> 10,
                max_elements_per_thread, role.threads);
      }
    });
  }

  Expr warp() { return build_.bounded_query(Query::warp, DType::u32, 0, 1023); }
  Expr elect() { return build_.add(build_.op(Code::elect), DType::boolean); }

  void initialise_shared_memory() {
    // A block's shared memory cannot be written until that block has started.
    if (kernel_.program_blocks > 1 && !program_.buffers.empty()) build_.add(Code::start_barrier, {}, 1);
    if (kernel_.pipelines.empty()) return;
    std::vector<int> arrivals(kernel_.pipelines.size());
    for (const Role& role : kernel_.roles) {
      std::map<std::pair<int, bool>, int> by_kind;
      ir::walk(role.function.body, [&](const ir::Op& op) {
        if (!is(op, Note::Kind::copy)) return;
        const bool is_bulk = kernel_.buffers[note_of(op)->buffer].is_bulk;
        by_kind[{note_of(op)->pipeline, is_bulk}] = is_bulk ? 1 : role.threads;
      });
      for (const auto& [kind, count] : by_kind) arrivals[kind.first] += count;
    }
    const int warps = kernel_.main().threads / target_.warp_size;
    build_.branch(equal(warp(), 0), false, [&] {
      build_.branch(elect(), false, [&] {
        for (int map = 0; map < count_of(program_.tensor_maps); ++map) {
          thread::Op prefetch = build_.op(Code::prefetch_map);
          prefetch.index = map;
          build_.add(std::move(prefetch));
        }
        for (int index = 0; index < count_of(kernel_.pipelines); ++index) {
          const Expr barriers = build_.query(Query::buffer, DType::u32, -1, spaces_[index].barriers);
          for (int stage = 0; stage < kernel_.pipelines[index].stages; ++stage) {
            build_.add(Code::mbarrier_init, {barriers + 16 * stage}, arrivals[index]);
            build_.add(Code::mbarrier_init, {barriers + (16 * stage + 8)}, warps * releasing_lanes(kernel_, index));
          }
        }
      });
    });
    build_.add(Code::start_barrier, {}, kernel_.cluster_blocks);
  }

  void lower_roles(bool moves_registers) {
    const int main_threads = kernel_.main().threads, group = target_.warpgroup_size(),
              warps = main_threads / target_.warp_size;
    const int starting = target_.registers / program_.threads / 8 * 8;
    const int kept = main_threads > 2 * group ? 32 : kernel_.roles[1].threads > 1 ? 72 : 40;
    const auto set_registers = [&](int count, bool grows) {
      thread::Op op = build_.op(Code::set_registers);
      op.count = count;
      op.index = grows ? 1 : 0;
      if (moves_registers) build_.add(std::move(op));
    };
    if (moves_registers) program_.least_registers = starting;
    const auto producers = [&] {
      set_registers(kept, false);
      for (int index = 1; index < count_of(kernel_.roles); ++index) {
        const Role& role = kernel_.roles[index];
        const auto lower_it = [&] { lower_role(role, main_threads, producer_barrier); };
        if (role.threads > 1) return lower_it();
        build_.branch(equal(warp(), warps + index - 1), false, [&] { build_.branch(elect(), false, lower_it); });
      }
    };
    build_.branch(build_.u32(warps) <= warp(), false, producers, [&] {
      set_registers((starting * program_.threads - kept * group) / main_threads / 8 * 8, true);
      lower_role(kernel_.main(), 0, main_barrier);
    });
  }

  void lower_role(const Role& role, int first_thread, int barrier) {
    thread::Op op = build_.op(Code::role);
    op.count = role.threads;
    op.index = barrier;
    build_.nest(std::move(op), [&] {
      Lowering lowering(kernel_, role, build_, spaces_, first_thread, barrier);
      lowering.start();
      if (role.waits_first) build_.add(Code::wait_for_earlier_kernels);
      const auto run = [&](Expr program) {
        lowering.position = locate(program);
        lowering.lower_as_later_program = [&](const ir::Op& branch) {
          const Expr later = program + resident_programs(note_of(branch)->count);
          build_.branch(later < count(Query::programs), true, [&] {
            const Exprs own = std::exchange(lowering.position, locate(later));
            lowering.lower(branch.regions[0]);
            lowering.position = own;
          });
        };
        lowering.lower_program();
      };
      if (kernel_.is_persistent) {
        const Expr next = build_.variable(block());
        thread::Op programs = build_.op(Code::loop);
        programs.is_uniform = true;
        programs.count = 1;
        build_.nest(std::move(programs), [&] {
          const Expr program = build_.get(next);
          build_.add(Code::leave_if, {count(Query::programs) <= program});
          run(kernel_.schedule == Schedule::folded ? in_pairs(program) : program);
          build_.set(next, program + blocks());
        });
      } else {
        run(specialization_.is_small_grid
                ? block()
                : build_.query(Query::first_program, DType::i64, -1).to(count_type_) + block());
      }
      lowering.finish();
    });
  }

  i64 most_programs() const { return specialization_.is_small_grid ? small_limit : passes::max_tensor_size; }
  Expr count(Query query, int axis = 0) {
    return build_.bounded_query(query, DType::i64, 1, most_programs(), -1, axis).to(count_type_);
  }
  Expr block() { return build_.bounded_query(Query::block, DType::u32, 0, INT32_MAX).to(count_type_); }
  Expr blocks() { return build_.bounded_query(Query::blocks, DType::u32, 1, INT32_MAX).to(count_type_); }
  /// Roughly, if each holds so many elements. They take half of the registers.
  Expr resident_programs(int elements) {
    return build_.bounded_query(Query::multiprocessors, DType::u32, 1, 1 << 10) * (target_.registers / 2) / elements;
  }
  /// For what is positive, though its range does not show it.
  Expr positive(Expr value) { return max(value, value.like(1)); }

  /// A division by a variable takes some twenty dependent instructions, and a program's first load waits for them.
  Expr over_extent(Expr program, int axis) {
    if (!specialization_.is_small_grid) return program / count(Query::grid_extent, axis);
    const Expr multiplier = build_.query(Query::grid_multiplier, DType::u32, -1, axis),
               shift = build_.bounded_query(Query::grid_shift, DType::u32, 31, 62, -1, axis);
    return build_
        .compute(OpCode::shift_right, {program.to(DType::u64) * multiplier.to(DType::u64), shift.to(DType::u64)})
        .to(DType::u32);
  }

  /// Renumbers a persistent block's programs so that it runs two neighbours in each two waves. Where the last waves are
  /// short, only the blocks that run in both take two.
  Expr in_pairs(Expr program) {
    const Expr wave = program / blocks(), first = (wave - wave % 2) * blocks(), left = count(Query::programs) - first;
    return first + block() + min(block(), left - min(left, blocks())) + wave % 2;
  }

  /// Programs are numbered in row-major order. In bands, the last two axes are walked a few rows at a time, column by
  /// column and to and fro, so that the programs in flight form a block that shares its inputs through L2.
  Exprs locate(Expr program) {
    const LaunchOptions& options = specialization_.options;
    const int rank = specialization_.grid_rank;
    const bool is_banded = rank >= 2 && options.band_rows > 1 && kernel_.schedule == Schedule::banded;
    Exprs at(max_rank, program.like(0));
    if (is_banded) {
      const Expr rows = count(Query::grid_extent, rank - 2), columns = count(Query::grid_extent, rank - 1),
                 area = positive(rows * columns);
      const Expr within = rank > 2 ? program % area : program, full_height = min(rows, rows.like(options.band_rows));
      const Expr band = within / positive(full_height * columns), step = within - band * full_height * columns;
      const Expr height = positive(min(full_height, rows - band * full_height)), column = step / height;
      at[rank - 2] = band * full_height + (step - column * height);
      at[rank - 1] = build_.select(equal(band % 2, 1), columns - 1 - column, column);
      program = program / area;
    }
    std::vector<int> order(rank - (is_banded ? 2 : 0));
    std::iota(order.rbegin(), order.rend(), 0);
    std::stable_partition(order.begin(), order.end(), [&](int axis) { return axis == kernel_.folded_axis; });
    for (const int axis : order) {
      const Expr rest = axis != order.back() ? over_extent(program, axis) : program.like(0);
      at[axis] = program - rest * count(Query::grid_extent, axis);
      program = rest;
    }
    // Folded, the innermost axis with several programs goes last, first, last but one, second...
    Expr is_last = build_.truth(kernel_.schedule == Schedule::folded);
    for (const int axis : order) {
      const Expr extent = count(Query::grid_extent, axis);
      at[axis] = build_.select(is_last, build_.select(equal(at[axis] % 2, 1), at[axis] / 2, extent - 1 - at[axis] / 2),
                               at[axis]);
      is_last = is_last & equal(extent, 1) & build_.truth(kernel_.folded_axis < 0);
    }
    for (int axis = 0; axis < max_rank; ++axis) {
      if (axis < rank) at[axis] = build_.bound(build_.get(build_.variable(at[axis])), 0, last_position(axis));
      at[axis] = at[axis].to(DType::i64);
    }
    return at;
  }

  /// A program's piece starts inside the tensor.
  i64 last_position(int axis) const {
    const std::vector<ir::Parameter>& parameters = kernel_.main().function.parameters;
    i64 last = most_programs() - 1;
    for (int index = 0; index < count_of(parameters); ++index) {
      if (axis < parameters[index].rank && parameters[index].is_split_along(axis))
        last = std::min(last, (specialization_.tensors[index].is_small ? small_limit : passes::max_tensor_size) /
                                  parameters[index].piece[axis]);
    }
    return last;
  }

  Kernel& kernel_;
  const Specialization& specialization_;
  const Target& target_;
  thread::Program program_;
  thread::Builder build_;
  DType count_type_;
  std::vector<PipelineSpace> spaces_;
};

}  // namespace

thread::Program lower_to_threads(Kernel& kernel) { return KernelLowering(kernel).lower(); }

}  // namespace tegula::detail::gpu
