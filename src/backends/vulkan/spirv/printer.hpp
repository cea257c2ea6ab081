// Spells the thread IR as SPIR-V.
#pragma once

#include "backends/vulkan/spirv/arithmetic.hpp"
#include "backends/vulkan/spirv/kernel.hpp"

namespace tegula::detail::vulkan {

// matrices.cpp
/// `use` is 0 for A, 1 for B and 2 for the accumulator.
Word matrix_type(Module& module, const MatrixShape& shape, int use);
/// A pointer to one of the components of a matrix in a local.
Word component_pointer(Module& module, Word local, DType dtype, Value index);
/// The bits of a component, as a u32.
Value load_component(Module& module, Word pointer, DType dtype);
/// The first of an array of elements of so many bytes in global memory, as a matrix's load needs it.
Word array_at(Module& module, Value address, int bytes);

class Printer {
 public:
  using Op = gpu::thread::Op;

  Printer(const gpu::thread::Program& program, const ir::Function& function, const Specialization& specialization,
          const Capabilities& device);

  SpirvKernel print();

 private:
  // printer.cpp
  void print(const gpu::thread::Block& block);
  void print(const Op& op);
  void print_loop(const Op& op);
  void print_line(const Op& op);
  void report_failure(std::uint32_t check, Value index, Value count);
  void check_loops();
  void refuse_unless(bool is_offered, const Op& op, std::string_view need) const;
  DType dtype(gpu::thread::Value value) const { return program_.types[value]; }
  Value operand(const Op& op, int index) const { return values_[op.operands.at(index)]; }
  Values operands(const Op& op, int first = 0) const;
  Value result_of(const Op& op);
  Value computation(const Op& op);
  Value packing(const Op& op);
  Value shuffle(spv::Op kind, Value value, Value lane);
  Value query(const Op& op);
  Value argument_word(int word);
  Value argument(const Input& input);
  Value in_workspace(std::size_t offset);

  // memory.cpp
  /// With which other threads an access to memory is kept coherent.
  enum class Coherence : std::uint8_t { constant, none, block, device };
  struct Place {
    Value address;
    bool is_shared = false;
    Coherence coherence = Coherence::none;
  };
  void plan_shared_memory();
  Place global_place(const Op& op);
  Place shared_place(const Op& op);
  Word pointer_to(const Place& place, int bytes);
  Words access_operands(const Place& place, int bytes, bool writes);
  /// Memory is moved as words, each of which holds at most 4 bytes.
  Values load(const Place& place, int bytes);
  void store(const Place& place, int bytes, const Values& words);
  Value scope_of(const Place& place);
  Value semantics_of(const Op& op, bool reads, bool writes);
  Value atomic(spv::Op kind, const Place& place, Value semantics, Value value);
  Value compare_exchange(const Place& place, Value semantics, Value expected, Value value);
  /// Stores a byte or two if they hold `expected`, or in any case, and gives what they held.
  Value exchange_part(const Place& place, int bytes, Value semantics, std::optional<Value> expected, Value value);
  Values load_atomically(const Op& op, int bytes);
  void store_atomically(const Op& op, int bytes);
  Values update(const Op& op);
  void print_memory(const Op& op);
  void barrier();
  Value in_any_thread(Value holds);

  // matrices.cpp
  void print_matrix_load(const Op& op);
  void print_mma(const Op& op);
  Word matrix_of(std::span<const gpu::thread::Value> values, const MatrixShape& shape, int use);

  const gpu::thread::Program& program_;
  const ir::Function& function_;
  const Specialization& specialization_;
  Module module_;
  SpirvKernel kernel_;
  Values values_;
  /// The matrices that are already whole, by the values that they were taken apart into.
  std::map<std::vector<gpu::thread::Value>, Word> matrices_;
  /// The kernel sees addresses and strides as numbers, so they must be those that the host has.
  bool is_raw_ = false;
  bool orders_programs_ = false;       // by acquiring and releasing
  bool shares_global_memory_ = false;  // among a block's threads
  /// Buffers that end past `shared_limit_` are spilled, and the first of them starts at `first_spilled_`.
  int shared_limit_ = 0, first_spilled_ = 0;
};

}  // namespace tegula::detail::vulkan
