#include "bench/general/twins.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "support/text.hpp"

namespace bench::general {
namespace {

/// Where each operand lies in the shared memory.
std::vector<i64> offsets_of(const Problem& problem) {
  std::vector<i64> offsets;
  i64 end = 0;
  for (const Operand& operand : problem.operands()) {
    offsets.push_back(end);
    end += (operand.bytes() + 255) / 256 * 256;
  }
  if (end > SharedMemory::size) tg::detail::fail("the operands' {} bytes are too many to share with Python", end);
  return offsets;
}

nlohmann::json description_of(const Twins::Entry& entry) {
  nlohmann::json description{{"twin", entry.which->twin}};
  for (const Variant& variant : entry.problem->variants()) description["tiles"].push_back(variant.name);
  const std::vector<i64> offsets = offsets_of(*entry.problem);
  auto offset = offsets.begin();
  for (const Operand& operand : entry.problem->operands()) {
    description["operands"].push_back(
        {{"name", operand.name},
         {"role", std::array{"input", "output", "accumulator"}[static_cast<int>(operand.role)]},
         {"dtype", tg::name_of(operand.data.dtype)},
         {"shape", std::vector<i64>(operand.data.shape.begin(), operand.data.shape.end())},
         {"offset", *offset++},
         {"relative", operand.bound.relative},
         {"of_scale", operand.bound.of_scale}});
  }
  return description;
}

}  // namespace

SharedMemory::SharedMemory() : descriptor_(memfd_create("tegula-bench", 0)) {
  void* mapping = descriptor_ >= 0 && ftruncate(descriptor_, size) == 0
                      ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0)
                      : MAP_FAILED;
  address_ = static_cast<std::byte*>(mapping);
  if (mapping != MAP_FAILED) return;
  const int error = errno;
  close(descriptor_);
  tg::detail::fail("cannot make memory to share with Python: {}", std::strerror(error));
}

SharedMemory::~SharedMemory() {
  munmap(address_, size);
  close(descriptor_);
}

Twins::Twins(const std::string& device, const std::string& script)
    : process_(script, nlohmann::json{{"device", device}, {"memory", memory_.descriptor()}}.dump(),
               "PyTorch with CUDA and Triton") {}

void Twins::compile(std::span<const Entry> entries, int compute_capability, int multiprocessors) const {
  auto cases = nlohmann::json::array();
  for (const Entry& entry : entries) cases.push_back(description_of(entry));
  process_.ask({{"compile", cases}, {"capability", compute_capability}, {"multiprocessors", multiprocessors}});
}

Twins::Choice Twins::prepare(const Entry& entry) const {
  share(*entry.problem, true);
  const nlohmann::json answer = process_.ask({{"prepare", description_of(entry)}});
  return {answer.at("name").get<std::string>(), answer.at("times").get<std::string>(),
          answer.at("failures").get<std::vector<std::string>>()};
}

void Twins::check(const Problem& problem) const {
  share(problem, false);
  const auto mismatch = process_.ask({{"check", true}}).at("mismatch").get<std::string>();
  if (!mismatch.empty()) tg::detail::fail("{}", mismatch);
}

void Twins::share(const Problem& problem, bool inputs) const {
  const std::vector<i64> offsets = offsets_of(problem);
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const Operand& operand = problem.operands()[i];
    if ((operand.role == Operand::Role::input) == inputs) operand.download(memory_.address() + offsets[i]);
  }
}

}  // namespace bench::general
