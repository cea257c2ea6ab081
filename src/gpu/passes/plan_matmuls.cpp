#include "gpu/passes/copies.hpp"
#include "gpu/passes/count_threads.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "ir/op_writer.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

using ir::Op;
using ir::Value;

/// What accumulators may take of a thread's registers.
constexpr i64 max_accumulator_registers = 192;
/// A matmul fixes the number of threads, which must not be far too few for the kernel's other tiles.
constexpr i64 max_bytes_per_thread = 1024;
constexpr int shared_bytes_per_cycle = 128;

constexpr i64 max_thin_rows = 16;

const MatrixInstruction* instruction_for(const Target& target, const ir::Function& function, const Op& op,
                                         bool prefers_warps = false) {
  const ir::Type &a = function.type(op.operands[0]), &b = function.type(op.operands[1]);
  if (a.shape[-2] == 1 || a.shape[-1] == 1 || b.shape[-1] == 1) return nullptr;
  // Each warp can take a thin matmul of its own, where a warpgroup's would be nearly all padding.
  const bool suits_warps = prefers_warps || (a.shape.rank() == 3 && a.shape[0] >= 4 && a.shape[1] <= max_thin_rows);
  const MatrixInstruction* best = nullptr;
  for (const MatrixInstruction& instruction : target.matrix_instructions) {
    const bool takes_them = contains(instruction.dtypes, a.dtype) && contains(instruction.dtypes, b.dtype);
    if (takes_them && (best == nullptr || (suits_warps && best->is_asynchronous()))) best = &instruction;
  }
  return best;
}

/// Adds zeros to both operands, up to a whole number of the instruction's steps.
void pad_depths(const Target& target, ir::Function& function) {
  ir::replace_ops(function, [&](const Op& op, ir::OpWriter& write) -> std::optional<Value> {
    const MatrixInstruction* instruction = is_mma(op) ? instruction_for(target, function, op) : nullptr;
    if (instruction == nullptr || write.type(op.operands[0]).shape[-1] % instruction->depth == 0) return std::nullopt;
    Op padded = op;
    for (const int operand : {0, 1}) {
      ir::Type type = write.type(op.operands[operand]), rest = type;
      const int axis = Matmul::inner_axis(operand, type.shape.rank());
      type.shape[axis] = round_up(type.shape[axis], instruction->depth);
      rest.shape[axis] = type.shape[axis] - rest.shape[axis];
      Op join = write.op(OpCode::concatenate, {op.operands[operand], write.constant(type.dtype, 0, rest.shape)});
      join.axis = axis;
      padded.operands[operand] = write.append(std::move(join), type);
    }
    return write.append(std::move(padded), write.type(op.result()));
  });
}

class MatmulPlanner {
 public:
  explicit MatmulPlanner(Kernel& kernel)
      : kernel_(kernel), function_(kernel.main().function), uses_(function_), copies_(kernel, uses_) {
    ir::walk(function_.body, [&](Op& op) {
      if (is_mma(op)) plans_.push_back({&op, {instruction_for(kernel.target, function_, op)}});
    });
    for (Plan& plan : plans_) {
      for (const int operand : {0, 1}) trace(plan, operand);
      find_reductions(plan);
    }
  }

  void plan() {
    // Where a few rows meet weights that threads must widen, the widening takes the time, and warps share it out best.
    if (plans_.size() == 1 && shape_of(plans_[0].op->operands[0])[-2] <= max_thin_rows &&
        plans_[0].origins[1].is_from_copy)
      plans_[0].matmul.instruction = instruction_for(kernel_.target, function_, *plans_[0].op, true);
    choose_sides();
    int threads = kernel_.target.warp_size * warps_for_instructions();
    if (largest([](const Op&, const ir::Type& type) { return least_bytes_of(type); }) >
        max_bytes_per_thread * threads) {
      for (Plan& plan : plans_) plan.matmul = {};
      threads = count_threads(kernel_);
    }
    kernel_.main().threads = threads;
    for (Plan& plan : plans_) {
      Note note(Note::Kind::matmul);
      note.matmul = plan.matmul;
      note.matmul.accumulator =
          plan.matmul.instruction != nullptr ? tile_by_warps(plan, threads) : tile_by_threads(plan, threads);
      annotate(*plan.op, note);
      explain(plan, note.matmul);
    }
  }

 private:
  /// Where an operand comes from.
  struct Origin {
    std::optional<View> view;  // if it is a copy
    int matmul = -1;           // from whose result it is computed
    int matmul_axis = 0;       // of that result, 0 or 1, which becomes its own outer one
    bool is_from_copy = false;
    bool is_invariant = false;  // it is made outside the matmul's loop
  };
  struct Plan {
    Op* op;
    Matmul matmul;
    std::array<Origin, 2> origins{};
    std::array<bool, 2> is_reduced_along{};  // its result's rows and columns, in the matmul's own loop
  };
  struct Extents {
    i64 batch, rows, columns, depth;
  };

