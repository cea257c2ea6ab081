// Finds the operations through which a loop updates a carried tile element by element, as in `top = maximum(top, x)`.
#pragma once

#include <unordered_map>

#include "ir/ir.hpp"

namespace tegula::detail::passes::padding {

struct Accumulation {
  int operand = -1;  // that holds the old value; -1 for the result of a loop or branch
  int depth = 0;     // of the body of the outermost loop that carries it
};

/// By the result of each such operation.
std::unordered_map<ir::Value, Accumulation> find_accumulations(const ir::Function& function, const ir::Uses& uses);

}  // namespace tegula::detail::passes::padding
