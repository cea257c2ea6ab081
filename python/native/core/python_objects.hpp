// Python's objects and exceptions, as seen from Tegula's threads and errors.
#pragma once

#include <tegula/python.hpp>

namespace tegula::detail::python {

namespace nb = nanobind;

/// Holds a reference that any thread may drop without the GIL. The interpreter releases it soon afterwards.
std::shared_ptr<const void> shared_reference(nb::handle object);
/// Releases the references that have been dropped.
void release_dropped();
/// Call it when the interpreter exits. No reference is released afterwards.
void stop_releasing();

/// A path or an argument need not be UTF-8.
inline std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Raises the Python exception for an Error.
void raise(const Error& error);

/// A function of tegula._libraries.
nb::object library_helper(const char* name);

}  // namespace tegula::detail::python
