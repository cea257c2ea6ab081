// A stand-in for NVRTC, whose cubin is the option that names the architecture, then the source and ptxas's note.
// A file named `release` beside a copy gives its version and architectures, as in "12 4 80 90". The environment has:
//   FAKE_NVRTC_MAJOR  its version otherwise
//   FAKE_NVRTC_MOOD   "failing" for an error, or "silent" for success with no log and no cubin
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

namespace {

struct Program {
  std::string source;
  std::string log;
  std::string cubin;
};

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::vector<int> release() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&release), &own);
  std::ifstream file(std::filesystem::path(own.dli_fname).replace_filename("release"));
  if (!file) return {std::stoi(setting("FAKE_NVRTC_MAJOR", "12")), 99, 80, 90, 100};
  return {std::istream_iterator<int>(file), {}};
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = release()[0];
  *minor = release()[1];
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = static_cast<int>(release().size()) - 2;
  return 0;
}
int nvrtcGetSupportedArchs(int* architectures) {
  const std::vector<int> numbers = release();
  std::copy(numbers.begin() + 2, numbers.end(), architectures);
  return 0;
}
const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_COMPILATION"; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char* const*,
                       const char* const*) {
  *program = new Program{source, "", ""};
  return 0;
}
int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  const std::string mood = setting("FAKE_NVRTC_MOOD", "");
  if (mood == "silent") return 0;
  if (mood == "failing") {
    program->log = "catastrophic error: out of ink";
    return 6;
  }
  program->log =
      "ptxas info    : Function properties for kernel\n"
      "    8 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads\n"
      "ptxas info    : Used ";
  // Warps that hand registers to each other must start with many.
  program->log += program->source.find("setmaxnreg.inc") != std::string::npos ? "168 registers\n" : "24 registers\n";
  for (int index = 0; index < count; ++index) {
    if (std::string_view(options[index]).starts_with("--gpu-architecture="))
      program->cubin = options[index] + ("\n" + program->source) + "Cuda compilation tools, release " +
                       std::to_string(release()[0]) + ".0" + '\0';
  }
  return 0;
}

int nvrtcGetProgramLogSize(Program* program, std::size_t* size) {
  *size = program->log.size() + 1;
  return 0;
}
int nvrtcGetProgramLog(Program* program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return 0;
}
int nvrtcGetCUBINSize(Program* program, std::size_t* size) {
  *size = program->cubin.size();
  return 0;
}
int nvrtcGetCUBIN(Program* program, char* cubin) {
  program->cubin.copy(cubin, program->cubin.size());
  return 0;
}
}
