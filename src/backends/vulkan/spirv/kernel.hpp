// A kernel as a SPIR-V module, and what the host must know to launch it. This needs none of SPIR-V's headers.
#pragma once

#include "backends/vulkan/capabilities.hpp"
#include "gpu/compile.hpp"

namespace tegula::detail::vulkan {

/// A tensor's address on the host has its device's number mixed into these upper bits, so that it differs from the
/// host's own addresses and from other devices'. A kernel replaces them with copies of the bit below.
inline constexpr int address_tag_bits = 8;

/// The check that fails when the driver has cut a loop short.
inline constexpr std::uint32_t cut_loop_check = UINT32_MAX;

/// A failed check, and what has been printed. Each step leaves it clear.
struct Report {
  std::uint32_t check;  // counted from 1
  std::uint32_t node;   // which of a graph's steps it was
  i64 index, count;
  std::uint32_t lines, unused;
};

struct PrintedLine {
  std::uint32_t node, format;
  std::array<u64, 2 * max_rank + 1> values;
};

/// A device has one, in its own memory. Its steps run in order, so each can use all of it.
struct Workspace {
  std::array<std::uint8_t, 256> zeros;        // for masked loads to read
  std::array<std::uint8_t, 256> bytes;        // each holds its own offset, for fills that do not cover whole words
  std::array<std::uint32_t, 1920> arguments;  // those that push constants have no room for
  Report report;
  std::array<PrintedLine, 1 << 14> lines;
};

/// The first words of every kernel's arguments.
struct FixedArguments {
  u64 workspace;
  u64 first_block;  // a large grid takes several dispatches
  std::uint32_t node;
};
inline constexpr int fixed_words = 5;

/// One of the later arguments. The query `buffer` stands for the address of the space for spills.
struct Input {
  gpu::thread::Query query;
  int parameter, index;
  int words;

  friend bool operator==(const Input&, const Input&) = default;
};

struct SpirvKernel {
  std::vector<std::uint32_t> code;
  int threads = 0;
  int shared_bytes = 0;
  /// Of each block's shared buffers, which did not fit, and lie in global memory.
  int spilled_bytes = 0;
  bool checks_loops = false;
  std::vector<Input> inputs;
  std::vector<std::string> formats;  // of its prints
  std::vector<gpu::Remark> remarks;
};

/// Throws an Error if the kernel needs what the device lacks.
SpirvKernel generate(const ir::Function& function, const Specialization& specialization, const Capabilities& device,
                     const gpu::Observer& observe = {});

}  // namespace tegula::detail::vulkan
