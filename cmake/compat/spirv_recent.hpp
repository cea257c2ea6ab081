// SPIR-V's headers, with the numbers of two extensions that are newer than Debian 12's copy.
#pragma once

#include <spirv/unified1/GLSL.std.450.h>

#include <spirv/unified1/spirv.hpp>

namespace spv::recent {

// SPV_KHR_cooperative_matrix
inline constexpr auto CapabilityCooperativeMatrix = static_cast<Capability>(6022);
inline constexpr auto OpTypeCooperativeMatrix = static_cast<Op>(4456);
inline constexpr auto OpCooperativeMatrixLoad = static_cast<Op>(4457);
inline constexpr auto OpCooperativeMatrixMulAdd = static_cast<Op>(4459);
inline constexpr auto OpCooperativeMatrixLength = static_cast<Op>(4460);
inline constexpr unsigned CooperativeMatrixAllSigned = 0xf;

// SPV_KHR_bfloat16
inline constexpr auto CapabilityBFloat16Type = static_cast<Capability>(5116);
inline constexpr auto CapabilityBFloat16CooperativeMatrix = static_cast<Capability>(5118);
inline constexpr unsigned FPEncodingBFloat16 = 0;

}  // namespace spv::recent
