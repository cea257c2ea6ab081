// The Python process that runs the Triton twins, and checks both sides against PyTorch.
#pragma once

#include <span>

#include "bench/general/problem.hpp"
#include "bench/peers/python_peer.hpp"

namespace bench::general {

/// Memory that a child process can map, if it starts later.
class SharedMemory {
 public:
  SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  /// Only the pages that are touched exist.
  static constexpr i64 size = i64{1} << 30;
  int descriptor() const { return descriptor_; }
  std::byte* address() const { return address_; }

 private:
  int descriptor_;
  std::byte* address_;
};

class Twins {
 public:
  /// `device` is PyTorch's name for it.
  explicit Twins(const std::string& device, const std::string& script = "general_peer.py");

  struct Entry {
    const Case* which;
    const Problem* problem;
  };
  /// Fills Triton's cache, on all cores.
  void compile(std::span<const Entry> entries, int compute_capability, int multiprocessors) const;

  struct Choice {
    std::string name;   // of the fastest variant that is right; empty if there is none
    std::string times;  // of each tile size's fastest
    std::vector<std::string> failures;
  };
  /// Hands over the inputs, and has the reference computed and the twins checked and timed. The process then times the
  /// chosen one when it is asked for turns.
  Choice prepare(const Entry& entry) const;
  /// Throws unless the outputs of the problem that was last prepared are the reference's.
  void check(const Problem& problem) const;

  const PythonProcess& process() const { return process_; }

 private:
  void share(const Problem& problem, bool inputs) const;

  SharedMemory memory_;
  PythonProcess process_;
};

}  // namespace bench::general
