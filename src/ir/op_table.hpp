// One table that describes every operation.
#pragma once

#include <optional>
#include <string_view>
#include <tegula/detail/opcode.hpp>
#include <tegula/dtype.hpp>

namespace tegula::detail::ir {

enum class Family : std::uint8_t { source, elementwise, tile, memory, check, statement, control, extension };

/// The element types that an operation takes. `words` are u32 and u64.
enum class Domain : std::uint8_t { any, numbers, integers, bits, floats, words };

struct OpInfo {
  OpCode code;
  std::string_view name;
  Family family;
  int arity;  // -1 if it varies
  Domain domain = Domain::any;
};

const OpInfo& info(OpCode code);
/// What a user would call the operation, for messages.
std::string_view name_for_users(OpCode code);
std::string_view describe(AtomicKind kind);
/// The element-wise operation by which an atomic combines the old value with its operand. Exchanges have none.
std::optional<OpCode> combiner_of(AtomicKind kind);
bool accepts(Domain domain, DType dtype);

inline bool is_elementwise(OpCode code) { return info(code).family == Family::elementwise; }
inline bool is_control(OpCode code) { return info(code).family == Family::control; }
constexpr bool is_tile_access(OpCode code) { return code == OpCode::load || code == OpCode::store; }
constexpr bool is_indexed_access(OpCode code) { return code >= OpCode::gather && code <= OpCode::atomic; }
constexpr bool writes_memory(OpCode code) {
  return code == OpCode::store || code == OpCode::scatter || code == OpCode::atomic;
}
/// Each element of the result is one of the first operand's.
constexpr bool is_rearrangement(OpCode code) { return code >= OpCode::broadcast && code <= OpCode::extract; }
constexpr bool is_product(OpCode code) { return code == OpCode::mma || code == OpCode::mma_scaled; }
constexpr bool is_packing(OpCode code) { return code == OpCode::pack || code == OpCode::unpack; }
constexpr bool is_maths_function(OpCode code) { return code >= OpCode::pow && code <= OpCode::expm1; }
constexpr bool is_comparison(OpCode code) { return code >= OpCode::equal && code <= OpCode::less_equal; }

}  // namespace tegula::detail::ir
