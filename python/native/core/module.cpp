// tegula._native, and its functions that are not about one array.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cstdio>

#include "../kernels/definitions.hpp"
#include "call.hpp"
#include "foreign_array.hpp"
#include "tensor.hpp"
#include "user_function.hpp"

namespace tegula::detail::python {
namespace {

std::vector<std::string> strings_of(const std::vector<nb::bytes>& list) {
  std::vector<std::string> strings;
  for (const nb::bytes& bytes : list) strings.push_back(string_of(bytes));
  return strings;
}

void on_each_gpu(void (*action)(Device)) {
  const std::vector<Device> gpus(gpus_in_use().begin(), gpus_in_use().end());
  const nb::gil_scoped_release unlocked;
  for (const Device gpu : gpus) action(gpu);
}

void stop() {
  constexpr int most = 16;  // a lost context fails for ever
  for (int printed = 0; printed < most; ++printed) {
    try {
      on_each_gpu(interop::synchronize);
      break;
    } catch (const Error& error) {
      std::fprintf(stderr, "tegula: work failed, and no later call raised that: %s\n", error.what());
    }
  }
  interop::set_interrupt_test(nullptr);
  stop_releasing();
}

/// Python acts on Ctrl-C only when asked, and what it raises stays pending until the call returns.
bool is_interrupted() {
  if (gettid() != getpid()) return false;  // it handles signals on the main thread alone
  const nb::gil_scoped_acquire locked;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

void define_module(nb::module_& module) {
  static constexpr Bridge bridge{interop::synchronize, call};
  connected_bridge = &bridge;
  interop::set_interrupt_test(is_interrupted);
  module.attr("_bridge") = nb::steal(PyCapsule_New(const_cast<Bridge*>(&bridge), bridge_name, nullptr));
  module.attr("__version__") = TEGULA_VERSION;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise(error);
    }
  });

  module.def(
      "synchronize", [] { on_each_gpu(interop::synchronize); },
      "Waits for the GPUs that Tegula has used, and raises the first failure of a kernel that has not been raised "
      "yet.");
  module.def(
      "release_cached_memory", [] { on_each_gpu([](Device gpu) { gpu.release_cached_memory(); }); },
      "Gives back the GPU memory that Tegula keeps for temporaries and Tensors.");
  module.def("_stop", stop);
  module.def("_forget_gpus", forget_gpus);
  module.def("_set_package_folders",
             [](const std::vector<nb::bytes>& folders) { interop::set_package_folders(strings_of(folders)); });
  module.def("_run_command", [](const std::vector<nb::bytes>& arguments, const nb::bytes& prefix) {
    return interop::run_command(strings_of(arguments), string_of(prefix));
  });
  define_tensor(module);
  define_user_function(module);
  define_elementwise(module);
  define_rows(module);
  define_matmuls(module);
  define_attention(module);
  define_block_scaled(module);
  define_training(module);
  define_layers(module);
  define_quantized(module);
  define_selection(module);
}

}  // namespace
}  // namespace tegula::detail::python

NB_MODULE(_native, module) { tegula::detail::python::define_module(module); }
