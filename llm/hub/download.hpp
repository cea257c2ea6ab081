// Downloads one file of a Hugging Face repository: resumed where it broke off, and verified before it is used.
#pragma once

#include <filesystem>
#include <optional>

#include "hub/http.hpp"

namespace tegula::llm {

struct RemoteFile {
  std::string path;    // on the server
  std::string commit;  // both are checked to be hexadecimal, since they name files
  std::string digest;  // SHA-256 of a large file, Git's SHA-1 of a small one
  int64_t size = 0;
};

/// Nothing if the server has no such file.
std::optional<RemoteFile> describe_remote(const HubServer& server, const std::string& path);

/// Makes `blob`, unless another process does so first, while holding `lock` as huggingface_hub would.
void download(const HubServer& server, const RemoteFile& file, const std::filesystem::path& blob,
              const std::filesystem::path& lock);

}  // namespace tegula::llm
