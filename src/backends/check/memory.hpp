// The interpreter's accesses to tensors.
#pragma once

#include "backends/check/race_detector.hpp"
#include "backends/check/tile_ops.hpp"
#include "runtime/launch/segments.hpp"

namespace tegula::detail::check {

/// In an unsafe kernel, every element touched is checked against the launch's tensors and against other programs'
/// accesses.
class Memory {
 public:
  /// `program` is the position of whichever is running.
  Memory(const PreparedLaunch& launch, const Shape& program);

  void start_program();
  /// Runs an operation of the memory family, whose operands and result are in `values`.
  void access(const ir::Op& op, std::vector<Elements>& values);

  /// As in "(3, 0)".
  std::string describe_program() const { return describe_position(program_); }
  /// Throws an Error that says what the running program does wrong.
  [[noreturn]] void refuse(const ir::Op& op, const std::string& deed) const;

 private:
  using Visit = std::function<void(i64 element, std::byte* address)>;

  Reach reach(const ir::Op& op, int axis) const {
    return reach_of(launch_, op.parameter, op.piece_of, axis, program_.begin());
  }
  void visit_tile(const ir::Op& op, const std::vector<Elements>& values, const Visit& visit) const;
  void visit_elements(const ir::Op& op, const std::vector<Elements>& values, const Visit& visit) const;
  void watch(const ir::Op& op, const std::byte* address, DType dtype);
  int tensor_at(const ir::Op& op, const std::byte* address, DType dtype) const;
  std::string describe_position(const Shape& program) const;

  const PreparedLaunch& launch_;
  const ir::Function& function_;
  const Shape& program_;
  std::optional<RaceDetector> races_;
};

}  // namespace tegula::detail::check
