// A GPU architecture to generate code for.
#pragma once

#include <string>
#include <string_view>

namespace tegula::detail::cuda {

struct Target {
  int sm = 90;  // ten times the compute capability

  /// From "sm_90" or "sm_90a". Throws an Error for anything else, and for an architecture that is too old.
  static Target named(std::string_view name);

  bool is_supported() const { return sm >= 80; }
  bool has_wgmma() const { return sm == 90; }
  /// The data centre's Blackwell has these tensor-core instructions, and sm_120 does not.
  bool has_tcgen05() const { return sm >= 100 && sm < 120; }
  bool multiplies_8_bit_floats() const { return sm >= 89; }
  /// The most that one block can have.
  int max_shared_bytes() const;
  std::string name() const;
  /// The name, with the suffix that unlocks instructions which later cards lack.
  std::string compiler_name() const { return has_wgmma() ? name() + "a" : name(); }
};

}  // namespace tegula::detail::cuda
