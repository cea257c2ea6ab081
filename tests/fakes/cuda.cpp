// A stand-in for libcuda.so.1, which keeps tensors in host memory. The environment steers it:
//   FAKE_CUDA_VERSION  what cuDriverGetVersion gives
//   FAKE_CUDA_INIT     what cuInit returns
//   FAKE_CUDA_CARDS    each card's architecture, as in "75 90"
//   FAKE_CUDA_MEMORY   a card's bytes, of which one allocation may take half
//   FAKE_CUDA_FAULT    which launch, counting from 1, leaves a sticky error when it runs
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>

#include "queues.hpp"

namespace {

using namespace fake;

enum Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  no_device = 100,
  invalid_context = 201,
  no_binary_for_gpu = 209,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  early_load = 719,  // a kernel loaded, before its wait, what another was still writing
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
  spoilt_capture = 999,  // a thread that is not relaxed made a query during a global capture
};

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

struct Context {
  int device;
  int architecture;
  Stream default_stream{};
};

struct Module {
  Context* context;
  std::string image;
};

/// Deques keep their elements in place, so addresses serve as handles.
struct State {
  State() {
    const char* value = std::getenv("FAKE_CUDA_CARDS");
    std::istringstream words(value != nullptr ? value : "90");
    for (int architecture = 0; words >> architecture; ++cards) add_context(cards, architecture);
  }
  Context& add_context(int device, int architecture) {
    Context& context = contexts.emplace_back(Context{device, architecture});
    context.default_stream.context = &context;
    return context;
  }

  const pid_t process = getpid();
  std::mutex mutex;
  int cards = 0;
  std::deque<Context> contexts;  // the primary ones first
  std::deque<Stream> streams;
  std::deque<Event> events;
  std::deque<Module> modules;
  std::deque<Entry> entries;
  std::map<char*, std::size_t> blocks;
  std::map<std::string, long, std::less<>> counts;
  Result sticky = success;
  Stream* global_capture = nullptr;
  const std::size_t memory_bytes = setting("FAKE_CUDA_MEMORY", 1 << 20);
  const int faulting_launch = setting("FAKE_CUDA_FAULT", 0);
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

// Not a vector, since calls come from destructors at exit.
thread_local Context* context_stack[16];
thread_local int context_depth = 0;
thread_local int capture_mode = 0;
Context* current() { return context_depth > 0 ? context_stack[context_depth - 1] : nullptr; }

/// Runs `action` if a context is current and healthy. What it returns, if anything, is the result.
template <class Action>
int call(Action action) {
  if (state().process != getpid()) std::abort();  // nothing is promised to the child of a fork
  const std::lock_guard lock(state().mutex);
  if (current() == nullptr) return invalid_context;
  if (state().sticky != success) return state().sticky;
  Result result = success;
  if constexpr (std::is_void_v<decltype(action())>) {
    action();
  } else {
    result = action();
  }
  return state().sticky != success ? state().sticky : result;
}

template <class T>
int give(T* to, T value) {
  *to = value;
  return success;
}

/// 1 is the legacy default stream too. 2 is the per-thread one, which is ordered with that as if they were one.
bool is_default(const Stream* handle) { return reinterpret_cast<std::uintptr_t>(handle) <= 2; }
Stream& stream_of(Stream* handle) { return is_default(handle) ? current()->default_stream : *handle; }

template <class Work>
Command command(Work work) {
  return [work] {
    if (state().sticky == success) work();
    return true;
  };
}

int enqueue(Stream* stream, Command work) {
  return call([&] {
    if (stream_of(stream).context != current()) return invalid_context;
    stream_of(stream).add(std::move(work));
    return success;
  });
}

template <class T>
int fill(T* address, T value, std::size_t count, Stream* stream) {
  return enqueue(stream, command([=] { std::fill_n(address, count, value); }));
}

Command command_of(const Call& launch) {
  const bool faults = ++state().counts["launches"] == state().faulting_launch;
  return command([=] { faults ? static_cast<void>(state().sticky = illegal_address) : launch.run(); });
}

int query(const std::function<Event()>& target) {
  return call([&] {
    if (state().global_capture != nullptr && capture_mode == 0) state().sticky = spoilt_capture;
    return target().reach() ? success : not_ready;
  });
}

int synchronize(const std::function<Event()>& target) {
  Event event;
  int result = call([&] { event = target(); });
  while (result == success && (result = query([&] { return event; })) == not_ready) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    result = success;
  }
  return result;
}

Event tail_of(Stream* stream) { return {&stream_of(stream), stream_of(stream).queued()}; }

