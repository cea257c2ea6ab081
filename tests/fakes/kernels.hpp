// The fake driver compiles nothing, but knows what two of the tests' kernels compute: see operations/fixture.hpp.
// Any other kernel does nothing.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace fake {

using u64 = std::uint64_t;

struct Entry {
  void* context;
  std::string name;
  std::string signature;
};

struct Vector {
  std::uint32_t* data = nullptr;
  u64 extent = 0;
  u64 stride = 0;

  std::uint32_t& operator[](u64 index) const { return data[index * stride]; }
  bool meets(const Vector& other) const {
    return extent > 0 && other.extent > 0 && data <= &other[other.extent - 1] && other.data <= &(*this)[extent - 1];
  }
};

/// A launch, with copies of its arguments.
class Call {
 public:
  Call() = default;
  Call(const Entry& entry, void** arguments) : entry_(&entry) {
    if (entry.name != "tegula_blend" && entry.name != "tegula_pick") return;
    ++arguments;  // the grid
    if (entry.signature.find("FailureSlot") != std::string::npos) std::memcpy(&failure_, *arguments++, sizeof failure_);
    std::memcpy(&z_, arguments[0], sizeof z_);
    std::memcpy(&x_, arguments[1], sizeof x_);
    if (entry.name == "tegula_pick") {
      std::memcpy(&table_, arguments[2], sizeof table_);
    } else {
      std::memcpy(&number_, arguments[2], sizeof number_);
    }
  }

  /// Whether this launch would load, before its wait, what the other writes. An input that is loaded early is declared
  /// const.
  bool reads_early_from(const Call& other) const {
    const std::string& signature = entry_->signature;
    std::size_t at = signature.find("Tensor<");
    for (const Vector* input : {&x_, &table_}) {
      at = at == std::string::npos ? at : signature.find("Tensor<", at + 1);
      if (input->meets(other.z_) && signature.compare(at, 12, "Tensor<const") == 0) return true;
    }
    return false;
  }

  void run() const {
    for (u64 index = 0; index < z_.extent; ++index) {
      if (entry_->name == "tegula_blend") {
        z_[index] = z_[index] * 3 + x_[index] + number_;
      } else if (x_[index] < table_.extent) {
        z_[index] = table_[x_[index]];
      } else if (*failure_.claim != failure_.tag) {
        *failure_.claim = failure_.tag;
        const u64 record[]{1, x_[index], table_.extent, failure_.node};
        std::memcpy(failure_.record, record, sizeof record);
      }
    }
  }

 private:
  struct FailureSlot {
    u64* claim;
    void* record;
    u64 tag;
    u64 node;
  };

  const Entry* entry_ = nullptr;
  FailureSlot failure_{};
  Vector z_;
  Vector x_;
  Vector table_;
  std::uint32_t number_ = 0;
};

}  // namespace fake
