// The block IR: the tile IR, with layouts, shared memory, pipelines and roles. It says what a block of threads does.
#pragma once

#include "gpu/block/shared_memory.hpp"
#include "gpu/remark.hpp"
#include "gpu/target.hpp"
#include "ir/specialization.hpp"

namespace tegula::detail::gpu {

/// How one `mma` is computed.
struct Matmul {
  const MatrixInstruction* instruction = nullptr;  // null for ordinary multiply-adds
  /// The instruction computes the transpose, so the operands change sides.
  bool is_swapped = false;
  /// Its result is another's operand, or is reduced, so a warp should hold whole rows.
  bool keeps_rows_together = false;
  Layout accumulator{};

  bool is_asynchronous() const { return instruction != nullptr && instruction->is_asynchronous(); }
  /// The operand that is the instruction's A, for side 0, or its B.
  int operand_on(int side) const { return is_swapped ? 1 - side : side; }
  /// The axis that an operand shares with the result, and the one that is summed.
  static int outer_axis(int operand, int rank) { return rank - 2 + operand; }
  static int inner_axis(int operand, int rank) { return rank - 1 - operand; }
};

/// A circular buffer of stages. A producer fills each with copies, and then all the warps of the main role read it.
struct Pipeline {
  std::vector<int> buffers;
  int depth = 0;  // how many loops are around it
  int stages = 1;
  int stage_bytes = 0;
  bool feeds_warpgroups = false;  // whose matmuls may still read one stage while they wait for the next
};

/// What the GPU compiler adds to an operation.
struct Note final : ir::Extension {
  enum class Kind : std::uint8_t {
    // On operations of the tile IR.
    copy,        // a load or gather into the current stage of `buffer`; its result is not used
    prefetch,    // a load that only brings its tile nearer
    streaming,   // a load of what nobody will want again
    bulk_store,  // a store through shared memory
    box,  // an atomic addition to a box, masked only outside its tensor; `order` has the axis of each of the tile's
    matmul,
    shortcut,  // a branch; see passes/skip_choices.hpp
    // A branch that runs as the program that will take this one's place, if any. Each holds `count` elements.
    later_program,
    unrolled,  // a loop whose body is written twice, so that alternate iterations use other registers
    // Operations of their own.
    convert,  // the same tile in another layout
    write,    // puts a tile in `buffer`, and gives it as a shared tile
    read,     // a shared tile, in registers
    // Reduces its first operand within each thread only, into the partial results that are its second.
    accumulate,
    // A producer waits for an empty stage of `pipeline`, copies, and commits.
    acquire,
    commit,
    // The main role waits for a full stage, which gives a shared tile for each buffer, and then releases it; or moves
    // on
    // but holds it, to release it later.
    wait,
    release,
    hold,
    release_held,
    // Waits until only `count` asynchronous matmuls are in flight. It gives its first operands back, complete. The
    // others
    // are the shared tiles that those read.
    await,
    // Ping-pong scheduling: warpgroups issue their matmuls in turn.
    take_turn,
    pass_turn,
    // The second of two warpgroups pauses `count` iterations before a loop's end, until the first has ended it. The
    // operands are the loop's bounds, and for the pause its index.
    pause,
    resume,
    wait_for_earlier_kernels,
  };
  Kind kind = Kind::convert;
  int pipeline = -1;
  int buffer = -1;
  int count = 0;
  /// How the blocks of the first wave hold back their streaming loads.
  struct Pace {
    int first = 0, vectors = 0;  // of one thread: in earlier loads, and in all
    int at_once = 0;             // 0 if they need not
    int resident_blocks = 0;     // on one multiprocessor, roughly
  } pace{};
  Matmul matmul{};
  Shape order{};

