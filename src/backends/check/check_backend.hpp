// The `check` device: host memory, and the reference interpreter.
#pragma once

#include "runtime/device/backend.hpp"

namespace tegula::detail::check {

Backend& backend();

}  // namespace tegula::detail::check
