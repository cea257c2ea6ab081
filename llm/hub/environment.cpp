#include "hub/environment.hpp"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "model/encoding.hpp"
#include "model/files.hpp"

namespace tegula::llm {
namespace {

std::string variable_or(const std::string& name, const std::string& fallback = "") {
  const char* value = std::getenv(name.c_str());
  return value && *value ? value : fallback;
}

bool is_turned_on(const char* name) {
  const std::string value = variable_or(name);
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](auto yes) { return !strcasecmp(yes, value.c_str()); });
}

/// Replaces ~, ~user, $NAME and ${NAME}, which a container's or a service's settings leave as they are. wordexp would
/// also split words, remove quotes and match patterns.
std::string expanded(std::string path) {
  if (path.starts_with('~')) {
    const std::string user = path.substr(1, path.find('/') - 1);
    const passwd* account = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
    const std::string home = account ? account->pw_dir : '~' + user;
    path.replace(0, 1 + user.size(), user.empty() ? variable_or("HOME", home) : home);
  }
  for (std::size_t at = 0; (at = path.find('$', at)) != path.npos;) {
    const bool has_braces = path[at + 1] == '{';
    const std::size_t begin = at + 1 + has_braces;
    std::size_t end = begin;
    while (std::isalnum(static_cast<unsigned char>(path[end])) || path[end] == '_') ++end;
    const char* value = has_braces && path[end] != '}' ? nullptr : std::getenv(path.substr(begin, end - begin).c_str());
    if (value) path.replace(at, end + has_braces - at, value);
    at += value ? std::string_view(value).size() : 1;
  }
  return path;
}

std::string hub_home() { return variable_or("HF_HOME", variable_or("XDG_CACHE_HOME", "~/.cache") + "/huggingface"); }

std::string first_word(const std::string& text) {
  std::string word;
  std::istringstream(text) >> word;
  return word;
}

std::string configured_token() {
  if (is_turned_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  const std::string token = first_word(variable_or("HF_TOKEN", variable_or("HUGGING_FACE_HUB_TOKEN")));
  return token.empty() ? first_word_in(expanded(variable_or("HF_TOKEN_PATH", hub_home() + "/token"))) : token;
}

long seconds_in(const char* name, long fallback) {
  const long seconds = std::strtol(variable_or(name).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, 3600L) : fallback;
}

}  // namespace

std::filesystem::path hub_cache() {
  return expanded(variable_or("HF_HUB_CACHE", variable_or("HUGGINGFACE_HUB_CACHE", hub_home() + "/hub")));
}

HubServer configured_server() {
  HubServer server{variable_or("HF_ENDPOINT", "https://huggingface.co"), configured_token()};
  if (!server.endpoint.starts_with("https://") && !server.endpoint.starts_with("http://")) {
    throw Error("HF_ENDPOINT is " + excerpt(server.endpoint) + ", but must begin with https:// or http://");
  }
  server.endpoint.erase(server.endpoint.find_last_not_of('/') + 1);
  server.patience_seconds = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", server.patience_seconds);
  server.head_patience_seconds = seconds_in("HF_HUB_ETAG_TIMEOUT", server.patience_seconds);
  server.shows_progress = !is_turned_on("HF_HUB_DISABLE_PROGRESS_BARS");
  return server;
}

std::optional<std::string> offline_variable() {
  const char* name = variable_or("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_turned_on(name) ? std::optional<std::string>(name) : std::nullopt;
}

std::string first_word_in(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? first_word(read_text(file, 4096)) : "";
}

}  // namespace tegula::llm
