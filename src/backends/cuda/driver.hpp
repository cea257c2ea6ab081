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
using StreamHandle = struct QueueState*;
using EventHandle = struct EventState*;
using GraphHandle = struct GraphDescription*;
using GraphNode = struct GraphNodeState*;
using GraphExec = struct GraphExecState*;
using UserObject = struct UserObjectState*;
using Module = struct ModuleState*;
using Entry = struct EntryState*;
using DevicePointer = std::byte*;

inline constexpr Result success = 0;
inline constexpr Result error_out_of_memory = 2;
inline constexpr Result error_not_initialised = 3;
inline constexpr Result error_no_device = 100;
inline constexpr Result error_not_ready = 600;
/// Not the driver's: every call gives it in the child of a fork.
inline constexpr Result error_forked = -1;
/// Whether a call that failed so may succeed later: it is not ready, memory is short, or someone is capturing.
constexpr bool is_passing(Result result) {
  return result == error_not_ready || result == error_out_of_memory || (result >= 900 && result <= 908);
}

inline constexpr int attribute_multiprocessor_count = 16;
inline constexpr int attribute_capability_major = 75;
inline constexpr int attribute_capability_minor = 76;
inline constexpr int entry_attribute_static_shared_bytes = 1;
inline constexpr int entry_attribute_max_dynamic_shared_bytes = 8;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr std::uintptr_t stream_per_thread = 2;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned host_memory_portable_and_mapped = 1 | 2;
inline constexpr int capture_relaxed = 2;
inline constexpr unsigned user_object_no_destructor_sync = 1;
inline constexpr unsigned user_object_move = 1;
inline constexpr int launch_attribute_programmatic = 6;
inline constexpr int jit_error_log = 5;
inline constexpr int jit_error_log_bytes = 6;
inline constexpr int tensor_map_l2_promotion_128 = 2;
/// TMA adds only f32 here, and otherwise moves bits. So u8, u16, f32 and u64 serve for all.
constexpr int tensor_map_type(int element_size) {
  return element_size == 8 ? 4 : element_size == 4 ? 7 : element_size / 2;
}
/// A load of this type rounds each f32.
inline constexpr int tensor_map_tf32 = 11;
constexpr int tensor_map_swizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

struct alignas(128) TensorMap {
  std::byte opaque[128];
};

struct Dimensions {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  Dimensions grid;
  Dimensions block;
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNodeParameters {
  Entry entry;
  Dimensions grid;
  Dimensions block;
  unsigned shared_bytes;
  void** arguments;
  void** extra = nullptr;
  void* library_kernel = nullptr;
  Context context = nullptr;
};

/// From a kernel's trigger to the start of the next.
struct ProgrammaticEdge {
  unsigned char from_port = 1;
  unsigned char to_port = 0;
  unsigned char type = 1;
  unsigned char reserved[5]{};
};

struct Driver {
  /// Null if there is no driver, or it will not start; `why_absent` then says why.
  static const Driver* find();
  static const std::string& why_absent();
  /// Whether its library is there, working or not.
  static bool is_installed();

  /// Throws an Error that says what was being done.
  void check(Result result, std::string_view doing) const;

  /// As in "13.0".
  std::string version_name() const;
  /// Whether it loads code that was compiled by that major version of CUDA.
  bool loads_code_of(int major) const { return major <= version / 1000; }

  int version = 0;  // as in 13000
  int device_count = 0;
  bool is_disconnected = false;  // by a fork

  Result (*get_error_name)(Result, const char**);
  Result (*get_error_string)(Result, const char**);
  Result (*device_get)(int*, int ordinal);
  Result (*device_get_name)(char*, int length, int device);
  Result (*device_get_attribute)(int*, int attribute, int device);
  Result (*primary_context_retain)(Context*, int device);
  Result (*primary_context_release)(int device);
  Result (*primary_context_state)(int device, unsigned* flags, int* is_active);
  Result (*context_current)(Context*);
  Result (*context_push)(Context);
  Result (*context_pop)(Context*);
  Result (*context_device)(int*);
  Result (*context_id)(Context, unsigned long long*);
  Result (*context_synchronize)();

  Result (*stream_create)(StreamHandle*, unsigned flags);
  Result (*stream_destroy)(StreamHandle);
  Result (*stream_context)(StreamHandle, Context*);
  Result (*stream_query)(StreamHandle);
  Result (*stream_synchronize)(StreamHandle);
  Result (*stream_wait)(StreamHandle, EventHandle, unsigned flags);
  Result (*stream_is_capturing)(StreamHandle, int*);
  Result (*swap_capture_mode)(int* mode);
  Result (*capture_begin)(StreamHandle, int mode);
  /// Null before CUDA 12.3.
  Result (*capture_into)(StreamHandle, GraphHandle, const GraphNode* needs, const void* edges, std::size_t, int mode);
  Result (*capture_end)(StreamHandle, GraphHandle*);
  Result (*capture_info)(StreamHandle, int* status, std::uint64_t* id, GraphHandle*, const GraphNode**, std::size_t*);
  Result (*event_create)(EventHandle*, unsigned flags);
  Result (*event_record)(EventHandle, StreamHandle);
  Result (*event_query)(EventHandle);
  Result (*event_synchronize)(EventHandle);
  Result (*event_milliseconds)(float*, EventHandle start, EventHandle end);
  Result (*event_destroy)(EventHandle);

