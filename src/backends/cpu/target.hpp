// The instruction sets that code is generated for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::detail::cpu {

/// Each includes those before it. `baseline` is whatever the compiler assumes: SSE2 on x86-64, and NEON on Arm.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512, avx512_bf16 };

struct Target {
  InstructionSet set = InstructionSet::baseline;
  /// Intel's cores read memory at full speed only from several sequences of addresses at once, each fetched ahead by
  /// the code. AMD's mostly do best on one sequence that is left to them. Intel's also need their stores spread over a
  /// program.
  bool needs_many_sequences = false;

  /// For rows that are multiplied by a vector, AMD's cores without AVX-512 need several too.
  bool sums_rows_in_sequences() const { return needs_many_sequences || set == InstructionSet::avx2; }

  /// The best that this processor runs.
  static Target native();
  /// Throws an Error for a name that is unknown, or that this processor cannot run.
  static Target named(std::string_view name);

  std::string_view name() const;
  int vector_bytes() const { return set >= InstructionSet::avx512 ? 64 : set == InstructionSet::avx2 ? 32 : 16; }
  bool has_bf16_dot_product() const { return set == InstructionSet::avx512_bf16; }
  std::vector<std::string> compiler_options() const;
};

}  // namespace tegula::detail::cpu
