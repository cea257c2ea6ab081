// Compiles a user's C++ text, and runs its launch or that launch's derived backward pass.
#pragma once

#include "python_objects.hpp"

namespace tegula::detail::python {

void define_user_function(nb::module_& module);

}  // namespace tegula::detail::python