int allocate(void** address, std::size_t bytes) {
  return call([&] {
    // Fresh GPU memory is not zero.
    *address = std::memset(std::aligned_alloc(256, (bytes + 255) / 256 * 256), 0xab, bytes);
    state().blocks[static_cast<char*>(*address)] = bytes;
    state().counts["bytes"] += static_cast<long>(bytes);
  });
}

/// At once, so that work which still uses the block shows under AddressSanitizer.
int release(void* address) {
  return call([&] {
    state().counts["bytes"] -= static_cast<long>(state().blocks.extract(static_cast<char*>(address)).mapped());
    std::free(address);
  });
}

struct LaunchConfig {
  unsigned sizes[7];
  Stream* stream;
  const int* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Entry* entry;
  unsigned sizes[7];
  void** arguments;
};

/// A node's handle is its index, from 1.
Graph::Node& add_node(std::size_t* handle, Graph* graph, const std::size_t* needs, std::size_t count) {
  Graph::Node& node = graph->nodes.emplace_back();
  for (std::size_t index = 0; index < count; ++index) node.needs.push_back(needs[index] - 1);
  *handle = graph->nodes.size();
  return node;
}

Result set_kernel(Graph::Node& node, const KernelNode& kernel) {
  node.call = Call(*kernel.entry, kernel.arguments);
  node.commands = {command([launch = *node.call] { launch.run(); })};
  return kernel.entry->context == current() ? success : invalid_context;
}

}  // namespace

extern "C" {

/// For tests: "launches", "chained launches", "events", "event records", "graphs", "chained edges", "bytes" or
/// "commands pending".
long fakeCudaCount(const char* what) {
  const std::lock_guard lock(state().mutex);
  state().counts["commands pending"] = 0;
  for (const Stream& stream : state().streams) state().counts["commands pending"] += std::ssize(stream.pending);
  return state().counts[what];
}

int cuGraphDestroy(Graph* graph) {
  delete graph;
  return success;
}

int cuDriverGetVersion(int* version) { return give(version, setting("FAKE_CUDA_VERSION", 13000)); }
int cuInit(unsigned) { return setting("FAKE_CUDA_INIT", state().cards == 0 ? no_device : success); }

int cuGetErrorName(int error, const char** name) {
  *name = error == illegal_address ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
  return *name != nullptr ? 0 : 1;
}
int cuGetErrorString(int error, const char** meaning) {
  *meaning = error == illegal_address ? "an illegal memory access was encountered" : nullptr;
  return *meaning != nullptr ? 0 : 1;
}

int cuDeviceGetCount(int* count) { return give(count, state().cards); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int length, int device) {
  std::snprintf(name, length, "Fake %d", state().contexts.at(device).architecture);
  return success;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int card = state().contexts.at(device).architecture;
  return give(value, attribute == 75 ? card / 10 : attribute == 76 ? card % 10 : 4);
}

int cuDevicePrimaryCtxRetain(Context** context, int device) { return give(context, &state().contexts.at(device)); }
int cuDevicePrimaryCtxRelease_v2(int) { return success; }
int cuDevicePrimaryCtxGetState(int, unsigned*, int* is_active) { return give(is_active, 1); }
int cuCtxGetCurrent(Context** context) { return give(context, current()); }
int cuCtxPushCurrent_v2(Context* context) { return give(&context_stack[context_depth++], context); }
int cuCtxPopCurrent_v2(Context** context) {
  return context_depth > 0 ? give(context, context_stack[--context_depth]) : invalid_context;
}
int cuCtxCreate_v2(Context** context, unsigned, int device) {
  const std::lock_guard lock(state().mutex);
  *context = &state().add_context(device, state().contexts.at(device).architecture);
  return cuCtxPushCurrent_v2(*context);
}
int cuCtxGetDevice(int* device) {
  return call([&] { *device = current()->device; });
}
int cuCtxGetId(Context* context, unsigned long long* id) {
  return give<unsigned long long>(id, reinterpret_cast<std::uintptr_t>(context));
}

int cuStreamCreate(Stream** stream, unsigned) {
  return call([&] { (*stream = &state().streams.emplace_back())->context = current(); });
}
int cuStreamDestroy_v2(Stream* stream) {
  return call([&] { stream->context = nullptr; });
}
int cuStreamGetCtx(Stream* stream, void** context) {
  return call([&] { *context = stream_of(stream).context; });
}
int cuStreamQuery(Stream* stream) {
  if (!is_default(stream) && stream->context == nullptr) return invalid_value;
  return query([&] { return tail_of(stream); });
}
int cuStreamSynchronize(Stream* stream) {
  if (!is_default(stream) && stream->captured) {
    stream->is_spoilt = true;
    return capture_unsupported;
  }
  return synchronize([&] { return tail_of(stream); });
}
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  Event now;
  const int result = call([&] { now = *event; });
  return result != success ? result : enqueue(stream, [now] { return now.reach(); });
}
int cuStreamWaitValue32_v2(Stream* stream, std::uint32_t* address, std::uint32_t value, unsigned) {
  return enqueue(stream, [=] { return __atomic_load_n(address, __ATOMIC_ACQUIRE) >= value; });
}
int cuStreamIsCapturing(Stream* stream, int* status) {
  return call([&] { *status = stream_of(stream).captured ? 1 : 0; });
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return success;
}
int cuStreamBeginCapture_v2(Stream* stream, int mode) {
  return call([&] {
    stream->captured.emplace();
    if (mode == 0) state().global_capture = stream;
  });
}
int cuStreamBeginCaptureToGraph(Stream* stream, Graph* graph, const std::size_t* needs, const void*, std::size_t count,
                                int mode) {
  stream->destination = graph;
  add_node(&stream->last_node, graph, needs, count);
  return cuStreamBeginCapture_v2(stream, mode);
}
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  return call([&] {
    *graph = stream->destination != nullptr ? std::exchange(stream->destination, nullptr) : new Graph{{{}}};
    (*graph)->nodes.back().commands = std::exchange(stream->captured, {}).value_or(std::vector<Command>());
    (*graph)->user_objects.swap(stream->capture.user_objects);
    (*graph)->allocates = std::exchange(stream->capture.allocates, false);
    if (state().global_capture == stream) state().global_capture = nullptr;
    if (!std::exchange(stream->is_spoilt, false)) return success;
    cuGraphDestroy(std::exchange(*graph, nullptr));
    return capture_invalidated;
  });
}

