// The IR as text, for people. Two functions that behave differently print differently.
#pragma once

#include <functional>
#include <string>

#include "ir/ir.hpp"

namespace tegula::detail::ir {

/// As in "bf16[128, 64]".
std::string describe(const Type& type);
/// As PTX spells it.
std::string_view describe(unsafe::Order order);
/// As in "argument 2 (In<f32, 1>)", counting from 1.
std::string describe_parameter(const Parameter& parameter, int index);
/// The operation's attributes, which with its code, operands and result types determine what it does.
std::string describe_attributes(const Op& op);

/// Gives text to follow a value's type.
using Annotator = std::function<std::string(Value)>;
std::string print(const Function& function, const Annotator& annotate = {});

}  // namespace tegula::detail::ir
