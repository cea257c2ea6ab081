// A stand-in for a profiler, which NVTX loads if NVTX_INJECTION64_PATH names it. It lists the ranges that it is shown.
#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <string>

namespace {

std::string& ranges() {
  static std::string list;
  return list;
}

int push(const char* name) {
  ranges().append("<").append(name);
  return 0;
}

int pop() {
  ranges() += '>';
  return 0;
}

}  // namespace

extern "C" const char* fakeRanges() { return ranges().c_str(); }

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned size = 0;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS));
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &size);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&pop);
  return 1;
}
#endif
