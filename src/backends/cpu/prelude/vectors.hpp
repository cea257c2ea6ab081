// Vectors, and their moves to and from memory. Each function also takes a plain number, as a vector of one lane.
// A lane has 32 or 64 bits whatever its element's size. A bool is a u32 of all ones or none, and a narrow float is its
// bits in a u32.
#pragma once

using namespace tegula::detail::cpu;

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = Index;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = Word;
using f32 = float;
using f64 = double;

#define INLINE static inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::type;

template <class X>
INLINE auto first_lane(X x) {
  if constexpr (requires { x[0]; }) {
    return x[0];
  } else {
    return x;
  }
}
template <class X>
using Lane = decltype(first_lane(X()));
template <class X>
constexpr int lanes = sizeof(X) / sizeof(Lane<X>);
template <class T, class X>
using Like = Vector<T, lanes<X>>;

template <class T>
constexpr bool is_float = T(0.5) != 0;
template <class T>
constexpr bool is_signed = T(-1) < 0;
template <class X>
constexpr bool is_f32 = is_float<Lane<X>> && sizeof(Lane<X>) == 4;

template <bool First, class A, class B>
struct Choice {
  using type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using type = B;
};
template <class X>
using Unsigned = typename Choice<sizeof(Lane<X>) == 8, u64, u32>::type;
template <class X>
using Signed = typename Choice<sizeof(Lane<X>) == 8, i64, i32>::type;

template <class T, class X>
INLINE Like<T, X> bitcast(X x) {
  return __builtin_bit_cast(Like<T, X>, x);
}

