// A bundle's bytes. docs/reference/formats.md describes them.
#pragma once

#include "backends/bundles/entry.hpp"

namespace tegula::detail::bundles {

std::string write_bundle(const std::vector<Entry>& entries);
/// Leaves out the entries whose launch convention it does not know. Throws an Error, which goes on from "the bundle",
/// if the bytes are damaged or of a later format.
std::vector<Entry> read_bundle(std::string_view bytes);

}  // namespace tegula::detail::bundles
