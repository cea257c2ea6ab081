// The hub's environment variables, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/http.hpp"

namespace tegula::llm {

std::filesystem::path hub_cache();
HubServer configured_server();
/// The name of the variable that forbids downloading, if one does.
std::optional<std::string> offline_variable();

/// Empty if there is no such file.
std::string first_word_in(const std::filesystem::path& file);

}  // namespace tegula::llm
