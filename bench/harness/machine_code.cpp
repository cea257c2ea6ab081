#include "bench/harness/machine_code.hpp"

#include <elf.h>

#include "backends/cuda/compile.hpp"
#include "runtime/launch/launch.hpp"

namespace bench {
namespace {

template <class Record>
Record record_at(const std::string& bytes, std::size_t offset) {
  Record record{};
  bytes.copy(reinterpret_cast<char*>(&record), sizeof record, offset);
  return record;
}

}  // namespace

std::string machine_code(const tegula::Launch& launch, tegula::detail::cuda::Target target) {
  using namespace tegula::detail;
  const PreparedLaunch prepared = prepare(launch);
  const ir::Function& function = prepared.kernel->function();
  const std::string& cubin =
      cuda::compile(cuda::generate(function, prepared.specialization, target), target, function.name).cubin;
  const auto file = record_at<Elf64_Ehdr>(cubin, 0);
  std::string code;
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    const auto section = record_at<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize);
    if (section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_EXECINSTR) != 0)
      code += cubin.substr(section.sh_offset, section.sh_size);
  }
  return code;
}

}  // namespace bench
