// Turns the block IR into the thread IR. A tile becomes one value for each of a thread's registers.
#pragma once

#include <map>

#include "gpu/block/axis_info.hpp"
#include "gpu/block/kernel.hpp"
#include "gpu/thread/builder.hpp"

namespace tegula::detail::gpu {

using thread::Code;
using thread::Expr;
using thread::Exprs;

/// The whole kernel: its roles, each one's loop over programs, and their start. Shared memory is not yet allocated.
thread::Program lower_to_threads(Kernel& kernel);

/// Where a pipeline's stages and barriers lie. Each stage has a barrier for `full` and then one for `empty`.
struct PipelineSpace {
  int stages = -1;
  int barriers = -1;
};

/// How many lanes of each warp arrive to release a stage.
int releasing_lanes(const Kernel& kernel, int pipeline);

/// A tile in shared memory, as one thread sees it.
struct SharedTile {
  Buffer buffer;
  View view;
  Expr address;  // of the buffer
  thread::Access access{};
  /// Added to every position, along each axis that has one. Each is a multiple of `shift_alignment`.
  Exprs shift{};
  int shift_alignment = 1;
};

/// Lowers one role.
class Lowering {
 public:
  Lowering(Kernel& whole_kernel, const Role& own_role, thread::Builder& builder,
           std::span<const PipelineSpace> pipeline_spaces, int first_thread, int barrier);

  Kernel& kernel;
  const Role& role;
  const ir::Function& function;
  const Target& target;
  thread::Builder& build;
  const ir::Uses uses;
  const SharedTiles shared;
  const AxisAnalysis axes;
  /// Within the role. Its warps' first lanes are known to be alike.
  Expr thread, lane, warp;
  Exprs position;  // of the program in the grid
  /// For a branch of that kind. Only the code around the role knows the order of the programs.
  std::function<void(const ir::Op&)> lower_as_later_program;

  // lowering.cpp
  /// What lasts from one program to the next.
  void start();
  void lower_program();
  void finish();
  void lower(const ir::Region& region);

  const ir::Type& type(ir::Value value) const { return function.type(value); }
  const Layout& layout(ir::Value value) const { return role.layouts[value]; }
  const Exprs& get(ir::Value value) const { return tiles_[value]; }
  Expr scalar(ir::Value value) const { return tiles_[value].at(0); }
  void bind(ir::Value value, Exprs elements) { tiles_[value] = std::move(elements); }

  /// `number`, read as these digits: its move along `axis`, as an i32.
  Expr along(const Digits& digits, int axis, Expr number) const;
  Expr thread_position(const Layout& layout, int axis) const { return along(layout.threads(), axis, thread); }
  /// Whether a register does not overhang the tile.
  Expr is_within(const Layout& layout, const Shape& shape, int index) const;
  /// True in one of the threads that hold each element.
  Expr is_owner(const Layout& layout) const;
  Expr extent(int parameter, int axis) const;
  /// The first of a value's registers that is known to hold the same number as that one.
  int first_equal(ir::Value value, int index) const;
  /// The registers in runs of `vector` neighbours along `axis`.
  static std::vector<std::vector<int>> vectors_of(const Layout& layout, int rank, int axis, int vector);

  // shared_memory.cpp
  /// The cycles that a warp takes to move its part of a tile, roughly.
  int bank_conflicts(const Buffer& buffer, const Layout& layout) const;
  SharedTile shared_tile(ir::Value value) const;
  SharedTile new_scratch(const Buffer& buffer);
  /// `origin` is where the layout starts in the view.
  Exprs read(const SharedTile& tile, const ir::Type& type, const Layout& layout, const Shape& origin,
             bool is_padded = false);
  void write(const SharedTile& tile, const ir::Type& type, const Layout& layout, const Shape& origin,
             const Exprs& elements);
  /// Of each of the layout's registers, which must not overhang the buffer.
  Exprs addresses(const SharedTile& tile, const Layout& layout, int rank, const std::vector<int>& registers);
  int next_group() { return ++groups_; }

  // moves.cpp
  /// Through shared memory, in a buffer that suits both layouts.
  Exprs exchange(const ir::Type& type, const Layout& from, const Layout& to, const Exprs& elements);

  // pipelines.cpp
  Expr stage_address(int pipeline) const;
  Expr full_barrier(int pipeline) const;
  /// Runs `body` in one thread of the role.
  void in_one_thread(const std::function<void()>& body);
  int tensor_map(const thread::TensorMap& map);

 private:
  /// A role's place in a pipeline's circular buffer. They are variables.
  struct Cursor {
    Expr stage, parity, holds;
  };

