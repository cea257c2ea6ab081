// Requests to one server, through libcurl, which is loaded on first use so that local models run without it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace tegula::llm {

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string failure;                         // why the transfer broke off, if it did

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
  bool is_worth_retrying() const { return !failure.empty() || status == 408 || status == 429 || status >= 500; }
  /// How long the server asks to be left alone, by the hub's RateLimit header or by Retry-After.
  std::optional<int64_t> seconds_to_wait() const;
};

struct HubServer {
  std::string endpoint;  // without a final slash
  std::string token;     // sent only to the endpoint's own scheme, host and port
  long patience_seconds = 30, head_patience_seconds = 30;
  bool shows_progress = true;

  /// Follows redirects until one says what it links to. Of a header named x-..., the first value seen is kept.
  Response head(const std::string& path) const;

  /// Gets the body from `offset` on, if the server can; the status says whether it did (206) or began at 0 (200).
  using OnData = std::function<void(long status, std::string_view bytes)>;
  Response get(const std::string& path, int64_t offset, const OnData& on_data) const;
};

}  // namespace tegula::llm
