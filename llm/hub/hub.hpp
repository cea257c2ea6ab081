// Finds a model by folder or by its Hugging Face name, in the cache that huggingface_hub also uses.
#pragma once

#include <filesystem>
#include <string>

namespace tegula::llm {

enum class Needs { text, weights_too };

/// The folder that holds the model. A name may end in @ and a branch, tag or commit. It uses the network only if the
/// cache may lack something, and reports on standard error.
std::filesystem::path find_model(const std::string& folder_or_name, Needs needs = Needs::weights_too);

}  // namespace tegula::llm
