#include "bench/peers/onednn.hpp"

#include <array>
#include <cstdlib>
#include <memory>

#include "support/system.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

namespace detail = tegula::detail;

/// Calls into the C interface, and destroys what it has made.
class OneDnn {
 public:
  OneDnn() : library_(open()) {}
  OneDnn(const OneDnn&) = delete;
  OneDnn& operator=(const OneDnn&) = delete;
  ~OneDnn() {
    for (auto made = made_.rbegin(); made != made_.rend(); ++made) call(made->first + "_destroy", made->second);
  }

  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    int (*function)(Arguments...) = nullptr;
    library_.load_if_there(function, ("dnnl_" + name).c_str());
    if (function == nullptr) detail::fail("oneDNN has no dnnl_{}", name);
    if (const int status = function(arguments...)) detail::fail("oneDNN's dnnl_{} gave status {}", name, status);
  }

  template <class... Arguments>
  void* make(const std::string& kind, const std::string& maker, Arguments... arguments) {
    void* handle = nullptr;
    call(maker, &handle, arguments...);
    made_.emplace_back(kind, handle);
    return handle;
  }

 private:
  static detail::SharedLibrary open() {
    std::string reasons;
    auto library = detail::SharedLibrary::open(detail::environment("TEGULA_ONEDNN").value_or("libdnnl.so.3"), reasons);
    if (!library) detail::fail("{}; set TEGULA_ONEDNN to the path of libdnnl.so.3", reasons);
    return *library;
  }

  detail::SharedLibrary library_;
  std::vector<std::pair<std::string, void*>> made_;
};

}  // namespace

std::function<void()> onednn_matmul(detail::cpu::Target target, int threads, tegula::DType dtype, std::int64_t size,
                                    void* c, void* a, void* b) {
  // From dnnl_types.h.
  constexpr int cpu_engine = 1, in_order = 1, bf16_type = 2, f32_type = 3, source = 1, destination = 17, weights = 33;
  struct Binding {
    int role;
    void* memory;
  };
  constexpr std::array limits{"SSE41", "AVX2", "AVX512_CORE", "AVX512_CORE_BF16"};
  setenv("ONEDNN_MAX_CPU_ISA", limits.at(static_cast<std::size_t>(target.set)), 1);
  setenv("OMP_NUM_THREADS", std::to_string(threads).c_str(), 1);
  const auto dnn = std::make_shared<OneDnn>();
  void* engine = dnn->make("engine", "engine_create", cpu_engine, std::size_t{0});
  void* stream = dnn->make("stream", "stream_create", engine, in_order);
  const std::array<std::int64_t, 12> extents{size, size}, strides{size, 1};
  void* matrix = dnn->make("memory_desc", "memory_desc_create_with_strides", 2, extents.data(),
                           dtype == tegula::DType::f32 ? f32_type : bf16_type, strides.data());
  void* plan =
      dnn->make("primitive_desc", "matmul_primitive_desc_create", engine, matrix, matrix, nullptr, matrix, nullptr);
  void* matmul = dnn->make("primitive", "primitive_create", plan);
  const auto wrap = [&](void* data) { return dnn->make("memory", "memory_create", matrix, engine, data); };
  const std::array<Binding, 3> bindings{{{source, wrap(a)}, {weights, wrap(b)}, {destination, wrap(c)}}};
  return [=] {
    dnn->call("primitive_execute", matmul, stream, 3, bindings.data());
    dnn->call("stream_wait", stream);
  };
}

}  // namespace bench
