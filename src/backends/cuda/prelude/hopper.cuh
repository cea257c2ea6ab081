// ---- sm_90: mbarriers, the tensor copy engine (TMA) and wgmma. ----
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// TMA takes uniform registers. This tells ptxas what it cannot prove: that one lane runs, always the same one.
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

// In a cluster, no block may signal a barrier before its owner has initialised it.
template <int Blocks>
DEVICE void meet_after_initialising() {
  if constexpr (Blocks == 1) return __syncthreads();
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// One producer thread fills the slots. A slot's `full` barrier completes on that thread's arrival and all its bytes,
// and its `empty` barrier on one arrival from each consumer warp of the cluster, since a refill may write to all of it.
template <int Stages, int SlotBytes, int DataAt, int BarriersAt, int Blocks>
struct Ring : Slots<Stages, SlotBytes, DataAt, BarriersAt> {
  DEVICE void initialise(u32 consumer_warps) const {
    this->initialise_barriers(1, consumer_warps * Blocks);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // The producer waits without limit, since a correct consumer may compute for any length of time. The inverted parity
  // lets its first lap through.
  DEVICE void wait_until_empty() const {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
                 :
                 : "r"(this->empty()), "r"(this->parity ^ 1)
                 : "memory");
  }
  // Boxes count in full even where they lie outside the tensor.
  DEVICE void acquire(u32 bytes) const {
    wait_until_empty();
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(this->full()), "r"(bytes) : "memory");
  }
  // A block must outlive its peer's arrivals on its barriers.
  DEVICE void finish() {
    for (int i = 0; Blocks > 1 && i < Stages; ++i, this->advance()) wait_until_empty();
  }

  DEVICE void wait() const { BOUNDED_WAIT("try_wait", "1 << 26", this->full(), this->parity); }
  // Freeing a slot publishes no data. With .release.cluster, each would cost a barrier across the whole GPU.
  DEVICE void release_previous() const {
    const u32 lane = threadIdx.x % 32, empty = this->previous_empty();
    if (lane >= Blocks) return;
    if constexpr (Blocks == 1) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty) : "memory");
    } else {
      asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
                   :
                   : "r"(empty), "r"(lane)
                   : "memory");
    }
  }
};

// Warpgroups issue their products in turn, so that one's arithmetic runs under another's products. Named barrier 2 + g
// completes when group g waits and the one before has passed. With one group, there is nothing to do.
template <int Groups>
struct Turns {
  u32 group;

  DEVICE void take() const {
    if (Groups > 1) asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory");
  }
  DEVICE void pass() const {
    if (Groups > 1) asm volatile("bar.arrive %0, 256;" ::"r"(group == Groups - 1 ? 2 : 3 + group) : "memory");
  }
  DEVICE void start() const {
    if (group == Groups - 1) pass();
  }
  DEVICE void finish() const {
    if (group == 0) take();
  }
};

// The second of two warpgroups pauses while the first runs a loop's last trips, and then runs its own under the first's
// epilogue. It holds a slot meanwhile, so the lead must be less than the ring.
template <int Stages, bool IsOn>
struct Stagger {
  static constexpr u64 lead = Stages > 3 ? 3 : Stages - 1;

  // With fewer trips than slots, the first could end its next loop too before the second had come to the barrier.
  static DEVICE void hold_second(u32 group, u64 trips, u64 trips_left) {
    if (IsOn && group == 1 && trips >= Stages && trips_left == lead) asm volatile("bar.sync 5, 256;" ::: "memory");
  }
  static DEVICE void release_second(u32 group, u64 trips) {
    if (IsOn && group == 0 && trips >= Stages) asm volatile("bar.arrive 5, 256;" ::: "memory");
  }
};

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Coordinates are in elements, the contiguous axis first. Outside the tensor a load gives zeros and a store is dropped.
// A load for the cluster writes its box, and counts its bytes, at the same offsets in both blocks.
#define TMA_COPY(rank, multicast, coordinates, mask, ...)                                                     \
  asm volatile("cp.async.bulk.tensor." rank "d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
               " [%0], [%1, {%4, %5" coordinates "}], [%2]" mask ";" ::"r"(to),                               \
               "l"(&map), "r"(full), "h"(u16(3)), "r"(at[0]), __VA_ARGS__                                     \
               : "memory")
#define TMA_LOAD(rank, coordinates, ...)                                     \
  if constexpr (ForCluster) {                                                \
    TMA_COPY(rank, ".multicast::cluster", coordinates, ", %3", __VA_ARGS__); \
  } else {                                                                   \
    TMA_COPY(rank, "", coordinates, "", __VA_ARGS__);                        \
  }
template <bool ForCluster = false, int Rank>
DEVICE void tma_load(u32 to, const TensorMap& map, u32 full, const int (&at)[Rank]) {
  if constexpr (Rank == 2) {
    TMA_LOAD("2", "", "r"(at[1]))
  }
  if constexpr (Rank == 3) {
    TMA_LOAD("3", ", %6", "r"(at[1]), "r"(at[2]))
  }
  if constexpr (Rank == 4) {
    TMA_LOAD("4", ", %6, %7", "r"(at[1]), "r"(at[2]), "r"(at[3]))
  }
  if constexpr (Rank == 5) {
    TMA_LOAD("5", ", %6, %7, %8", "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
  }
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
// `Bytes` of a row, which only an operand that is contiguous along M or N needs. In a cluster, the top byte of an
// address is the block's rank.
template <int Bytes>
DEVICE u64 descriptor(u32 address, u32 slab_bytes) {
  constexpr u32 mode = Bytes == 128 ? 1 : Bytes == 64 ? 2 : 3;
  return u64(mode << 30 | 8 * Bytes >> 4) << 32 | (((address & 0x3ffff) >> 4) + (slab_bytes >> 4 << 16));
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
// For sums that the first wgmma overwrites. Zeros would cost an instruction each.
template <int N>
DEVICE void leave_undefined(f32 (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "=f"(values[i]));
}
template <int N>
DEVICE void leave_undefined(i32 (&values)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "=r"(values[i]));
}
