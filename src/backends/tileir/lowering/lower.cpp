// The kernel around one program's body: its hints, and which programs a block runs.
#include "backends/tileir/lowering/lowering.hpp"
#include "passes/pipeline.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::tileir {
namespace {

/// The assembler's time grows steeply with a tile, and no card could hold a larger one.
constexpr i64 max_tile_bytes = i64{256} << 10;

void refuse_what_cannot_be_lowered(const ir::Function& function, cuda::Target target) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == OpCode::inline_ptx) {
      fail_at(op.where, "kernel {}: Tile IR cannot express inline PTX; use its equivalent, or the cuda device",
              quote(function.name));
    }
    for (const ir::Value result : op.results) {
      const auto& [dtype, shape] = function.type(result);
      if (element_count(padded(shape)) * std::min(size_of(dtype), 4) <= max_tile_bytes) continue;
      fail_at(op.where,
              "kernel {}: a tile of {} is too large for {}: with each extent rounded up to a power of two, it may take "
              "256 KiB at most; use smaller tiles",
              quote(function.name), shape, target.name());
    }
  });
}

/// The most elements that the accumulators of one loop hold.
i64 accumulated_in_a_loop(const ir::Function& function) {
  i64 most = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code != OpCode::loop) return;
    i64 accumulated = 0;
    ir::walk(op.regions[0], [&](const ir::Op& inner) {
      if (inner.code == OpCode::mma || inner.code == OpCode::mma_scaled)
        accumulated += element_count(function.type(inner.result()).shape);
    });
    most = std::max(most, accumulated);
  });
  return most;
}

std::vector<Hint> entry_hints(TileIrHints given, cuda::Target target, i64 accumulated) {
  // Unprompted, the assembler takes four warps even if the accumulators then spill. sm_100 and sm_110 keep them out of
  // registers.
  const bool spills = accumulated > 192 * 128 && (target.sm < 100 || target.sm >= 120);
  if (given.worker_warps == 0 && spills) given.worker_warps = 8;
  std::vector<Hint> hints;
  if (given.cluster_blocks > 0 && target.sm >= 90) hints.push_back({"num_cta_in_cga", given.cluster_blocks});
  if (given.occupancy > 0) hints.push_back({"occupancy", given.occupancy});
  if (given.worker_warps > 0) hints.push_back({"num_worker_warps_per_cta", given.worker_warps});
  return hints;
}

/// The position of the program with that number, in the orders that tg::Schedule describes.
Values locate(Lowering& lowering, Value program, Schedule schedule) {
  const int rank = lowering.specialization.grid_rank;
  const auto extent = [&](int axis) { return lowering.input(Input::Kind::grid_extent, 0, axis).as_unsigned(); };
  Values position(max_rank, lowering.build.index(0));
  const bool is_banded = schedule == Schedule::banded && rank >= 2;
  if (is_banded) {
    const Value rows = extent(rank - 2), columns = extent(rank - 1);
    const Value within = rank > 2 ? program % (rows * columns) : program;
    const Value full_height = minimum(rows, lowering.specialization.options.band_rows);
    const Value band = within / (full_height * columns);
    const Value step = within % (full_height * columns);
    const Value top = band * full_height;
    const Value height = minimum(full_height, rows - top);
    const Value column = step / height;
    position[rank - 2] = top + step % height;
    position[rank - 1] = select(is_equal(band & 1, 0), column, columns - 1 - column);
    program = program / (rows * columns);
  }
  for (int axis = rank - (is_banded ? 3 : 1); axis >= 0; --axis) {
    position[axis] = axis > 0 ? program % extent(axis) : program;
    if (axis > 0) program = program / extent(axis);
  }
  Value is_last = lowering.build.constant({Element::i1}, 1);
  for (int axis = rank - 1; schedule == Schedule::folded && axis >= 0; --axis) {
    const Value at = position[axis], half = at >> 1;
    position[axis] = select(is_last, select(is_equal(at & 1, 0), extent(axis) - 1 - half, half), at);
    is_last = is_last & is_equal(extent(axis), 1);
  }
  for (Value& at : position) at = resize(at, Element::i64).with_sign(true);
  return position;
}

void lower_program(Lowering& lowering, Value program, Schedule schedule) {
  Builder& build = lowering.build;
  lowering.position = locate(lowering, program.as_unsigned(), schedule);
  start_chains(lowering);
  if (lowering.specialization.can_fail())
    lowering.failure = {build.constant({Element::i32}, 0), build.index(0), build.index(0)};
  lower_region(lowering, lowering.function.body);
  build.where = lowering.function.where;
  if (lowering.specialization.can_fail()) report_failure(lowering);
}

}  // namespace

LoweredKernel lower(const ir::Function& function, const Specialization& specialization, cuda::Target target) {
  refuse_what_cannot_be_lowered(function, target);
  ir::Function widened = function;
  passes::lower_for_tileir(widened, target.sm >= 100);
  Lowering lowering(widened, specialization, target);
  Builder& build = lowering.build;
  const LaunchOptions& options = specialization.options;
  build.module.entry = "tegula_" + identifier(function.name);
  build.module.target = target.name();
  const i64 accumulated = accumulated_in_a_loop(function);
  build.module.hints = entry_hints(options.tileir, target, accumulated);
  // With TMA and no occupancy, a softmax or a norm runs at a third of its speed.
  lowering.allows_tma = options.tileir.allow_tma && (accumulated > 0 || options.tileir.occupancy > 0);
  build.module.where = build.where = function.where;

  const bool has_matmul_loop = accumulated > 0;
  const Schedule schedule =
      options.schedule == Schedule::automatic && has_matmul_loop ? Schedule::banded : options.schedule;
  const bool is_persistent =
      !specialization.has_few_programs || (has_matmul_loop && options.persistent && options.tileir.occupancy > 0);
  const auto first_of = [&](Code code) { return build.append({code}, std::vector<Type>(3))[0]; };
  const Value block = first_of(Code::get_tile_block_id);
  if (is_persistent) {
    const Value programs = lowering.input(Input::Kind::programs);
    const Value blocks = resize(first_of(Code::get_num_tile_blocks), programs.element());
    build.count(resize(block, programs.element()), programs, blocks, {}, [&](const Values& program) {
      lower_program(lowering, program[0], schedule);
      return Values();
    });
  } else {
    lower_program(lowering, block, schedule);
  }
  return {build.finish(), lowering.inputs, is_persistent};
}

}  // namespace tegula::detail::tileir
