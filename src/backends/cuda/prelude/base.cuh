// ---- Types, arguments and synchronisation. No header is needed. ----
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
// Narrow floats are only moved and converted, so their bits are all that is needed.
enum class e4m3 : u8 {};
enum class e5m2 : u8 {};
enum class e2m1 : u8 {};
enum class e8m0 : u8 {};
enum class f16 : u16 {};
enum class bf16 : u16 {};
enum class tf32 : u32 {};

#define DEVICE __device__ __forceinline__

template <class To, class From>
DEVICE To bitcast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// An unsigned register that can hold a T.
template <bool Wide>
struct WordOf {
  using type = u32;
};
template <>
struct WordOf<true> {
  using type = u64;
};
template <class T>
using Word = typename WordOf<sizeof(T) == 8>::type;

template <class T>
DEVICE Word<T> to_word(T value) {
  Word<T> word = 0;
  memcpy(&word, &value, sizeof value);
  return word;
}
template <class T>
DEVICE T from_word(Word<T> word) {
  return bitcast<T>(word);
}

// The host fills these. Strides are unsigned because the address of a masked lane may wrap.
template <class T, int Rank>
struct Tensor {
  T* data;
  i64 extent[Rank > 0 ? Rank : 1];
  u64 stride[Rank > 0 ? Rank : 1];
};
struct Grid {
  i64 extent[6];
  i64 first;  // the program that block 0 runs: a huge grid takes several launches
  i64 programs;
  struct {
    u32 multiplier, shift;
  } reciprocal[6];  // of each extent
};
struct Failure {
  u64 check;  // counted from 1
  i64 index;
  i64 count;
  u64 node;
};
// The first thread to put `tag` in `claim` fills the record, which may be in the host's memory.
struct FailureSlot {
  u64* claim;
  Failure* record;
  u64 tag;
  u64 node;  // which of a graph's launches this is

  DEVICE void report(int check, i64 index, i64 count) const {
    if (atomicExch(claim, tag) != tag) *record = {u64(check + 1), index, count, node};
  }
};
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Programmatic dependent launch. The first publishes no data: it lets the next kernel's blocks take SM slots as these
// come free, so any number of earlier kernels may still be running. Every program calls the second, so that when one
// kernel has ended, all before it have. In a kernel that was launched in the ordinary way, it does nothing.
DEVICE void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

extern __shared__ __align__(1024) char shared[];
DEVICE u32 shared_address(int offset) { return u32(__cvta_generic_to_shared(shared)) + offset; }

// The shuffle tells ptxas that all lanes hold one value, which can then stay in a uniform register.
DEVICE u32 warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
// TMA takes uniform registers. This tells ptxas what it cannot prove: that one lane runs, always the same one.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}
DEVICE u32 multiprocessors() {
  u32 count;
  asm("mov.u32 %0, %%nsmid;" : "=r"(count));
  return count;
}

template <class T>
DEVICE T shuffle(T value, u32 lane) {
  return from_word<T>(__shfl_sync(~0u, to_word(value), lane));
}
template <class T>
DEVICE T shuffle_xor(T value, int lanes) {
  return from_word<T>(__shfl_xor_sync(~0u, to_word(value), lanes));
}

template <int Barrier, int Threads>
DEVICE bool in_any_thread(bool holds) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, %2, %3, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(u32(holds)), "n"(Barrier), "n"(Threads)
               : "memory");
  return any;
}
DEVICE void meet_in_cluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
// Freeing a stage publishes no data. With .release.cluster, each would cost a barrier across the whole GPU.
DEVICE void arrive_in_block(u32 barrier, u32 block) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               :
               : "r"(barrier), "r"(block)
               : "memory");
}
#define ENDLESS_WAIT(test, tries, barrier, phase)                                 \
  asm volatile("{ .reg .pred p; AGAIN: mbarrier." test                            \
               ".parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(barrier), \
               "r"(phase)                                                         \
               : "memory")
// The loop and the trap are in one asm block because a C++ loop around __trap() makes ptxas ignore setmaxnreg.
#define BOUNDED_WAIT(test, tries, barrier, phase)                    \
  asm volatile(                                                      \
      "{ .reg .pred p; .reg .u32 n;\n"                               \
      "  mbarrier." test                                             \
      ".parity.shared.b64 p, [%0], %1; @p bra DONE; mov.u32 n, 0;\n" \
      "AGAIN: mbarrier." test                                        \
      ".parity.shared.b64 p, [%0], %1; @p bra DONE;\n"               \
      "  add.u32 n, n, 1; setp.lt.u32 p, n, " tries                  \
      "; @p bra AGAIN; trap;\n"                                      \
      "DONE: }" ::"r"(barrier),                                      \
      "r"(phase)                                                     \
      : "memory")

DEVICE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
// Holds later loads back until this one has arrived, by a branch on its value that is rare, and harmless if taken.
DEVICE void await_load(u32 word) {
  if (word == 0x7fc17fc1) asm volatile("fence.acq_rel.cta;" ::: "memory");
}

// A wgmma operand that starts `offset` past `address`. Groups of 8 rows lie 8 * Bytes apart. `SlabStride` is the
// distance to the next `Bytes` of a row, which only an operand that is contiguous along M or N needs. In a cluster, the
// top byte of an address is the block's rank.
template <int Bytes, int SlabStride>
DEVICE u64 descriptor(u32 address, u32 offset) {
  constexpr u32 mode = Bytes == 128 ? 1 : Bytes == 64 ? 2 : 3;
  return u64(mode << 30 | 8 * Bytes >> 4) << 32 |
         (((address & 0x3ffff) >> 4) + (SlabStride >> 4 << 16) + (offset >> 4));
}
// A wgmma owns its registers from the fence to the wait, but neither names them. This keeps other uses out.
DEVICE void pin(f32& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(i32& value) { asm volatile("" : "+r"(value)::"memory"); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }
// ptxas would fold a move away.
DEVICE void pin_a_copy(u32& value) { asm volatile("prmt.b32 %0, %0, %0, 0x3210;" : "+r"(value)::"memory"); }
template <class T>
DEVICE T undefined() {
  T value;
  if constexpr (T(0.5f) != 0) {
    asm volatile("" : "=f"(value));
  } else {
    asm volatile("" : "=r"(value));
  }
  return value;
}
