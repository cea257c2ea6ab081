// ---- What mma.sync.m16n8k32 does with 8-bit floats, for an NVRTC older than 12.4, which lacks it. ----
// f16 holds them exactly. A thread's four neighbours along K take the places that two pairs have in m16n8k16, in A and
// in B alike.
template <class T>
DEVICE u32 two_as_f16(u32 bytes) {
  return narrow_pair(f16(), widen(T(u8(bytes))), widen(T(u8(bytes >> 8))));
}
template <class A, class B>
DEVICE void mma_by_f16(f32& d0, f32& d1, f32& d2, f32& d3, const u32 (&a)[4], const u32 (&b)[2]) {
  _Pragma("unroll") for (int part = 0; part < 2; ++part) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
        : "r"(two_as_f16<A>(a[2 * part])), "r"(two_as_f16<A>(a[2 * part + 1])), "r"(two_as_f16<A>(a[2 * part] >> 16)),
          "r"(two_as_f16<A>(a[2 * part + 1] >> 16)), "r"(two_as_f16<B>(b[part])), "r"(two_as_f16<B>(b[part] >> 16)));
  }
}
