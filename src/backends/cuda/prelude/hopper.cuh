// ---- sm_90: mbarriers, the tensor copy engine (TMA) and wgmma. Shared addresses are 32-bit offsets. ----
struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE u32 shared_address(int offset) { return u32(__cvta_generic_to_shared(shared)) + offset; }

// TMA and wgmma take uniform registers. These two tell ptxas what it cannot prove: that all lanes hold one value,
// and that one lane runs, always the same one.
DEVICE u32 warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Whole warpgroups must call these, in roles that never rejoin.
template <int Count>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Slots that one producer thread fills and all consumer warps read. Each side keeps its own position. A slot's `full`
// barrier completes on the producer's arrival and all its bytes, and its `empty` barrier on one arrival a warp.
template <int Stages, int SlotBytes, int DataAt, int BarriersAt>
struct Ring {
  u32 slot = 0, parity = 0;

  DEVICE u32 data() const { return shared_address(DataAt) + slot * SlotBytes; }
  DEVICE u32 full() const { return shared_address(BarriersAt) + 16 * slot; }
  DEVICE u32 empty() const { return full() + 8; }
  DEVICE void advance() {
    if (++slot == Stages) slot = 0, parity ^= 1;
  }

  static DEVICE void initialise(u32 consumer_warps) {
    for (Ring ring; ring.parity == 0; ring.advance()) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(ring.full()) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(ring.empty()), "r"(consumer_warps) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // The producer waits without limit, since a correct consumer may compute for any length of time. The inverted parity
  // lets its first lap through. Boxes count in full even where they lie outside the tensor.
  DEVICE void acquire(u32 bytes) const {
    asm volatile(
        "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(empty()),
        "r"(parity ^ 1)
        : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full()), "r"(bytes) : "memory");
  }

  // A consumer waits only for copies, so its spin is bounded and a protocol bug traps. The loop and the trap are in one
  // asm block because a C++ loop around __trap() makes ptxas ignore setmaxnreg.
  DEVICE void wait() const {
    asm volatile(
        "{ .reg .pred p; .reg .u32 n;\n"
        "  mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE; mov.u32 n, 0;\n"
        "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
        "  add.u32 n, n, 1; setp.lt.u32 p, n, 1 << 26; @p bra AGAIN; trap;\n"
        "DONE: }" ::"r"(full()),
        "r"(parity)
        : "memory");
  }
  // Frees the slot before the current one.
  DEVICE void release_previous() const {
    const Ring previous = {slot == 0 ? Stages - 1 : slot - 1};
    if (threadIdx.x % 32 == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(previous.empty()) : "memory");
  }
};

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Coordinates are in elements, the contiguous axis first. Outside the tensor a load gives zeros and a store is dropped.
#define TMA_LOAD(rank, coordinates, ...)                                           \
  asm volatile("cp.async.bulk.tensor." rank                                        \
               "d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " \
               "{%3, %4" coordinates "}], [%2];" ::"r"(to),                        \
               "l"(&map), "r"(full), "r"(at[0]), __VA_ARGS__                       \
               : "memory")