  const Shape& shape_of(Value value) const { return function_.type(value).shape; }

  Extents extents_of(const Plan& plan) const {
    const Shape& result = shape_of(plan.op->result());
    const int swap = plan.matmul.is_swapped ? 1 : 0;
    return {result.rank() == 3 ? result[0] : 1, result[-2 + swap], result[-1 - swap],
            shape_of(plan.op->operands[0])[-1]};
  }

  /// Follows an operand back through what keeps its elements in their threads.
  void trace(Plan& plan, int operand) {
    Origin& origin = plan.origins[operand];
    const Value start = plan.op->operands[operand];
    origin.view = copies_.view_of(start);
    origin.is_invariant = uses_.owner(start) != uses_.owner(plan.op->result());
    std::vector<std::pair<Value, int>> pending{{start, operand}};
    for (std::size_t next = 0; next < pending.size() && next < 256 && !origin.view; ++next) {
      const auto [value, axis] = pending[next];
      const Op* op = uses_.definition(value);
      if (op == nullptr) continue;
      const auto reach = [&, own = axis](Value source, bool is_flipped = false) {
        const std::pair step(source, is_flipped ? 1 - own : own);
        if (!contains(pending, step)) pending.push_back(step);
      };
      if (is_mma(*op)) {
        origin.matmul = static_cast<int>(std::ranges::find(plans_, op, &Plan::op) - plans_.begin());
        origin.matmul_axis = axis;
        plan.matmul.keeps_rows_together = plans_[origin.matmul].matmul.keeps_rows_together = true;
        return;
      }
      if (op->code == OpCode::load || op->code == OpCode::gather) {
        origin.is_from_copy = origin.is_from_copy || copies_.of(*op).buffer;
      } else if (op->code == OpCode::branch) {
        const auto position = std::ranges::find(op->results, value) - op->results.begin();
        for (const ir::Region& arm : op->regions) reach(arm.yields[position]);
      } else if (op->code == OpCode::permute) {
        reach(op->operands[0], op->order.rank() > 1 && op->order[-1] < op->order[-2]);
      } else if (op->code != OpCode::broadcast && op->code != OpCode::reduce) {
        for (const Value source : op->operands) reach(source);
      }
    }
  }

  void find_reductions(Plan& plan) const {
    const int rank = shape_of(plan.op->result()).rank();
    std::vector<Value> pending{plan.op->result()};
    for (std::size_t next = 0; next < pending.size() && next < 64; ++next) {
      for (const Op* user : uses_.users(pending[next])) {
        if (user->code == OpCode::reduce && user->axis >= rank - 2)
          plan.is_reduced_along.at(user->axis - rank + 2) = true;
        if (ir::is_elementwise(user->code) && !contains(pending, user->result())) pending.push_back(user->result());
        for (std::size_t index = 0; user->code == OpCode::branch && index < user->results.size(); ++index) {
          if (user->regions[0].yields[index] == pending[next]) pending.push_back(user->results[index]);
        }
      }
    }
  }

  /// In cycles of a multiprocessor.
  double cost_of(const Plan& plan) const {
    const MatrixInstruction* instruction = plan.matmul.instruction;
    if (instruction == nullptr) return 0;
    const auto [batch, rows, columns, depth] = extents_of(plan);
    const DType dtype = function_.type(plan.op->operands[0]).dtype;
    const i64 height = i64{instruction->rows} * instruction->warps, padded = round_up(rows, height);
    const i64 bytes = batch * depth * size_of(dtype);
    double cycles =
        static_cast<double>(batch * padded * round_up(columns, instruction->columns) * depth) / instruction->rate;
    const i64 bytes_read = bytes * (padded + padded / height * columns);
    if (instruction->is_asynchronous())
      cycles = std::max(cycles, static_cast<double>(bytes_read) / shared_bytes_per_cycle);
    // A transposed result takes longer to store, which a loop that only multiplies copies does just once.
    const bool is_lone =
        plans_.size() == 1 && plan.origins[0].view && plan.origins[1].view && uses_.owner(plan.op->result()) != nullptr;
    if (plan.matmul.is_swapped) cycles *= is_lone ? 1.08 : 1.4;
    // A reduction down the instruction's rows crosses warps.
    if (plan.is_reduced_along[plan.matmul.is_swapped ? 1 : 0])
      cycles += 600 + static_cast<double>(batch * rows * columns) / 8;
    for (const int side : {0, 1}) {
      const int operand = plan.matmul.operand_on(side);
      const Origin& origin = plan.origins[operand];
      if (origin.is_invariant || (origin.view && (!instruction->is_asynchronous() ||
                                                  is_transposed_for(*instruction, *origin.view, operand, dtype)))) {
        continue;
      }
      const bool is_in_place =
          origin.matmul >= 0 ? side == 0 && (origin.matmul_axis == 1) == plans_[origin.matmul].matmul.is_swapped
                             : (origin.view || origin.is_from_copy) && (side == 0 || !instruction->is_asynchronous());
      // Otherwise it is written to shared memory between two barriers, while the tensor cores wait.
      const double transfer = static_cast<double>(bytes * (side == 0 ? rows : columns)) / shared_bytes_per_cycle;
      if (!is_in_place) cycles += 6 * transfer + 150;
    }
    return cycles;
  }

