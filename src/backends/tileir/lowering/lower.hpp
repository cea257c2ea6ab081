// Turns a kernel's IR into Tile IR.
#pragma once

#include "backends/cuda/target.hpp"
#include "backends/tileir/inputs.hpp"
#include "backends/tileir/module.hpp"
#include "ir/ir.hpp"
#include "ir/specialization.hpp"

namespace tegula::detail::tileir {

struct LoweredKernel {
  Module module;
  std::vector<Input> inputs;   // one for each of the module's parameters
  bool is_persistent = false;  // any number of blocks will do, since each loops over programs
};

/// Throws an Error for what Tile IR cannot express, and for tiles that are too large.
LoweredKernel lower(const ir::Function& function, const Specialization& specialization, cuda::Target target);

}  // namespace tegula::detail::tileir
