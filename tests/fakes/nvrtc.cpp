// A stand-in for NVRTC, whose cubin is the option that names the architecture, then the source.
// The environment steers it:
//   FAKE_NVRTC_MAJOR  its version
//   FAKE_NVRTC_MOOD   "failing" for an error, or "silent" for success with no log and no cubin
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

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

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = std::stoi(setting("FAKE_NVRTC_MAJOR", "12"));
  *minor = 99;
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = 2;
  return 0;
}
int nvrtcGetSupportedArchs(int* architectures) {
  architectures[0] = 80;
  architectures[1] = 90;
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
      "ptxas info    : Used 24 registers\n";
  for (int index = 0; index < count; ++index) {
    if (std::string_view(options[index]).starts_with("--gpu-architecture="))
      program->cubin = options[index] + ("\n" + program->source) + '\0';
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