  void choose_sides() {
    const auto total = [&] {
      double sum = 0;
      for (const Plan& plan : plans_) sum += cost_of(plan);
      return sum;
    };
    constexpr int max_searched = 8;
    if (count_of(plans_) > max_searched) return;
    const auto apply = [&](unsigned swaps) {
      for (Plan& plan : plans_)
        plan.matmul.is_swapped = (swaps & 1) != 0 && plan.matmul.instruction != nullptr, swaps >>= 1;
    };
    unsigned best = 0;
    double least = total();
    for (unsigned swaps = 1; swaps < 1U << plans_.size(); ++swaps) {
      apply(swaps);
      if (const double cost = total(); cost < least) least = cost, best = swaps;
    }
    apply(best);
  }

  i64 words_of(const Plan& plan) const {
    const ir::Type& type = function_.type(plan.op->result());
    return element_count(type.shape) * size_of(type.dtype) / 4;
  }

  /// 0 if no matmul has an instruction.
  int warps_for_instructions() const {
    std::unordered_map<const Op*, i64> carried;
    i64 passing = 0, words = 0;
    const Target& target = kernel_.target;
    // Narrow warps come in greater numbers, so that a thread's share of a tile is no larger.
    const int few = std::max(4, 128 / target.warp_size);
    int warps = 0;
    for (const Plan& plan : plans_) {
      const MatrixInstruction* instruction = plan.matmul.instruction;
      if (instruction == nullptr) continue;
      const Extents extents = extents_of(plan);
      const i64 blocks = extents.batch * divide_up(extents.rows, i64{instruction->rows} * instruction->warps);
      warps = std::max(
          warps,
          few * (instruction->is_asynchronous() ? static_cast<int>(blocks == 3 ? 3 : std::min<i64>(blocks, 2)) : 1));
      const Op* loop = uses_.owner(plan.op->result());
      const bool is_carried = loop != nullptr && contains(uses_.users(plan.op->result()), loop);
      passing = is_carried ? passing : std::max(passing, words_of(plan));
      words = std::max(words, carried[loop] += is_carried ? words_of(plan) : 0);
    }
    // Without asynchronous copies, the next iteration's operands wait in registers too.
    const i64 most = max_accumulator_registers - (target.has_async_copies ? 0 : 64);
    const int threads = few * target.warp_size;
    return warps == few && words + passing > most * threads && 2 * threads <= target.max_threads ? 2 * few : warps;
  }

  template <class Measure>
  i64 largest(Measure measure) const {
    i64 most = 1;
    ir::walk(function_.body, [&](const Op& op) {
      for (const Value value : op.results) most = std::max<i64>(most, measure(op, function_.type(value)));
    });
    return most;
  }

  Layout tile_by_warps(const Plan& plan, int threads) const {
    const MatrixInstruction& instruction = *plan.matmul.instruction;
    const Extents extents = extents_of(plan);
    const i64 batch = extents.batch, rows = extents.rows, columns = extents.columns;
    const int height = instruction.rows * instruction.warps;
    // A warpgroup's share of B starts on a slab, and its tile can be the A of another matmul.
    const int least_share = instruction.is_asynchronous() ? 64 : instruction.columns;
    const int padding = instruction.is_asynchronous() && columns > instruction.columns ? 16 : instruction.columns;
    int units = threads / kernel_.target.warp_size / instruction.warps, across = 1;
    const int batches = power_of_two_factor(units, next_power_of_two(static_cast<int>(batch)));
    units /= batches;
    const auto splits_columns = [&] {
      if (units % 2 != 0 || columns % (2 * across * least_share) != 0) return false;
      if (rows <= i64{height} * units / 2) return true;
      // Each warp reads its operands itself, so square shares read the least.
      return !instruction.is_asynchronous() && !plan.matmul.keeps_rows_together && columns / across > 2 * rows / units;
    };
    while (splits_columns()) units /= 2, across *= 2;
    const int share = round_up(static_cast<int>(columns) / across, padding);

    const int rank = shape_of(plan.op->result()).rank();
    const int row = Matmul::outer_axis(plan.matmul.operand_on(0), rank),
              column = Matmul::outer_axis(plan.matmul.operand_on(1), rank);
    const Layout own = instruction.accumulator.renamed({row, column});
    Digits thread_digits = own.threads(), registers = own.registers();
    thread_digits.insert(
        thread_digits.end(),
        {{row, instruction.warps, instruction.rows}, {0, batches, 1}, {column, across, share}, {row, units, height}});
    registers.insert(registers.end(), {{column, share / instruction.columns, instruction.columns},
                                       {row, divide_up(static_cast<int>(rows), height * units), height * units},
                                       {0, divide_up(static_cast<int>(batch), batches), batches}});
    return {thread_digits, registers};
  }

