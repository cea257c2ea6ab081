#include "support/threads.hpp"

#include <pthread.h>

namespace tegula::detail {
namespace {

int generation = 0;
constinit std::mutex across_fork;

void register_handlers() {
  const auto in_child = [] {
    ++generation;
    across_fork.unlock();
  };
  [[maybe_unused]] static const int is_registered =
      pthread_atfork([] { across_fork.lock(); }, [] { across_fork.unlock(); }, in_child);
}

}  // namespace

int fork_generation() {
  register_handlers();
  return generation;
}

std::mutex& mutex_held_across_fork() {
  register_handlers();
  return across_fork;
}

}  // namespace tegula::detail
