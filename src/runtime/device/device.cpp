// What can be asked of a Device, whichever back end it has.
#include "runtime/device/backend.hpp"
#include "runtime/scheduling/progress.hpp"

namespace tegula {

using namespace detail;

std::string Device::name() const {
  const std::string name = backend_->name();
  return generator_ == Generator::own ? name : "tileir" + name.substr(std::string_view("cuda").size());
}

std::string Device::description() const {
  return backend_->description() + (generator_ == Generator::own ? "" : ", through Tile IR");
}

bool Device::is_gpu() const { return backend_->is_gpu(); }
int Device::multiprocessors() const { return backend_->multiprocessors(); }
int Device::compute_capability() const { return backend_->compute_capability(); }

void Device::synchronize() const {
  SchedulerLock lock;
  const std::vector<Queue*> queues = backend_->queues;
  lock.unlock();
  finish_queues(queues);
}

void Device::set_dependent_launch(bool is_on) const { backend_->chains_launches = is_on; }

MemoryStats Device::memory_stats() const { return backend_->pool().stats(); }
void Device::set_memory_limit(std::size_t bytes) const { backend_->pool().set_limit(bytes); }

void Device::release_cached_memory() const {
  backend_->pool().release_cached();
  backend_->pinned_pool().release_cached();
}

}  // namespace tegula
