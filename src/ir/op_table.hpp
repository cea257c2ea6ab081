// One table that describes every operation.
#pragma once

#include <string_view>
#include <tegula/detail/opcode.hpp>
#include <tegula/dtype.hpp>

namespace tegula::detail::ir {

enum class Family : std::uint8_t { source, elementwise, tile, memory, check, control };

/// The element types that an operation takes.
enum class Domain : std::uint8_t { any, numbers, integers, bits, floats };

struct OpInfo {
  OpCode code;
  std::string_view name;
  Family family;
  int arity;  // -1 if it varies
  Domain domain = Domain::any;
};

const OpInfo& info(OpCode code);
bool accepts(Domain domain, DType dtype);

inline bool is_elementwise(OpCode code) { return info(code).family == Family::elementwise; }
constexpr bool is_comparison(OpCode code) { return code >= OpCode::equal && code <= OpCode::less_equal; }

}  // namespace tegula::detail::ir