int cuStreamGetCaptureInfo_v2(Stream* stream, int* status, void*, Graph** graph, const std::size_t** last,
                              std::size_t* count) {
  if (graph != nullptr) *graph = &stream->capture;
  if (last != nullptr) *last = &stream->last_node;
  if (count != nullptr) *count = 1;
  return cuStreamIsCapturing(stream, status);
}
int cuUserObjectCreate(std::shared_ptr<void>** object, void* pointer, void (*destroy)(void*), unsigned, unsigned) {
  return give(object, new std::shared_ptr<void>(pointer, destroy));
}
int cuGraphRetainUserObject(Graph* graph, std::shared_ptr<void>* object, unsigned, unsigned) {
  graph->user_objects.push_back(*std::unique_ptr<std::shared_ptr<void>>(object));
  return success;
}
int cuCtxSynchronize() {
  std::vector<Stream*> streams{nullptr};
  int result = call([&] {
    for (Stream& stream : state().streams) {
      if (stream.context == current()) streams.push_back(&stream);
    }
  });
  for (Stream* stream : streams) result = result == success ? cuStreamSynchronize(stream) : result;
  return result;
}

int cuEventCreate(Event** event, unsigned) {
  return call([&] {
    *event = &state().events.emplace_back();
    ++state().counts["events"];
  });
}
int cuEventRecord(Event* event, Stream* stream) {
  return call([&] {
    *event = tail_of(stream);
    ++state().counts["event records"];
    return event->stream->context == current() ? success : invalid_context;
  });
}
int cuEventQuery(Event* event) {
  return query([&] { return *event; });
}
int cuEventSynchronize(Event* event) {
  return synchronize([&] { return *event; });
}
int cuEventElapsedTime(float* milliseconds, Event*, Event*) {
  return call([&] { *milliseconds = 1; });
}
int cuEventDestroy_v2(Event*) {
  return call([] { --state().counts["events"]; });
}

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return call([&] { *free = (*total = state().memory_bytes) / 2; });
}
int cuMemAlloc_v2(void** address, std::size_t bytes) {
  return bytes > state().memory_bytes / 2 ? out_of_memory : allocate(address, bytes);
}
int cuMemHostAlloc(void** address, std::size_t bytes, unsigned) { return allocate(address, bytes); }
/// Only in a capture, and the memory is never freed.
int cuMemAllocAsync(void** address, std::size_t bytes, Stream* stream) {
  stream->capture.allocates = true;
  return allocate(address, bytes);
}
int cuMemFreeAsync(void*, Stream*) { return success; }
int cuMemFree_v2(void* address) { return release(address); }
int cuMemFreeHost(void* address) { return release(address); }
int cuMemGetAddressRange_v2(char** base, std::size_t* bytes, char* address) {
  return call([&] {
    auto block = state().blocks.upper_bound(address);
    if (block == state().blocks.begin()) return not_found;
    std::tie(*base, *bytes) = *--block;
    return address < *base + *bytes ? success : not_found;
  });
}
int cuMemsetD8Async(std::uint8_t* to, std::uint8_t value, std::size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}
int cuMemsetD16Async(std::uint16_t* to, std::uint16_t value, std::size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}
int cuMemsetD32Async(std::uint32_t* to, std::uint32_t value, std::size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}
int cuMemcpyAsync(void* to, const void* from, std::size_t bytes, Stream* stream) {
  return enqueue(stream, command([=] { std::memcpy(to, from, bytes); }));
}

