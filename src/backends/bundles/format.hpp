// A bundle's bytes. docs/reference/formats.md describes them.
#pragma once

#include "backends/bundles/entry.hpp"

namespace tegula::detail::bundles {

std::string write_bundle(const std::vector<Entry>& entries);
/// Skips entries whose calling convention is unknown. Throws an Error if the bytes are damaged or of a later format.
/// The message continues a sentence that starts with "the bundle".
std::vector<Entry> read_bundle(std::string_view bytes);

}  // namespace tegula::detail::bundles
