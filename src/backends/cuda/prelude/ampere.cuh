// ---- sm_80 and later: cp.async, ldmatrix and mma.sync. ----
DEVICE bool elect_one() { return threadIdx.x % 32 == 0; }

template <int Blocks>
DEVICE void meet_after_initialising() {
  __syncthreads();
}

// A producer warpgroup fills the slots. A slot's `full` barrier completes when each of those threads' copies have
// landed, and its `empty` barrier on an arrival from each consumer thread. With one from each warp, compute-sanitizer
// cannot see that the other lanes' reads have ended.
template <int Stages, int SlotBytes, int DataAt, int BarriersAt, int Blocks>
struct Ring : Slots<Stages, SlotBytes, DataAt, BarriersAt> {
  DEVICE void initialise(u32 consumer_warps) const { this->initialise_barriers(128, 32 * consumer_warps); }

  // The producer waits without limit, and sleeps so as to leave the issue slots to the consumers. The inverted parity
  // lets its first lap through.
  DEVICE void acquire() const {
    asm volatile(
        "{ .reg .pred p;\n"
        "AGAIN: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @p bra DONE; nanosleep.u32 64; bra AGAIN;\n"
        "DONE: }" ::"r"(this->empty()),
        "r"(this->parity ^ 1)
        : "memory");
  }
  DEVICE void publish() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(this->full()) : "memory");
  }
  // A thread must outlive its copies.
  DEVICE void finish() const { asm volatile("cp.async.wait_all;" ::: "memory"); }

  DEVICE void wait() const { BOUNDED_WAIT("test_wait", "1 << 30", this->full(), this->parity); }
  DEVICE void release_previous() const {
    asm volatile("{ .reg .b64 s; mbarrier.arrive.shared.b64 s, [%0]; }" ::"r"(this->previous_empty()) : "memory");
  }
};

// One producer thread's share of a tile of `Slabs` slabs, each of `Rows` rows of `Bytes` bytes. Only the first `rows`
// rows and `columns` columns are read; the rest become zeros.
template <int Slabs, int Rows, int Bytes, class T>
DEVICE void copy_tile(u32 to, const T* from, u64 pitch, int rows, int columns) {
  constexpr int pieces = Bytes / 16, step = 128 / pieces;
  const int row = threadIdx.x % 128 / pieces, column = threadIdx.x % pieces * 16;
  to += swizzle<Bytes>(row * Bytes + column);
  const char* source = reinterpret_cast<const char*>(from + row * pitch) + column;
  UNROLL for (int i = 0; i < Rows; i += step, source += step * pitch * sizeof(T)) {
    if (i + step > Rows && row + i >= Rows) break;
    UNROLL for (int slab = 0; slab < Slabs; ++slab) {
      const int inside = min(max(columns * int(sizeof(T)) - slab * Bytes - column, 0), 16);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + (slab * Rows + i) * Bytes),
                   "l"(source + slab * Bytes), "r"(i < rows - row ? inside : 0)
                   : "memory");
    }
  }
}

// Operand 0 or 1 of mma.sync, in swizzled shared memory. `load` gives the fragments of 16 rows of A, or of twice 8
// columns of B, from `across` on, and of the `step`-th 32 bytes along K.
template <int Index, bool Transposed, int Bytes, int SlabBytes>
struct SharedOperand {
  u32 address;

  DEVICE void load(u32* to, u32 across, int step) const {
    // Each 8 lanes give the rows of one of four matrices. A's go down first, and B's along K first.
    const u32 lane = threadIdx.x % 32;
    const u32 across_half = Index == 0 ? lane / 8 % 2 : lane / 16, depth_half = Index == 0 ? lane / 16 : lane / 8 % 2;
    const u32 own = swizzle<Bytes>((lane % 8 + 8 * (Transposed ? depth_half : across_half)) * Bytes +
                                   16 * (Transposed ? across_half : depth_half));
    const u32 row = Transposed ? 16 * step : across, column = Transposed ? 2 * across : 32 * step;
    const u32 from = address + (own ^ column % Bytes) + column / Bytes * SlabBytes + row * Bytes;
#define LOAD_MATRICES(transpose)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" transpose ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                            \
               : "r"(from)                                                                     \
               : "memory")
    if constexpr (Transposed) {
      LOAD_MATRICES(".trans");
    } else {
      LOAD_MATRICES("");
    }
  }
};

// What mma.sync.m16n8k32 does with 8-bit floats, for an NVRTC older than 12.4, which lacks it. f16 holds them exactly.
// A thread's four neighbours along K take the places that two pairs have in m16n8k16, in A and in B alike.
template <class T>
DEVICE u32 two_as_f16(u32 bytes) {
  f16 first, second;
  narrow(first, second, widen(T(u8(bytes))), widen(T(u8(bytes >> 8))));
  return u32(first) | u32(second) << 16;
}
template <class A, class B>
DEVICE void mma_sync_by_f16(f32* d, const u32* a, const u32* b) {
  UNROLL for (int part = 0; part < 2; ++part, a += 2, ++b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(two_as_f16<A>(a[0])), "r"(two_as_f16<A>(a[1])), "r"(two_as_f16<A>(a[0] >> 16)),
          "r"(two_as_f16<A>(a[1] >> 16)), "r"(two_as_f16<B>(*b)), "r"(two_as_f16<B>(*b >> 16)));
  }
}