  explicit Note(Kind note_kind) : kind(note_kind) {}
  std::string describe() const override;
  bool has_effect() const override;
};

inline const Note* note_of(const ir::Op& op) { return static_cast<const Note*>(op.extension.get()); }
inline bool is(const ir::Op& op, Note::Kind kind) { return op.extension && note_of(op)->kind == kind; }
inline void annotate(ir::Op& op, const Note& note) { op.extension = std::make_shared<Note>(note); }
inline Note note_on_pipeline(Note::Kind kind, int pipeline) {
  Note note(kind);
  note.pipeline = pipeline;
  return note;
}
/// One of the block IR's own operations, as yet with no result.
ir::Op block_op(const Note& note, std::vector<ir::Value> operands, SourceLocation where);

/// Some of a block's threads, and what they run for each program.
struct Role {
  ir::Function function;
  int threads = 0;
  std::vector<Layout> layouts{};  // by value, once they are assigned
  /// It waits for earlier kernels before its first program, and not at an operation or never.
  bool waits_first = false;
};

/// How much shared memory to spend on speed. The compiler takes the first that fits.
enum class Ambition : std::uint8_t {
  overlapped,  // pipelines of several stages, matmuls in flight across iterations, and bulk stores
  staged,      // pipelines of one stage or more
  plain,       // threads load the operands themselves
};

struct Kernel {
  const Specialization& specialization;
  const Target& target;
  Ambition ambition = Ambition::overlapped;
  /// That the pipelines must leave free.
  int reserved_shared_bytes = 0;

  /// The first holds the tiles and writes the results. Any others are producers.
  std::vector<Role> roles{};
  std::vector<Buffer> buffers{};
  std::vector<Pipeline> pipelines{};
  /// What a block may take, so that as many as were meant to fit on a multiprocessor.
  int shared_budget = 0;
  bool is_persistent = false;
  Schedule schedule = Schedule::row_major;  // never automatic
  int folded_axis = -1;                     // or the last that has several programs
  int cluster_blocks = 1;                   // that run a program each, and share copies
  int program_blocks = 1;                   // that run one program together, as a cluster
  std::vector<Remark> remarks{};

  Role& main() { return roles.front(); }
  const Role& main() const { return roles.front(); }
  bool has_producers() const { return roles.size() > 1; }
  /// A later remark on the same operation replaces an earlier one's `how`, and keeps its reason if it has none.
  void remark(const ir::Function& function, const ir::Op& op, std::string how, std::string reason = "",
              std::string remedy = "");
};

std::string print(const Kernel& kernel);
/// Throws an InternalError, which names the pass, if scopes, types or layouts do not agree.
void verify(const Kernel& kernel, std::string_view pass);

/// Whether `op`, or anything inside it, passes the test.
template <class Test>
bool holds_within(const ir::Op& op, const Test& test) {
  return test(op) || std::ranges::any_of(op.regions, [&](const ir::Region& region) {
           return std::ranges::any_of(region.ops, [&](const ir::Op& inner) { return holds_within(inner, test); });
         });
}
template <class Test>
bool holds_within(const ir::Region& region, const Test& test) {
  return std::ranges::any_of(region.ops, [&](const ir::Op& op) { return holds_within(op, test); });
}
inline bool is_mma(const ir::Op& op) { return op.code == OpCode::mma; }
inline bool is_scalar_check(const ir::Op& op) { return op.check >= 0 && op.code != OpCode::check_elements; }
/// Whether `op`, or anything inside it, takes or yields one of the values.
bool uses_any(const ir::Op& op, std::span<const ir::Value> values);

/// That a tile takes in registers. An index mostly takes one word, or none.
i64 least_bytes_of(const ir::Type& tile);

/// Whether the matmul's instruction can take that side from registers.
inline bool takes_registers(const Matmul& matmul, int side) {
  return matmul.instruction != nullptr && (side == 0 || !matmul.is_asynchronous());
}
/// If each warp holds blocks of 16 rows of the tile, as an accumulator has them, the axis of those rows. Otherwise -1.
int bulk_store_row_axis(const Layout& layout, const ir::Type& tile, int contiguous_axis);
/// The layout in which an operand lies in registers, for the instruction of its matmul. It covers `depth` along K.
Layout fragment_layout(const Matmul& matmul, int side, int rank, int depth);

}  // namespace tegula::detail::gpu
