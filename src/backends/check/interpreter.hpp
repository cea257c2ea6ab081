// Runs the IR one program and one element at a time. It is the reference for every other back end.
#pragma once

#include "runtime/launch/launch.hpp"

namespace tegula::detail::check {

/// It relies on no proof: it makes every check, and throws an InternalError if one that was proved fails. It throws
/// an Error at the first race, stray access or false assumption of an unsafe kernel.
std::optional<Failure> interpret(const PreparedLaunch& launch);

}  // namespace tegula::detail::check
