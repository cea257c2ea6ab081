#include "backends/cuda/find_nvrtc.hpp"

#include "support/python_packages.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::cuda {

std::vector<std::string> nvrtc_paths(int major) {
  namespace fs = std::filesystem;
  std::vector<fs::path> folders = library_folders();
  for (const auto& root : {environment("CUDA_HOME"), environment("CUDA_PATH"), {"/usr/local/cuda"}}) {
    if (root) folders.push_back(fs::path(*root) / "lib64");
  }
  // Toolkits lie side by side, and /usr/local/cuda is only a link to one of them.
  std::error_code error;
  for (fs::directory_iterator at("/usr/local", error); !error && at != fs::directory_iterator(); at.increment(error)) {
    if (at->path().filename().string().starts_with("cuda-")) folders.push_back(at->path() / "lib64");
  }
  std::vector<fs::path> packages = python_package_folders();
#ifdef TEGULA_FETCHED_PACKAGES
  packages.emplace_back(TEGULA_FETCHED_PACKAGES);
#endif
  for (const fs::path& folder : packages)
    folders.push_back(folder / "nvidia" / (major == 12 ? "cuda_nvrtc" : "cu13") / "lib");

  const std::string file = text("libnvrtc.so.{}", major);
  std::vector<std::string> paths{file};
  for (const fs::path& folder : folders) {
    if (fs::exists(folder / file, error)) paths.push_back(folder / file);
  }
  return paths;
}

}  // namespace tegula::detail::cuda
