// The part of the CUDA driver API that Tegula uses, loaded at run time so that building needs no toolkit.
// Types and constants follow cuda.h; the tests compare them with it where it is installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tegula::detail::cuda {

using Result = int;
using Context = struct ContextState*;
using StreamHandle = struct StreamState*;
using Module = struct ModuleState*;
using Entry = struct EntryState*;
using DevicePointer = std::byte*;

inline constexpr Result success = 0;
inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_no_device = 100;

inline constexpr int attribute_multiprocessor_count = 16;
inline constexpr int attribute_capability_major = 75;
inline constexpr int attribute_capability_minor = 76;
inline constexpr int entry_attribute_max_dynamic_shared_bytes = 8;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr int tensor_map_l2_promotion_128 = 2;
/// TMA only moves bits here, so the unsigned type of each size serves for all.
constexpr int tensor_map_type(int element_size) { return element_size == 8 ? 4 : element_size / 2; }
constexpr int tensor_map_swizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

struct alignas(128) TensorMap {
  std::byte opaque[128];
};

struct Driver {
  /// Null if there is no driver, or it will not start; `why_absent` then says why.
  static const Driver* find();
  static const std::string& why_absent();
  /// Whether its library is there, working or not.
  static bool is_installed();

  /// Throws an Error that says what was being done.
  void check(Result result, std::string_view doing) const;

  int version = 0;  // as in 13000
  int device_count = 0;

  Result (*get_error_name)(Result, const char**);
  Result (*get_error_string)(Result, const char**);
  Result (*device_get)(int*, int ordinal);
  Result (*device_get_name)(char*, int length, int device);
  Result (*device_get_attribute)(int*, int attribute, int device);
  Result (*primary_context_retain)(Context*, int device);
  Result (*context_push)(Context);
  Result (*context_pop)(Context*);
  Result (*stream_create)(StreamHandle*, unsigned flags);
  Result (*stream_synchronize)(StreamHandle);
  Result (*memory_get_info)(std::size_t* free, std::size_t* total);
  Result (*memory_allocate)(DevicePointer*, std::size_t);
  Result (*memory_free)(DevicePointer);
  Result (*memory_set)(DevicePointer, unsigned char, std::size_t, StreamHandle);
  Result (*copy_to_device)(DevicePointer, const void*, std::size_t, StreamHandle);
  Result (*copy_to_host)(void*, const std::byte*, std::size_t, StreamHandle);
  Result (*module_load)(Module*, const void* image);
  Result (*module_get_entry)(Entry*, Module, const char* name);
  Result (*entry_set_attribute)(Entry, int attribute, int value);
  Result (*resident_blocks)(int*, Entry, int threads, std::size_t shared_bytes);
  Result (*launch)(Entry, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, StreamHandle, void** parameters, void** extra);
  Result (*tensor_map_encode)(TensorMap*, int type, std::uint32_t rank, void* address, const std::uint64_t* extents,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                              int interleave, int swizzle, int l2_promotion, int fill);
};

/// Makes a context current, and puts back the thread's own afterwards: other CUDA code may share the thread.
class ContextScope {
 public:
  ContextScope(const Driver& driver, Context context) : driver_(driver) {
    driver.check(driver.context_push(context), "enter the GPU's context");
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    Context left = nullptr;
    driver_.context_pop(&left);
  }

 private:
  const Driver& driver_;
};

}  // namespace tegula::detail::cuda
