// A stand-in for libcuda.so.1. It keeps tensors in host memory and runs no kernels. The environment steers it:
//   FAKE_CUDA_VERSION  what cuDriverGetVersion gives
//   FAKE_CUDA_INIT     what cuInit returns
//   FAKE_CUDA_CARDS    each card's architecture, as in "75 90"
//   FAKE_CUDA_FAULT    which launch, counting from 1, leaves a sticky error
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace {

enum Result : int {
  success = 0,
  out_of_memory = 2,
  no_device = 100,
  invalid_context = 201,
  no_binary_for_gpu = 209,
  illegal_address = 700,
};

constexpr std::size_t memory_bytes = 1 << 20;

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

/// A context is the address of its card's entry.
std::vector<int>& cards() {
  static std::vector<int> list = [] {
    const char* value = std::getenv("FAKE_CUDA_CARDS");
    std::istringstream words(value != nullptr ? value : "90");
    return std::vector<int>(std::istream_iterator<int>(words), {});
  }();
  return list;
}

thread_local std::vector<int*> contexts;
std::atomic<int> launches{0};
std::atomic<Result> sticky{success};

Result status() { return contexts.empty() ? invalid_context : sticky.load(); }

template <class T>
Result give(T* to, T value, Result result = success) {
  if (result == success) *to = value;
  return result;
}

Result copy(void* to, const void* from, std::size_t bytes) {
  if (status() == success) std::memcpy(to, from, bytes);
  return status();
}

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) { return give(version, setting("FAKE_CUDA_VERSION", 13000)); }
int cuInit(unsigned) { return setting("FAKE_CUDA_INIT", cards().empty() ? no_device : success); }

int cuGetErrorName(int error, const char** name) {
  *name = error == illegal_address ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return *name != nullptr ? 0 : 1;
}
int cuGetErrorString(int error, const char** meaning) {
  *meaning = error == illegal_address ? "an illegal memory access was encountered" : nullptr;
  return *meaning != nullptr ? 0 : 1;
}

int cuDeviceGetCount(int* count) { return give(count, static_cast<int>(cards().size())); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int length, int device) {
  std::snprintf(name, length, "Fake %d", cards().at(device));
  return success;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int card = cards().at(device);
  return give(value, attribute == 75 ? card / 10 : attribute == 76 ? card % 10 : 4);
}

int cuDevicePrimaryCtxRetain(int** context, int device) { return give(context, &cards().at(device)); }
int cuCtxPushCurrent_v2(int* context) {
  contexts.push_back(context);
  return success;
}
int cuCtxPopCurrent_v2(int** context) {
  if (contexts.empty()) return invalid_context;
  *context = contexts.back();
  contexts.pop_back();
  return success;
}
int cuStreamCreate(void** stream, unsigned) { return give<void*>(stream, nullptr, status()); }
int cuStreamSynchronize(void*) { return status(); }

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  *free = memory_bytes / 2;
  return give(total, memory_bytes, status());
}
int cuMemAlloc_v2(void** address, std::size_t bytes) {
  if (status() != success) return status();
  if (bytes > memory_bytes / 2) return out_of_memory;
  // Fresh GPU memory is not zero.
  return give(address, std::memset(std::malloc(bytes), 0xab, bytes));
}
int cuMemFree_v2(void* address) {
  std::free(address);
  return status();
}
int cuMemsetD8Async(void* address, unsigned char value, std::size_t bytes, void*) {
  if (status() == success) std::memset(address, value, bytes);
  return status();
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void*) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, void*) { return copy(to, from, bytes); }

/// It takes only what the fake NVRTC has compiled for the current card.
int cuModuleLoadData(void** module, const char* image) {
  if (status() != success) return status();
  const bool fits = std::string(image).starts_with("--gpu-architecture=sm_" + std::to_string(*contexts.back()));
  return give<void*>(module, contexts.back(), fits ? success : no_binary_for_gpu);
}
int cuModuleGetFunction(void** entry, void* module, const char*) { return give(entry, module, status()); }
int cuFuncSetAttribute(void*, int, int) { return status(); }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, std::size_t) {
  return give(blocks, 1, status());
}
int cuTensorMapEncodeTiled() { return success; }

/// As on a GPU, the launch that faults succeeds itself, and every later call fails.
int cuLaunchKernel(void* entry, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                   void**) {
  if (status() != success) return status();
  if (entry != contexts.back()) return invalid_context;
  if (++launches == setting("FAKE_CUDA_FAULT", 0)) sticky = illegal_address;
  return success;
}
}
