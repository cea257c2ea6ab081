#include "python_objects.hpp"

#include <mutex>
#include <utility>

namespace tegula::detail::python {
namespace {

// Workers must not wait for the GIL. They could deadlock with its holder, or be ended by the interpreter's exit.
struct Dropped {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::atomic<bool> has_any{false};
  bool is_stopped = false;
};

Dropped& dropped() {
  static auto* const instance = new Dropped;  // never destroyed, since workers never end
  return *instance;
}

void drop(PyObject* object) {
  const std::lock_guard lock(dropped().mutex);
  if (dropped().is_stopped) return;
  dropped().objects.push_back(object);
  // If Python's queue is full, the next call of a kernel releases them.
  if (!dropped().has_any.exchange(true)) Py_AddPendingCall([](void*) { return release_dropped(), 0; }, nullptr);
}

}  // namespace

std::shared_ptr<const void> shared_reference(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

void release_dropped() {
  if (!dropped().has_any) return;
  std::unique_lock lock(dropped().mutex);
  const std::vector<PyObject*> objects = std::exchange(dropped().objects, {});
  dropped().has_any = false;
  lock.unlock();
  for (PyObject* object : objects) Py_DECREF(object);
}

void stop_releasing() {
  release_dropped();
  const std::lock_guard lock(dropped().mutex);
  dropped().is_stopped = true;
}

void raise(const Error& error) {
  if (PyErr_Occurred() != nullptr) return;  // the KeyboardInterrupt that caused it
  const char* name = dynamic_cast<const InternalError*>(&error) != nullptr ? "InternalError" : "Error";
  const nb::object type = dynamic_cast<const WrongType*>(&error) != nullptr
                              ? nb::borrow(PyExc_TypeError)
                              : nb::module_::import_("tegula._types").attr(name);
  // Unlike PyErr_SetString, this takes a message that is not UTF-8, as a file's name may not be.
  PyErr_Format(type.ptr(), "%s", error.what());
}

nb::object library_helper(const char* name) {
  // This avoids a static initialiser, whose guard another thread could wait for while holding the GIL.
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("tegula._libraries").release().ptr();
  return nb::handle(module).attr(name);
}

}  // namespace tegula::detail::python
