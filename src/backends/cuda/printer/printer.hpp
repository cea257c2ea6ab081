// Spells the thread IR as CUDA C++ with inline PTX. It decides nothing.
#pragma once

#include "gpu/thread/ir.hpp"
#include "ir/specialization.hpp"
#include "support/source_writer.hpp"

namespace tegula::detail::cuda {

/// The prelude, and then the kernel, with #line pointing at the user's source.
std::string print(const gpu::thread::Program& program, const ir::Function& function,
                  const Specialization& specialization, const gpu::Target& target, const std::string& entry);

class Printer {
 public:
  using Op = gpu::thread::Op;
  using Value = gpu::thread::Value;

  Printer(const gpu::thread::Program& program, const gpu::Target& target);

  SourceWriter out{1};
  bool needs_matrices = false;

  void print(const gpu::thread::Block& block);

 private:
  // printer.cpp
  void print(const Op& op);
  void print_divisions(const Op& op);
  void print_control(const Op& op);
  DType dtype(Value value) const { return program_.types[value]; }
  const std::string& name(Value value) const { return names_[value]; }
  std::string operand(const Op& op, int index) const { return name(op.operands.at(index)); }
  std::string list(std::span<const Value> values) const;
  void define(Value value, const std::string& expression);
  /// Declares the results, with no values.
  void declare(const Op& op);
  /// Gives `result` a variable that starts as `source`: the same one, if nothing else needs that.
  void take_over(Value result, Value source);

  // expressions.cpp
  std::string query(const Op& op) const;
  std::string computation(const Op& op) const;
  std::string integer_computation(const Op& op) const;
  /// Notes whether its result is a parameter of the kernel, but for casts and constant terms.
  void follow_parameters(const Op& op);
  /// Nothing unless `op` compares two of those.
  std::optional<std::string> ordering_of_parameters(const Op& op) const;
  std::string packing(const Op& op) const;
  void print_inline_ptx(const Op& op);

  // instructions.cpp
  /// One asm statement.
  class Assembly;
  void print_load(const Op& op);
  void print_atomic(const Op& op);
  void print_memory(const Op& op);
  void print_synchronisation(const Op& op);
  void print_bulk_copy(const Op& op);
  void print_mma(const Op& op);
  void print_group_mma(const Op& op);

  const gpu::thread::Program& program_;
  const gpu::Target& target_;
  std::vector<std::string> names_;
  std::vector<int> uses_;
  enum class Origin : std::uint8_t { other, constant, parameter };
  std::vector<Origin> origins_;
  std::vector<const gpu::thread::Block*> homes_;  // of the values that have variables of their own
  const gpu::thread::Block* block_ = nullptr;
  int next_name_ = 0;
};

/// An exact C++ expression of type `dtype`.
std::string literal(DType dtype, ir::Bits bits);
inline std::string parameter_name(int index) { return text("p{}", index + 1); }

}  // namespace tegula::detail::cuda