  void lower(const ir::Op& op);
  Expr lower_source(const ir::Op& op);
  void lower_loop(const ir::Op& op);
  void lower_branch(const ir::Op& op);
  Exprs declare(ir::Value value, const Exprs& first);
  Exprs packed(ir::Value value, const Exprs& elements) const;
  void assign(const std::vector<Exprs>& variables, std::span<const ir::Value> values);
  void read_back(const std::vector<Exprs>& variables, std::span<const ir::Value> values);

  void lower_elementwise(const ir::Op& op);

  // checks.cpp
  void lower_check(const ir::Op& op);
  void report(int check, Expr fails, Expr index, Expr count, bool is_known_to_all);
  Expr has_failed();
  void lower_print(const ir::Op& op);

  // global_memory.cpp
  class Box;
  class Indexed;
  thread::Access access_of(const ir::Op& op);
  Exprs load(const ir::Op& op, const thread::Access& access, Expr address, Expr condition, const Exprs& otherwise);
  void store(const ir::Op& op, const thread::Access& access, Expr address, Expr condition, const Exprs& elements);
  Exprs update(const ir::Op& op, const thread::Access& access, Expr address, Expr condition, const Exprs& values,
               const Exprs& expected);
  void explain_access(const ir::Op& op, int bytes);
  void lower_load(const ir::Op& op);
  void lower_store(const ir::Op& op);
  void lower_indexed_access(const ir::Op& op);
  void lower_copy(const ir::Op& op);
  // bulk_copies.cpp
  void lower_bulk_load(const ir::Op& op);
  void lower_bulk_store(const ir::Op& op);
  bool try_bulk_addition(const ir::Op& op);
  /// Where the warp's part of a tile starts along `axis`, for the registers from `block` on.
  Expr start_in_warp(const Layout& layout, int rank, int block, int axis) const;
  /// `tensor_axes` has the tensor's axis for each of the tile's. `corner_of(block, axis)` is where a part goes.
  void send_blocks(const ir::Op& op, ir::Value value, const Shape& tensor_axes,
                   const std::function<Expr(int, int)>& corner_of);
  Expr origin_of(const ir::Op& access, int axis) const;
  Expr end_of(const ir::Op& access, int axis) const;
  Expr start_of_piece(const ir::Op& access, int axis) const;

  void lower_move(const ir::Op& op);
  void lower_packing(const ir::Op& op);
  void lower_reduce(const ir::Op& op);
  void lower_accumulate(const ir::Op& op);
  /// `totals` has a tuple for each register of the reduced layout, which is empty if it is to start from `identity`.
  void reduce_in_thread(const ir::Op& op, const std::vector<Exprs>& elements, const Exprs& identity,
                        std::vector<Exprs>& totals);
  void lower_scan(const ir::Op& op);
  /// `earlier` and `later` have an element of each tile that `op` combines.
  Exprs combine(const ir::Op& op, const Exprs& earlier, const Exprs& later);

  // indexing.cpp
  /// `source` is row-major, and not swizzled.
  void lower_take(const ir::Op& op, const SharedTile& source);
  void lower_bincount(const ir::Op& op);
  // sorts.cpp
  void lower_sort(const ir::Op& op);

  // matmuls.cpp
  void lower_matmul(const ir::Op& op);
  void lower_by_threads(const ir::Op& op, const Matmul& matmul);
  /// The words of one instruction's A or B, from shared memory. `start` is relative to the warp's own part.
  Exprs load_operand(const ir::Op& op, int side, const Shape& start);
  void lower_by_warps(const ir::Op& op, const Matmul& matmul);
  void lower_by_warpgroups(const ir::Op& op, const Matmul& matmul);
  void lower_await(const ir::Op& op);

  /// Whether this role's threads each make copies to that pipeline, or with -1 to any.
  bool copies_by_thread(int pipeline) const;
  void lower_pipeline_step(const ir::Op& op);
  void lower_stagger(const ir::Op& op);
  void take_turn(bool passes);
  void advance(const Cursor& cursor, int pipeline);
  void release_stage(int pipeline, Expr stage);

  std::span<const PipelineSpace> spaces_;
  int barrier_;
  std::vector<Exprs> tiles_;
  std::map<int, Expr> buffer_addresses_;  // of the stages that have been waited for
  std::map<int, int> scratch_of_;         // the thread IR's buffer for each that is written
  std::vector<Cursor> consumer_, producer_;
  std::map<int, bool> hazards_;
  i64 multiplications_by_threads_ = 0;  // of one thread, in all the matmuls that take no tensor cores
  int groups_ = 0;
  int exchanges_ = 0;  // that may need a barrier
  bool takes_turns_ = false;
  /// Variables: whether a check has failed in this thread, and one that every thread makes alike.
  Expr failed_, all_know_;
  /// The buffer of bulk stores, and a variable for which half of its share a warp used last.
  int store_buffer_ = -1;
  Expr store_half_;
};

}  // namespace tegula::detail::gpu
