// The exceptions that Tegula throws.
#pragma once

#include <stdexcept>

namespace tegula {

/// A mistake in a kernel or a launch, or something that the machine lacks. The message says what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in Tegula itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace tegula