  Result (*memory_get_info)(std::size_t* free, std::size_t* total);
  Result (*memory_allocate)(DevicePointer*, std::size_t);
  Result (*memory_free)(DevicePointer);
  Result (*memory_range)(DevicePointer* base, std::size_t* bytes, DevicePointer);
  Result (*pinned_allocate)(std::byte**, std::size_t, unsigned flags);
  Result (*pinned_free)(std::byte*);
  Result (*memory_set)(DevicePointer, unsigned char, std::size_t, StreamHandle);
  Result (*memory_set_16)(DevicePointer, unsigned short, std::size_t count, StreamHandle);
  Result (*memory_set_32)(DevicePointer, unsigned, std::size_t count, StreamHandle);
  Result (*copy)(std::byte* to, const std::byte* from, std::size_t, StreamHandle);

  Result (*graph_create)(GraphHandle*, unsigned flags);
  Result (*graph_destroy)(GraphHandle);
  Result (*graph_add_kernel)(GraphNode*, GraphHandle, const GraphNode* needs, std::size_t, const KernelNodeParameters*);
  Result (*graph_add_empty)(GraphNode*, GraphHandle, const GraphNode* needs, std::size_t);
  Result (*graph_add_child)(GraphNode*, GraphHandle, const GraphNode* needs, std::size_t, GraphHandle child);
  /// Null before CUDA 12.3.
  Result (*graph_add_edges)(GraphHandle, const GraphNode* from, const GraphNode* to, const ProgrammaticEdge*,
                            std::size_t);
  Result (*graph_instantiate)(GraphExec*, GraphHandle, unsigned long long flags);
  Result (*graph_update_kernel)(GraphExec, GraphNode, const KernelNodeParameters*);
  Result (*graph_launch)(GraphExec, StreamHandle);
  Result (*graph_exec_destroy)(GraphExec);
  Result (*user_object_create)(UserObject*, void* pointer, void (*destroy)(void*), unsigned count, unsigned flags);
  Result (*graph_retain_user_object)(GraphHandle, UserObject, unsigned count, unsigned flags);

  Result (*module_load)(Module*, const void* image, unsigned option_count, int* options, void** values);
  Result (*module_unload)(Module);
  /// Null before CUDA 12.4.
  Result (*entry_parameter)(Entry, std::size_t index, std::size_t* offset, std::size_t* bytes);
  Result (*module_get_entry)(Entry*, Module, const char* name);
  Result (*entry_get_attribute)(int*, int attribute, Entry);
  Result (*entry_set_attribute)(Entry, int attribute, int value);
  Result (*resident_blocks)(int*, Entry, int threads, std::size_t shared_bytes);
  Result (*launch)(const LaunchConfig*, Entry, void** parameters, void** extra);
  Result (*tensor_map_encode)(TensorMap*, int type, std::uint32_t rank, void* address, const std::uint64_t* extents,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                              int interleave, int swizzle, int l2_promotion, int fill);
};

/// Makes a context current, and puts back the thread's own afterwards: other CUDA code may share the thread.
/// If that fails, so does the call that needed it.
class ContextScope {
 public:
  [[gnu::hot]] ContextScope(const Driver& driver, Context context) noexcept : driver_(driver) {
    Context current = nullptr;
    is_pushed_ =
        (driver.context_current(&current) != success || current != context) && driver.context_push(context) == success;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    Context left = nullptr;
    if (is_pushed_) driver_.context_pop(&left);
  }

 private:
  const Driver& driver_;
  bool is_pushed_;
};

/// For calls that wait or allocate. While another library captures a graph, the driver would by default refuse those,
/// and spoil its capture.
class RelaxedScope {
 public:
  RelaxedScope(const Driver& driver, Context context) noexcept : context_(driver, context), driver_(driver) {
    driver.swap_capture_mode(&mode_);
  }
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;
  ~RelaxedScope() { driver_.swap_capture_mode(&mode_); }

 private:
  ContextScope context_;
  const Driver& driver_;
  int mode_ = capture_relaxed;
};

/// The driver repeats a pattern of at most 32 bits.
constexpr bool can_set_memory(int element_size, std::uint64_t bits) {
  return element_size <= 4 || bits >> 32 == (bits & UINT32_MAX);
}

}  // namespace tegula::detail::cuda
