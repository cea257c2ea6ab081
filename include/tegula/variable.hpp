// A number that can change after the operations that use it have been built.
#pragma once

#include <atomic>
#include <memory>
#include <tegula/detail/signature.hpp>

namespace tegula {

/// An argument for a Scalar or Const parameter, read each time that its launch is run or its graph replayed. Work that
/// has been submitted keeps the old value. Copies share one number.
template <detail::Element T>
class Variable {
 public:
  explicit Variable(T value) : bits_(std::make_shared<std::atomic<std::uint64_t>>(detail::Literal(value).bits)) {}

  void set(T value) const { bits_->store(detail::Literal(value).bits); }
  T get() const {
    if constexpr (detail::Floating<T>) {
      return static_cast<T>(std::bit_cast<double>(bits_->load()));
    } else {
      return static_cast<T>(bits_->load());
    }
  }

  // A move copies, so that no handle is ever empty.
  Variable(const Variable&) = default;
  Variable& operator=(const Variable&) = default;
  ~Variable() = default;

  friend detail::Argument argument_of(const Variable& variable) {
    return {{}, {}, detail::Literal(T()), variable.bits_};
  }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> bits_;
};

}  // namespace tegula
