// Content hashes, for cache keys and checksums.
#pragma once

#include <string>
#include <string_view>

namespace tegula::detail {

inline constexpr std::size_t digest_length = 32;

/// The 128-bit XXH3 of `bytes`, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace tegula::detail
