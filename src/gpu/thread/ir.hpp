// The thread IR: what one thread does, in scalars and the target's instructions. A printer only spells it.
#pragma once

#include "gpu/target.hpp"
#include "ir/ir.hpp"

namespace tegula::detail::gpu::thread {

/// An index into Program::types. A value is defined once; only a variable is assigned.
using Value = int;

/// Shared addresses are u32, and global ones u64. Memory is moved as u32 words, or as one u8 or u16.
enum class Code : std::uint8_t {
  // With no effect, and equal if their operands are.
  constant,       // `bits`
  query,          // `query`, of `parameter` and axis or buffer `index`
  compute,        // `arithmetic`, as the tile IR defines it
  pack,           // the operands' low `count` bits each, side by side, the first lowest
  extract,        // the `index`-th field of `count` bits
  permute_bytes,  // each of the third operand's low nibbles picks a byte of the first two
  and_or,         // (a & b) | c
  narrow_pair,    // two f32 as `dtype`, side by side
  widen_pair,     // the two e4m3 of a u16, as f16 side by side
  compute_pair,   // `arithmetic` on both halves of words of `dtype`
  divide_group,   // a tile's `index`-th few f32 dividends, then their divisors; the quotients are exactly rounded
  inline_ptx,     // `text` on all operands but the last, which is its equivalent
  shuffle,        // the first operand of the lane that the second names
  shuffle_xor,    // or of the lane whose number differs in the bits `index`
  vote,           // whether the operand holds in any lane

  // With no effect.
  get,          // of the variable that is the operand
  undefined,    // any bits
  elect,        // true in one lane of the warp, always the same
  load,         // address, condition, then the words to give where that fails; with `memory_order`, it has an effect
  load_shared,  // address
  /// Each 8 lanes give the addresses of one 8 x 8 matrix's rows; `is_transposed`. With `matrix`, all give that of its
  /// A, or with `index` 1 its B, whose rows are `count` bytes apart and run along K unless `is_transposed`.
  load_matrices,
  mma,  // `matrix` on a warp's words of A and of B, `count` of the first, and then its accumulator

  // Variables and control.
  variable,  // declares its result
  set,       // variable, value
  branch,    // on the operand, with two blocks; unless `is_uniform`, the block's threads may go different ways
  loop,      // its result counts from the first operand up to the second; with neither, it runs until it is left
  leave_if,  // leaves the loop in whose body it stands
  role,      // its block is all that `count` threads run, who meet at barrier `index`
  assume,

  // Memory.
  store,           // address, condition, words
  atomic,          // of kind `atomic` on `dtype`: address, condition, and words of the operand, and of what is expected
  prefetch,        // address, condition
  await_load,      // holds later loads back until the operand has arrived
  store_shared,    // address, condition, words
  add_shared,      // likewise, of one word, which it adds atomically
  store_matrices,  // address, words
  use_shared,      // stands for a warpgroup's reads of a buffer: their start, or with `index` 1 their end
  report_failure,  // of check `index`, with an index and a count
  print,           // `text`, as printf's format

  // Synchronisation.
  barrier,      // number `index`, of `count` threads
  barrier_any,  // likewise, and gives whether the operand holds in any of them
  turn_wait,    // on the barrier that the operand numbers, of `count` threads
  turn_signal,  // arrives at it, and goes on
  warp_barrier,
  start_barrier,    // of all threads of the block, or its cluster, once the mbarriers are initialised
  mbarrier_init,    // address; `count` arrivals complete a phase
  mbarrier_arrive,  // address, and perhaps the block of the cluster; it also expects `count` bytes
  mbarrier_wait,    // address, parity; if `is_bounded`, it traps after a long time
  fence_for_async,  // copy engines and warpgroups will see this thread's writes to shared memory
  let_later_kernels_start,
  wait_for_earlier_kernels,
  set_registers,  // to `count`, which is fewer than before unless `index` is 1

  // Asynchronous copies.
  copy,             // to, from, how many of `count` bytes to read; the rest become zeros; and a condition
  copy_arrive,      // at an mbarrier, when this thread's copies have landed
  copy_wait,        // for all of this thread's
  bulk_load,        // to, mbarrier, coordinates in tensor map `index`; with `count` 2, to both blocks of a cluster
  bulk_store,       // from, coordinates; with `count` 1, it adds each f32 atomically
  bulk_store_wait,  // until only `count` still read shared memory
  prefetch_map,

  // A warpgroup's matmuls.
  group_fence,
  /// `matrix`, `count` columns wide: whether to add to the accumulator; A as words or an address; B's address; and the
  /// accumulator.
  group_mma,
  group_commit,
  group_wait,  // until only `count` commits are in flight
  pin,  // gives its operand, whose uses may not move across the fence or wait before it; with `count` 1, a real copy
};

enum class Query : std::uint8_t {
  thread,
  warp,
  block,
  blocks,
  multiprocessors,
  grid_extent,
  grid_multiplier,  // with the shift, that extent's Reciprocal, if the grid is small
  grid_shift,
  first_program,
  programs,
  data,
  extent,
  stride,
  scalar,
  buffer,
};

/// How a warpgroup finds an operand in shared memory, from its address.
struct Descriptor {
  int swizzle_bytes = 0;  // 0 if it is in registers
  int slab_stride = 0;
  bool is_transposed = false;
  int offset = 0;
};

/// As the tensor of an Access: any, for an access by address.
inline constexpr int any_tensor = ir::max_parameters;

/// What an access to memory can conflict with. Accesses of one group are to different places, or equal.
struct Access {
  int buffer = -1;  // of scratch space
  int tensor = -1;
  int group = 0;
};

struct Op;
using Block = std::vector<Op>;

struct Op {
  Code code = Code::constant;
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<Block> blocks;
  SourceLocation where;

