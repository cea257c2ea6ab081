// Keeps the caller's floating-point environment out of Tegula's arithmetic.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tegula::detail {

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing. If that is so already,
/// it only reads the control registers.
///
/// Compilers assume the default environment, and may move arithmetic into or out of this scope. So put it around calls,
/// or around arithmetic whose operands and results are in memory.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() noexcept : is_changed_(!is_in_force()) {
    if (!is_changed_) return;
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() {
    if (is_changed_) std::fesetenv(&callers_);
  }

 private:
  static bool is_in_force() noexcept {
#if defined(__x86_64__)
    // The C library takes its rounding mode from the x87 control word. The low six bits of MXCSR are only status flags.
    std::uint16_t x87 = 0;
    asm volatile("fnstcw %0" : "=m"(x87));
    return (__builtin_ia32_stmxcsr() & ~0x3fU) == 0x1f80 && x87 == 0x37f;
#elif defined(__aarch64__)
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#else
    return false;
#endif
  }

  bool is_changed_;
  std::fenv_t callers_;
};

}  // namespace tegula::detail
