// Kernels that users wrote by hand.
#include <elf.h>

#include <cstring>

#include "backends/cuda/nvrtc.hpp"
#include "backends/driver/cuda_backend.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/operations/node.hpp"
#include "support/text.hpp"

namespace tegula {
namespace detail {
namespace {

/// The driver is not told an image's length, so it would read past the end of one that is cut short.
bool is_whole_cubin(const std::string& bytes) {
  Elf64_Ehdr file{};
  if (bytes.size() < sizeof file || !bytes.starts_with(ELFMAG)) return false;
  std::memcpy(&file, bytes.data(), sizeof file);
  const auto fits = [&](u64 offset, u64 size) { return offset <= bytes.size() && size <= bytes.size() - offset; };
  if (!fits(file.e_shoff, file.e_shnum * sizeof(Elf64_Shdr)) || !fits(file.e_phoff, file.e_phnum * sizeof(Elf64_Phdr)))
    return false;
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    Elf64_Shdr section{};
    std::memcpy(&section, &bytes[file.e_shoff + index * sizeof section], sizeof section);
    if (section.sh_type == SHT_PROGBITS && !fits(section.sh_offset, section.sh_size)) return false;
  }
  return true;
}

cuda::Dimensions dimensions_of(const Shape& extents, std::string_view what, const std::string& entry) {
  const auto is_bad = [](i64 extent) { return extent < 1 || extent > INT32_MAX; };
  if (extents.rank() < 1 || extents.rank() > 3 || std::any_of(extents.begin(), extents.end(), is_bad)) {
    fail("cannot launch {}: its {} is {}, but needs one to three extents from 1 to 2^31 - 1", quote(entry), what,
         extents);
  }
  const auto extent = [&](int axis) { return static_cast<unsigned>(axis < extents.rank() ? extents[axis] : 1); };
  return {extent(0), extent(1), extent(2)};
}

}  // namespace

class ForeignCode {
 public:
  struct Loaded {
    cuda::Entry entry = nullptr;
    std::optional<std::vector<std::size_t>> parameter_sizes;  // if the driver reports them
  };

  ForeignCode(CodeKind kind, std::string code, std::string entry, std::vector<std::string> options)
      : kind_(kind), code_(std::move(code)), entry_(std::move(entry)), options_(std::move(options)) {}

  const std::string& entry() const { return entry_; }

  /// Its modules are never unloaded, since work in flight and graphs may use them.
  const Loaded& load(cuda::Gpu& gpu) {
    return loaded_.get(text("{}", static_cast<const void*>(&gpu)), [&] {
      const cuda::Driver& driver = gpu.driver;
      const cuda::RelaxedScope scope = gpu.enter_relaxed();
      cuda::Module module = gpu.load_module(image_for(gpu.target), text("load {} on {}", quote(entry_), gpu.name));
      Loaded kernel;
      if (const cuda::Result result = driver.module_get_entry(&kernel.entry, module, entry_.c_str());
          result != cuda::success) {
        driver.module_unload(module);
        driver.check(result,
                     text("find {} in its code, where C++ must declare it extern \"C\" __global__", quote(entry_)));
      }
      int most_shared = gpu.target.max_shared_bytes();
      int fixed_shared = 0;
      if (driver.entry_get_attribute(&fixed_shared, cuda::entry_attribute_static_shared_bytes, kernel.entry) ==
          cuda::success)
        most_shared -= fixed_shared;
      driver.check(
          driver.entry_set_attribute(kernel.entry, cuda::entry_attribute_max_dynamic_shared_bytes, most_shared),
          "load " + quote(entry_));
      if (driver.entry_parameter == nullptr) return kernel;
      auto& sizes = kernel.parameter_sizes.emplace();
      for (std::size_t offset = 0, size = 0;
           driver.entry_parameter(kernel.entry, sizes.size(), &offset, &size) == cuda::success;) {
        sizes.push_back(size);
      }
      return kernel;
    });
  }

 private:
  std::string image_for(cuda::Target target) const {
    if (kind_ == CodeKind::cubin && !is_whole_cubin(code_))
      fail("cannot load {}: its bytes are not a whole cubin", quote(entry_));
    const auto has_zero = [](const std::string& words) { return words.find('\0') != std::string::npos; };
    // PTX from NVRTC comes with a zero at its end.
    const bool is_cut = kind_ != CodeKind::cubin && has_zero(code_.substr(0, code_.find_last_not_of('\0') + 1));
    if (is_cut || has_zero(entry_) || std::any_of(options_.begin(), options_.end(), has_zero)) {
      fail("cannot load {}: its text has a zero byte", quote(entry_));
    }
    if (kind_ != CodeKind::source) return code_;
    std::vector<std::string> flags{"--gpu-architecture=" + target.compiler_name()};
    flags.insert(flags.end(), options_.begin(), options_.end());
    const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get(target);
    nvrtc.require_driver();
    return nvrtc.compile(code_, target, entry_, flags, (identifier(entry_) + ".cu").c_str()).cubin;
  }

  CodeKind kind_;
  std::string code_;
  std::string entry_;
  std::vector<std::string> options_;
  OnceMap<Loaded> loaded_;
};

}  // namespace detail

namespace unsafe {

using namespace detail;

ForeignKernel::ForeignKernel(CodeKind kind, std::string code, std::string entry, std::vector<std::string> options)
    : code_(std::make_shared<ForeignCode>(kind, std::move(code), std::move(entry), std::move(options))) {}

Operation<> ForeignKernel::operation(const ForeignLaunch& launch, std::vector<Use> uses,
                                     std::vector<std::string> arguments) const {
  if (code_ == nullptr) fail("this foreign kernel has been moved from");
  const std::string& name = code_->entry();
  const auto on_gpu =
      std::find_if(uses.begin(), uses.end(), [](const Use& use) { return use.tensor.device().is_gpu(); });
  if (on_gpu == uses.end()) fail("cannot launch {}: it has no tensor on a GPU, which it would run on", quote(name));
  if (launch.shared_bytes < 0)
    fail("cannot launch {}: {} is not a count of shared bytes", quote(name), launch.shared_bytes);
  const Device device = on_gpu->tensor.device();
  const cuda::LaunchConfig config{dimensions_of(launch.grid, "grid", name),
                                  dimensions_of(launch.block, "block", name),
                                  static_cast<unsigned>(launch.shared_bytes),
                                  nullptr,
                                  nullptr,
                                  0};
  return Operation<>().then([=, code = code_, uses = std::move(uses), arguments = std::move(arguments)] {
    cuda::Gpu& gpu = cuda::cuda_backend_of(device, "a foreign kernel").gpu();
    const ForeignCode::Loaded& kernel = code->load(gpu);
    std::vector<std::size_t> sizes;
    for (const std::string& bytes : arguments) sizes.push_back(bytes.size());
    if (kernel.parameter_sizes && sizes != *kernel.parameter_sizes) {
      fail("cannot launch {}: its parameters have [{}] bytes, but the arguments have [{}]", quote(code->entry()),
           join(*kernel.parameter_sizes, ", "), join(sizes, ", "));
    }
    return external(code->entry(), device, uses, [=, &gpu, entry = kernel.entry](void* stream) {
      std::vector<void*> pointers;
      for (const std::string& bytes : arguments) pointers.push_back(const_cast<char*>(bytes.data()));
      cuda::LaunchConfig placed = config;
      placed.stream = static_cast<cuda::StreamHandle>(stream);
      gpu.driver.check(gpu.driver.launch(&placed, entry, pointers.data(), nullptr), "launch " + quote(code->entry()));
    });
  });
}

}  // namespace unsafe
}  // namespace tegula