  /// Each thread takes a block that is nearly square, and reads its operands in the widest vectors.
  Layout tile_by_threads(const Plan& plan, int threads) const {
    const ir::Type& result = function_.type(plan.op->result());
    const Shape& shape = result.shape;
    const Shape axes = long_axes(shape);
    const int lanes_across = 8, lanes_down = kernel_.target.warp_size / lanes_across;
    if (shape.rank() == 3 || shape[0] < lanes_down || shape[1] < lanes_across ||
        element_count(shape) < 2 * i64{threads})
      return Layout::blocked(shape, axes.rank() > 0 ? static_cast<int>(axes[-1]) : -1, 1, threads);
    std::array counts{lanes_down, lanes_across};
    int warps = threads / kernel_.target.warp_size;
    for (; warps % 2 == 0; warps /= 2) counts[shape[0] / counts[0] >= shape[1] / counts[1] ? 0 : 1] *= 2;
    counts[0] *= warps;
    std::array<int, 2> vectors{};
    for (const int axis : {0, 1}) {
      const std::optional<View>& view = plan.origins[axis].view;
      const int widest = widest_access_bytes / size_of(result.dtype);
      const bool lies_along = view ? view->runs_along(axis, View::columns) : axis == 1;
      vectors[axis] = lies_along ? power_of_two_factor(divide_up(shape[axis], counts[axis]), widest) : 1;
    }
    const auto rest = [&](int axis) {
      return Digit{axis, divide_up(static_cast<int>(shape[axis]), counts[axis] * vectors[axis]),
                   counts[axis] * vectors[axis]};
    };
    return {{{1, lanes_across, vectors[1]},
             {0, lanes_down, vectors[0]},
             {1, counts[1] / lanes_across, lanes_across * vectors[1]},
             {0, counts[0] / lanes_down, lanes_down * vectors[0]}},
            {{1, vectors[1], 1}, {0, vectors[0], 1}, rest(1), rest(0)}};
  }

  void explain(const Plan& plan, const Matmul& matmul) {
    const DType dtype = function_.type(plan.op->operands[0]).dtype;
    const int words = matmul.accumulator.register_count() * size_of(function_.type(plan.op->result()).dtype) / 4;
    std::string reason, remedy;
    if (matmul.instruction == nullptr && dtype == DType::f32) {
      reason = "tensor cores do not multiply f32",
      remedy = "cast the operands to tg::tf32, if 10 bits of fraction are enough";
    } else if (matmul.instruction == nullptr && instruction_for(kernel_.target, function_, *plan.op) != nullptr) {
      reason = "another tile needs more threads than tensor cores would leave it",
      remedy = "make the largest tiles smaller";
    } else if (matmul.instruction == nullptr) {
      reason = text("the tensor cores of {} do not take these types, or an extent of 1", kernel_.target.name);
      remedy = "use f16, bf16 or an 8-bit type, and extents from 2 up";
    } else if (words > max_accumulator_registers) {
      reason = "the accumulator does not fit in registers", remedy = "use a smaller tile";
    }
    kernel_.remark(function_, *plan.op,
                   text("{}{}, with {} registers of accumulator in each thread",
                        matmul.instruction == nullptr ? "ordinary multiply-adds"
                        : matmul.is_asynchronous()    ? "tensor cores, by warpgroups"
                                                      : "tensor cores, by warps",
                        matmul.is_swapped ? ", with the operands swapped" : "", words),
                   reason, remedy);
  }

  Kernel& kernel_;
  ir::Function& function_;
  ir::Uses uses_;
  CopyAnalysis copies_;
  std::vector<Plan> plans_;
};

}  // namespace

void plan_matmuls(Kernel& kernel) {
  pad_depths(kernel.target, kernel.main().function);
  MatmulPlanner(kernel).plan();
}

}  // namespace tegula::detail::gpu