template <int Rank>
DEVICE void tma_load(u32 to, const TensorMap& map, u32 full, const int (&at)[Rank]) {
  if constexpr (Rank == 2) TMA_LOAD("2", "", "r"(at[1]));
  if constexpr (Rank == 3) TMA_LOAD("3", ", %5", "r"(at[1]), "r"(at[2]));
  if constexpr (Rank == 4) TMA_LOAD("4", ", %5, %6", "r"(at[1]), "r"(at[2]), "r"(at[3]));
  if constexpr (Rank == 5) TMA_LOAD("5", ", %5, %6, %7", "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
}
#define TMA_STORE(rank, coordinates, ...)                                                              \
  asm volatile("cp.async.bulk.tensor." rank "d.global.shared::cta.bulk_group [%1, {%2, %3" coordinates \
               "}], [%0];" ::"r"(from),                                                                \
               "l"(&map), "r"(at[0]), __VA_ARGS__                                                      \
               : "memory")
template <int Rank>
DEVICE void tma_store(u32 from, const TensorMap& map, const int (&at)[Rank]) {
  if constexpr (Rank == 2) TMA_STORE("2", "", "r"(at[1]));
  if constexpr (Rank == 3) TMA_STORE("3", ", %4", "r"(at[1]), "r"(at[2]));
  if constexpr (Rank == 4) TMA_STORE("4", ", %4, %5", "r"(at[1]), "r"(at[2]), "r"(at[3]));
  if constexpr (Rank == 5) TMA_STORE("5", ", %4, %5, %6", "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
}

// TMA and wgmma read shared memory through the async proxy: each thread that wrote it fences before they all meet.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// With rows of `Bytes` bytes, both units permute the 16-byte pieces of a row by bits 7 and up of the address.
template <int Bytes>
DEVICE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 7 & (Bytes / 16 - 1)) << 4;
}

DEVICE u32 pack(u16 low, u16 high) {
  u32 pair;
  asm("mov.b32 %0, {%1, %2};" : "=r"(pair) : "h"(low), "h"(high));
  return pair;
}

// Each warp sends its own 16 rows of an accumulator through two buffers of its own, so warps never wait for each other.
struct Epilogue {
  static constexpr u32 buffer_bytes = 16 * 128;
  u32 buffer;

  template <int Columns, int Rank, class T>
  DEVICE void store(const T* v, const TensorMap& map, const int (&at)[Rank]) {
    constexpr int row_bytes = Columns * sizeof(T);
    const u32 lane = threadIdx.x % 32;
    buffer ^= buffer_bytes;
    if (elect_one()) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    __syncwarp();
    if constexpr (sizeof(T) == 2) {
      // One stmatrix writes 16 x 16; a lane gives the address of row lane % 16, 16-byte piece lane / 16.
      UNROLL for (int j = 0; j < Columns / 16; ++j) {
        u32 pairs[4];
        UNROLL for (int k = 0; k < 4; ++k) pairs[k] = pack(u16(v[8 * j + 2 * k]), u16(v[8 * j + 2 * k + 1]));
        const u32 to = shared_address(buffer) + swizzle<row_bytes>(lane % 16 * row_bytes + lane / 16 * 16 + j * 32);
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(pairs[0]),
                     "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                     : "memory");
      }
    } else {
      UNROLL for (int j = 0; j < Columns / 2; j += 2) {
        const u32 offset = (lane / 4 + j / 2 % 2 * 8) * row_bytes + (lane % 4 * 2 + j / 4 * 8) * sizeof(T);
        *shared_at<Vector<T, 2>>(buffer + swizzle<row_bytes>(offset)) = {v[j], v[j + 1]};
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) {
      tma_store(shared_address(buffer), map, at);
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
  }

  // Shared memory must outlive the stores that read it.
  DEVICE void finish() const {
    if (elect_one()) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
};

// A wgmma operand in shared memory. Groups of 8 rows lie 8 * Bytes apart. `slab_bytes` is the distance to the next
// `Bytes` of a row, which only an operand that is contiguous along M or N needs.
template <int Bytes>
DEVICE u64 descriptor(u32 address, u32 slab_bytes) {
  constexpr u32 mode = Bytes == 128 ? 1 : Bytes == 64 ? 2 : 3;
  return u64(mode << 30 | 8 * Bytes >> 4) << 32 | ((address >> 4) + (slab_bytes >> 4 << 16));
}
// The same operand, `bytes` further on.
DEVICE u64 moved(u64 descriptor, u32 bytes) { return descriptor >> 32 << 32 | (u32(descriptor) + (bytes >> 4)); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// A wgmma owns its registers from the fence to the wait, but neither names them. This keeps other uses out.
template <int N>
DEVICE void pin(f32 (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <class Integer, int N>
DEVICE void pin(Integer (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(values[i])::"memory");
}