/// It takes only what the fake NVRTC or a fake tileiras has compiled for the current card.
int cuModuleLoadDataEx(Module** module, const char* image, unsigned, int*, void**) {
  return call([&] {
    const bool is_from_tileiras = std::string_view(image).starts_with("\177ELF");
    *module = &state().modules.emplace_back(Module{current(), is_from_tileiras ? image + 4 : image});
    const std::string wanted = "--gpu-architecture=sm_" + std::to_string(current()->architecture);
    return (*module)->image.starts_with(wanted) ? success : no_binary_for_gpu;
  });
}
int cuModuleUnload(Module*) { return success; }
int cuModuleGetFunction(Entry** entry, Module* module, const char* name) {
  return call([&] {
    const std::size_t at = module->image.find(std::string(" ") + name + "(");
    if (at == std::string::npos) return not_found;
    const std::string signature = module->image.substr(at, module->image.find('{', at) - at);
    *entry = &state().entries.emplace_back(Entry{module->context, name, signature});
    return success;
  });
}
int cuFuncGetAttribute(int* value, int, Entry*) { return give(value, 0); }
int cuFuncSetAttribute(Entry*, int, int) { return success; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Entry*, int, std::size_t) { return give(blocks, 1); }
int cuTensorMapEncodeTiled() { return success; }

int cuLaunchKernelEx(const LaunchConfig* config, Entry* entry, void** arguments, void**) {
  return call([&] {
    Stream& stream = stream_of(config->stream);
    if (entry->context != current() || stream.context != current()) return invalid_context;
    const Call launch(*entry, arguments);
    auto chain = std::move(stream.chain);
    if (config->attribute_count == 0) {
      chain.clear();
    } else {
      if (current()->architecture < 90 || config->attributes[0] != 6) return invalid_value;
      ++state().counts["chained launches"];
    }
    std::erase_if(chain, [&](const auto& link) { return link.first <= stream.done; });
    for (const auto& [number, earlier] : chain) {
      if (launch.reads_early_from(earlier)) state().sticky = early_load;
    }
    stream.add(command_of(launch));
    chain.emplace_back(stream.queued(), launch);
    stream.chain = std::move(chain);
    return success;
  });
}

int cuGraphCreate(Graph** graph, unsigned) { return give(graph, new Graph); }
int cuGraphExecDestroy(Graph* graph) { return cuGraphDestroy(graph); }
int cuGraphAddEmptyNode(std::size_t* node, Graph* graph, const std::size_t* needs, std::size_t count) {
  return call([&] { add_node(node, graph, needs, count); });
}
int cuGraphAddKernelNode_v2(std::size_t* node, Graph* graph, const std::size_t* needs, std::size_t count,
                            const KernelNode* kernel) {
  return call([&] { return set_kernel(add_node(node, graph, needs, count), *kernel); });
}
int cuGraphAddChildGraphNode(std::size_t* node, Graph* graph, const std::size_t* needs, std::size_t count,
                             Graph* child) {
  if (child->allocates) return not_supported;
  return call([&] { add_node(node, graph, needs, count).commands = child->in_order(); });
}
int cuGraphAddDependencies_v2(Graph* graph, const std::size_t* from, const std::size_t* to, const void*, std::size_t) {
  return call([&] {
    Graph::Node& node = graph->nodes.at(*to - 1);
    node.needs.push_back(*from - 1);
    node.is_chained = true;
    ++state().counts["chained edges"];
    return node.call && graph->nodes.at(*from - 1).call ? success : invalid_value;
  });
}
int cuGraphInstantiateWithFlags(Graph** exec, Graph* graph, unsigned long long) {
  return call([&] {
    if (graph->has_hazard()) return early_load;
    *exec = new Graph(*graph);
    ++state().counts["graphs"];
    return success;
  });
}
int cuGraphExecKernelNodeSetParams_v2(Graph* exec, std::size_t node, const KernelNode* kernel) {
  return call([&] {
    const Result result = set_kernel(exec->nodes.at(node - 1), *kernel);
    return exec->has_hazard() ? early_load : result;
  });
}
int cuGraphLaunch(Graph* exec, Stream* stream) {
  return call([&] {
    for (Command& work : exec->in_order()) stream_of(stream).add(std::move(work));
    if (!exec->user_objects.empty()) stream_of(stream).add([held = exec->user_objects] { return true; });
  });
}
}