  OpCode arithmetic = OpCode::add;
  Query query = Query::thread;
  AtomicKind atomic = AtomicKind::add;
  DType dtype = DType::u32, other_dtype = DType::u32;  // the second is B's
  unsafe::Order memory_order = unsafe::Order::weak;
  unsafe::Scope scope = unsafe::Scope::device;
  ir::Bits bits = 0;
  int parameter = -1;
  int index = 0;
  int count = 0;  // of a loop: how often to unroll it, or 0 to leave that open
  bool is_approximate = false;
  bool is_exact = false;  // integer arithmetic that cannot wrap, or divide by 0
  bool is_uniform = false;
  bool is_transposed = false;
  bool is_bounded = false;
  bool is_constant = false;   // a load of memory that nothing writes meanwhile
  bool is_streaming = false;  // a load of what nobody will want again
  bool may_read_garbage = false;
  Access access;
  const MatrixInstruction* matrix = nullptr;
  std::array<Descriptor, 2> descriptors{};
  std::string text;

  Value result() const { return results.front(); }
};

/// A descriptor for the copy engine, which the host must encode.
struct TensorMap {
  int parameter = 0;
  Shape axes;               // of the tensor, the contiguous one first
  Shape box;                // its extent along each of those
  bool is_swizzled = true;  // across the whole of each row
  bool rounds_to_tf32 = false;

  friend bool operator==(const TensorMap&, const TensorMap&) = default;
};

struct SharedBuffer {
  int bytes = 0;
  int alignment = 16;
  bool is_scratch = true;  // it holds nothing between its last read and its next write
  int offset = 0;          // once it has been allocated
};

struct Program {
  std::vector<DType> types;
  Block body;
  std::vector<SharedBuffer> buffers;
  std::vector<TensorMap> tensor_maps;
  int threads = 0;
  int shared_bytes = 0;
  /// A thread must start with so many, or handing them between warps would hang.
  int least_registers = 0;
  /// It needs registers more than it needs a second block on its multiprocessor.
  bool wants_registers = false;
  bool is_persistent = false;  // any number of blocks will do, since each loops over programs
  int cluster_blocks = 1;
  /// Above 1, `threads` are spread over a cluster of so many blocks. The operations still see one block: each store to
  /// shared memory goes to every block's copy, and each barrier is the cluster's.
  int program_blocks = 1;
};

constexpr DType unsigned_of(int bits) {
  return bits <= 8 ? DType::u8 : bits == 16 ? DType::u16 : bits == 32 ? DType::u32 : DType::u64;
}

/// In which so many bytes of memory are moved.
inline std::vector<DType> word_types(int bytes) {
  return bytes < 4 ? std::vector{bytes == 1 ? DType::u8 : DType::u16} : std::vector(bytes / 4, DType::u32);
}

constexpr bool is_pure(Code code) { return code <= Code::vote; }
inline bool has_effect(const Op& op) { return op.code > Code::mma || op.memory_order != unsafe::Order::weak; }
constexpr bool writes_memory(Code code) {
  return code == Code::store || code == Code::atomic || code == Code::store_shared || code == Code::add_shared ||
         code == Code::store_matrices;
}

/// Calls `visit` on each operation in program order, an operation before those inside it.
template <class AnyBlock, class Visit>
void walk(AnyBlock& block, Visit&& visit) {
  for (auto& op : block) {
    visit(op);
    for (auto& inner : op.blocks) walk(inner, visit);
  }
}

std::string_view name_of(Code code);
std::string print(const Program& program);
/// Throws an InternalError, which names the pass, if a value is used where it is not defined.
void verify(const Program& program, std::string_view pass);

// The passes.
void remove_dead_code(Program& program);
/// Computes a few elements to the end before the next few, where the assembler would not.
void order_computations(Program& program);
/// Has each iteration of a loop copy the words of a warpgroup's A that do not change in it.
void copy_invariant_operands(Program& program);
/// Copies an accumulator after its wait, if its elements are then narrowed one at a time.
void copy_narrowed_accumulators(Program& program);
/// Moves reads of scratch space down past later writes, so that they can share a barrier.
void batch_exchanges(Program& program);
/// Has a loop store the tile that it prefetched to shared memory as it ends, and not as its next iteration starts.
void rotate_stores(Program& program);
/// Gives each buffer its offset. Scratch buffers share space, if their lives allow and `limit` bytes would not do.
void allocate_shared_memory(Program& program, int limit);
/// Puts a barrier between any two accesses of different threads that could conflict. A role that needs one cannot also
/// take turns, so it drops those.
void insert_barriers(Program& program);

}  // namespace tegula::detail::gpu::thread
