// What a device must provide, and the memory that it hands out.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <tegula/device.hpp>

#include "support/integers.hpp"

namespace tegula::detail {

struct PreparedLaunch;

/// The first check that failed in a kernel.
struct Failure {
  int check = 0;
  i64 index = 0;
  i64 count = 0;
};

/// Any thread may call any function. A device does its work in the order of the calls.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  static Backend& of(Device device) { return *device.backend_; }
  Device device() { return Device(*this); }

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;

  /// Zero-filled, and aligned to 16 bytes at least. `bytes` is positive.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  virtual void release(std::byte* address) noexcept = 0;
  virtual void write(std::byte* address, const void* from, std::size_t bytes) = 0;
  virtual void read(const std::byte* address, void* to, std::size_t bytes) = 0;

  /// Runs every program of the launch, which has at least one, and waits for them.
  virtual std::optional<Failure> run(const PreparedLaunch& launch) = 0;
};

/// One allocation on a device.
class Buffer {
 public:
  Buffer(Backend& backend, std::size_t bytes)
      : backend_(backend), address_(bytes > 0 ? backend.allocate(bytes) : nullptr), bytes_(bytes) {}
  /// Memory that `owner` frees.
  Buffer(Backend& backend, std::byte* address, std::size_t bytes, std::shared_ptr<const void> owner)
      : backend_(backend), address_(address), bytes_(bytes), owner_(std::move(owner)), is_borrowed_(true) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (address_ != nullptr && !is_borrowed_) backend_.release(address_);
  }

  Backend& backend() const { return backend_; }
  std::byte* address() const { return address_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Backend& backend_;
  std::byte* address_;
  std::size_t bytes_;
  std::shared_ptr<const void> owner_;
  bool is_borrowed_ = false;
};

}  // namespace tegula::detail