template <class T, class X>
INLINE Like<T, X> convert(X x) {
  constexpr int from = sizeof(Lane<X>), to = sizeof(T);
  if constexpr (lanes<X> == 1) {
    return static_cast<T>(x);
#if defined(__AVX2__) && !defined(__clang__)
  } else if constexpr (from == 1 && to == 4 && lanes<X> * to == vector_bytes && !is_float<T>) {
    Like<T, X> wide;
    if constexpr (is_signed<Lane<X>>) {
      asm("vpmovsxbd %1, %0" : "=v"(wide) : "vm"(x));
    } else {
      asm("vpmovzxbd %1, %0" : "=v"(wide) : "vm"(x));
    }
    return wide;
#endif
  } else if constexpr (from * to == 4 && from != to) {
    // g++ goes lane by lane unless each step only doubles or halves.
    return convert<T>(convert<i16>(x));
#if defined(__AVX2__) && !defined(__clang__)
  } else if constexpr (from == 2 && to == 4 && lanes<X> >= 8 && !is_signed<Lane<X>>) {
    Like<T, X> wide;  // g++ would widen each half and join them
    asm("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(x));
    return wide;
#endif
#if defined(__AVX512F__) && !defined(__clang__)
  } else if constexpr (from == 4 && to == 2 && lanes<X> >= 8) {
    Like<T, X> low;
    asm("vpmovdw %1, %0" : "=v"(low) : "v"(x));
    return low;
#endif
  } else {
    return __builtin_convertvector(x, Like<T, X>);
  }
}

template <int N, class T>
INLINE Vector<T, N> splat(T x) {
  return x - Vector<T, N>{};
}
template <class X, class T>
INLINE X all(T x) {
  return splat<lanes<X>>(static_cast<Lane<X>>(x));
}

template <class T, int N>
INLINE Vector<T, N> count_from(T first) {
  static constexpr T steps[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Vector<T, N> x;
  __builtin_memcpy(&x, steps, sizeof x);
  return x + first;
}

/// The bool for a comparison's result.
template <class X>
INLINE Like<u32, X> mask(X holds) {
  if constexpr (lanes<X> == 1) {
    return holds ? ~0u : 0u;
  } else {
    return convert<u32>(holds);
  }
}

template <class X>
INLINE X where(Like<u32, X> condition, X a, X b) {
  return convert<Signed<X>>(bitcast<i32>(condition)) != 0 ? a : b;
}

/// Combines the lanes, half against half.
template <class X, class Combine>
INLINE Lane<X> fold(X x, Combine combine) {
  if constexpr (lanes<X> == 1) {
    return x;
  } else {
    Vector<Lane<X>, lanes<X> / 2> halves[2];
    __builtin_memcpy(halves, &x, sizeof x);
    return fold(combine(halves[0], halves[1]), combine);
  }
}

template <class X>
INLINE bool any_lane(X bools) {
  return fold(bools, [](auto a, auto b) { return a | b; }) != 0;
}

template <int First, int... Lanes, class X>
INLINE X interleave(X a, X b) {
  if constexpr (sizeof...(Lanes) == lanes<X>) {
    return __builtin_shufflevector(a, b, (First + Lanes / 2 + Lanes % 2 * lanes<X>)...);
  } else {
    return interleave<First, Lanes..., sizeof...(Lanes)>(a, b);
  }
}

template <class X, int Side>
INLINE void transpose(X (&square)[Side]) {
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(Side); ++round) {
    X mixed[Side];
#pragma GCC unroll 8
    for (int i = 0; i < Side / 2; ++i) {
      mixed[2 * i] = interleave<0>(square[i], square[i + Side / 2]);
      mixed[2 * i + 1] = interleave<Side / 2>(square[i], square[i + Side / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < Side; ++i) square[i] = mixed[i];
  }
}

template <class Bits, int Side, class Stored>
INLINE void turn_square(Stored* to, i64 to_stride, const Stored* from, i64 from_stride) {
  Vector<Bits, Side> square[Side];
#pragma GCC unroll 16
  for (int i = 0; i < Side; ++i) __builtin_memcpy(&square[i], from + i * from_stride, sizeof square[i]);
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < Side; ++i) __builtin_memcpy(to + i * to_stride, &square[i], sizeof square[i]);
}

template <class T, int N, class Stored>
INLINE Vector<T, N> load(const Stored* address) {
  if constexpr (__is_same(Stored, bool)) {
    return -(load<u32, N>(reinterpret_cast<const u8*>(address)) & 1);
  } else {
    Vector<Stored, N> x;
    __builtin_memcpy(&x, address, sizeof x);
    return convert<T>(x);
  }
}

template <class T, int N, class Stored>
INLINE Vector<T, N> load(const Stored* address, i64 stride) {
  T elements[N];
  for (int lane = 0; lane < N; ++lane) elements[lane] = load<T, 1>(address + lane * stride);
  return load<T, N>(elements);
}

template <class Stored, class X>
INLINE void store(Stored* address, X x) {
  if constexpr (__is_same(Stored, bool)) {
    store(reinterpret_cast<u8*>(address), x & 1);
  } else {
    const auto stored = convert<Stored>(x);
    __builtin_memcpy(address, &stored, sizeof stored);
  }
}

template <class Stored, class X>
INLINE void store(Stored* address, i64 stride, X x) {
  for (int lane = 0; lane < lanes<X>; ++lane) store(address + lane * stride, x[lane]);
}

template <int Bytes>
INLINE void prefetch(const char*& cursor) {
  for (int offset = 0; offset < Bytes; offset += 64) __builtin_prefetch(cursor + offset, 0, 2);
  cursor += Bytes;
}

/// Fetches so many more bytes of a tile, a line from each of its parts in turn.
template <int Bytes, int Parts, int PartBytes>
INLINE void prefetch_parts(const char* tile, u32& done) {
  for (int offset = 0; offset < Bytes; offset += 64) {
    const u32 line = (done + offset) / 64;
    __builtin_prefetch(tile + line % Parts * PartBytes + line / Parts * 64, 0, 2);
  }
  done += Bytes;
}

template <int Bytes>
INLINE void prefetch_soon(const void* address) {
#pragma GCC unroll 4
  for (int offset = 0; offset < Bytes; offset += 64) __builtin_prefetch(static_cast<const char*>(address) + offset);
}

template <int Bytes, class Stored>
INLINE void prefetch_further(const Stored* address, i64 distance) {
  const char* cursor = reinterpret_cast<const char*>(address + distance);
  if (distance != 0) prefetch<Bytes>(cursor);
}

/// A store that passes the cache need not first read the line that it replaces.
template <class Stored, class X>
INLINE void store_past_cache(bool is_wanted, Stored* address, X x) {
#ifdef __AVX2__
  if constexpr (sizeof(Stored) * lanes<X> >= 16 && !__is_same(Stored, bool)) {
    using Bytes = Like<Stored, X>;
    if (is_wanted && reinterpret_cast<u64>(address) % sizeof(Bytes) == 0) {
      asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<Bytes*>(address)) : "v"(convert<Stored>(x)));
      return;
    }
  }
#endif
  store(address, x);
}

/// Writes out what the last program left, a little at a time.
struct BacklogWriter {
  Backlog backlog;
  i64 due = 0, done = 0;

  __attribute__((always_inline)) void write(i64 bytes) {
    for (due += bytes; done < backlog.bytes && done < due; done += 64) {
#pragma GCC unroll 4
      for (int offset = 0; offset < 64; offset += vector_bytes) {
        const auto lanes = load<u32, vector_bytes / 4>(reinterpret_cast<const u32*>(backlog.from + done + offset));
        store_past_cache(true, static_cast<u32*>(__builtin_assume_aligned(backlog.to + done + offset, vector_bytes)),
                         lanes);
      }
    }
  }
};
