#include "hub/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <memory>

#include "model/files.hpp"

namespace tegula::llm {
namespace {

constexpr int max_redirects = 10;
constexpr std::size_t max_headers = 256;

void* curl_symbol(const char* name) {
  static void* const library = [] {
    void* handle = dlopen("libcurl.so.4", RTLD_NOW);
    return handle ? handle : dlopen("libcurl-gnutls.so.4", RTLD_NOW);
  }();
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw Error("downloading needs libcurl.so.4: install it, or give --model a folder");
  return symbol;
}
#define TEGULA_CURL(function) reinterpret_cast<decltype(&curl_##function)>(curl_symbol("curl_" #function))

struct Transfer {
  const HubServer::OnData& on_data;
  Response response;
  std::string redirect;
  std::exception_ptr error;  // which must not pass through libcurl
};

std::size_t receive_header(char* data, std::size_t, std::size_t size, Transfer* transfer) {
  std::string line(data, size);
  line.erase(line.find_last_not_of("\r\n ") + 1);
  Response& response = transfer->response;
  if (line.starts_with("HTTP/")) {  // a proxy's own answer may have come before
    response = {std::strtol(line.c_str() + std::min(line.find(' '), line.size()), nullptr, 10), {}, ""};
  } else if (const std::size_t colon = line.find(':'); colon != line.npos) {
    std::string name = line.substr(0, colon);
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    response.headers[name] = line.substr(std::min(line.find_first_not_of(' ', colon + 1), line.size()));
  }
  return response.headers.size() > max_headers ? 0 : size;
}

std::size_t receive_body(char* data, std::size_t, std::size_t size, Transfer* transfer) {
  if (transfer->response.status / 100 != 2) return 0;  // nobody reads the page of an error or a redirect
  try {
    transfer->on_data(transfer->response.status, {data, size});
    return size;
  } catch (...) {
    transfer->error = std::current_exception();
    return 0;
  }
}

Transfer request_once(const HubServer& server, const std::string& url, int64_t offset,
                      const HubServer::OnData& on_data) {
  const std::shared_ptr<CURL> curl(TEGULA_CURL(easy_init)(), TEGULA_CURL(easy_cleanup));
  if (!curl) throw Error("libcurl cannot start");
  const auto set = [&](CURLoption option, auto value) { TEGULA_CURL(easy_setopt)(curl.get(), option, value); };
  Transfer transfer{on_data, {}, "", nullptr};
  char cause[CURL_ERROR_SIZE] = "";
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, "tegula-llm");
  set(CURLOPT_NOBODY, on_data ? 0L : 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  const long patience = on_data ? server.patience_seconds : server.head_patience_seconds;
  set(CURLOPT_CONNECTTIMEOUT, std::min(patience, 15L));
  set(CURLOPT_LOW_SPEED_LIMIT, 100L);
  set(CURLOPT_LOW_SPEED_TIME, patience);
  set(CURLOPT_ERRORBUFFER, cause);
  set(CURLOPT_HEADERFUNCTION, receive_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, receive_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (offset > 0) set(CURLOPT_RANGE, joined(offset, '-').c_str());
  if (const char* file = std::getenv("SSL_CERT_FILE"); file && *file) set(CURLOPT_CAINFO, file);
  if (const char* folder = std::getenv("SSL_CERT_DIR"); folder && *folder) set(CURLOPT_CAPATH, folder);
  const std::string origin = server.endpoint.substr(0, server.endpoint.find('/', server.endpoint.find("://") + 3));
  if (!server.token.empty() && url.starts_with(origin + '/')) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, server.token.c_str());
  }

  const CURLcode result = TEGULA_CURL(easy_perform)(curl.get());
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK && transfer.response.status < 300) {
    transfer.response.failure = *cause ? cause : TEGULA_CURL(easy_strerror)(result);
  }
  if (const std::string location = transfer.response.header("location");
      transfer.response.status / 100 == 3 && !location.empty()) {
    const std::shared_ptr<CURLU> parts(TEGULA_CURL(url)(), TEGULA_CURL(url_cleanup));
    char* absolute = nullptr;
    if (TEGULA_CURL(url_set)(parts.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK &&
        TEGULA_CURL(url_set)(parts.get(), CURLUPART_URL, location.c_str(), 0) == CURLUE_OK &&
        TEGULA_CURL(url_get)(parts.get(), CURLUPART_URL, &absolute, 0) == CURLUE_OK) {
      transfer.redirect = absolute;
      TEGULA_CURL(free)(absolute);
    }
  }
  return transfer;
}

// Redirects are followed here, since which credentials libcurl keeps across one depends on its version.
Response request(const HubServer& server, const std::string& path, int64_t offset, const HubServer::OnData& on_data) {
  std::string url = server.endpoint + path;
  std::map<std::string, std::string> kept;
  for (int hop = 0; hop <= max_redirects; ++hop) {
    if (!url.starts_with("https://") && !(url.starts_with("http://") && server.endpoint.starts_with("http://"))) {
      throw Error(joined(server.endpoint, path, ": refusing to go to ", excerpt(url), ", which is not https"));
    }
    Transfer transfer = request_once(server, url, offset, on_data);
    for (const auto& header : transfer.response.headers) {
      if (header.first.starts_with("x-")) kept.insert(header);
    }
    if (transfer.redirect.empty() || (!on_data && kept.contains("x-linked-etag") && kept.contains("x-linked-size"))) {
      for (const auto& [name, value] : kept) transfer.response.headers[name] = value;
      return transfer.response;
    }
    url = transfer.redirect;
  }
  throw Error(joined(server.endpoint, path, ": more than ", max_redirects, " redirects"));
}

std::optional<int64_t> leading_count(std::string_view text) {
  int64_t count = INT64_MAX;  // stays so if the number is out of range
  const auto error = std::from_chars(text.data(), text.data() + text.size(), count).ec;
  return error == std::errc::invalid_argument || count < 0 ? std::nullopt : std::optional(count);
}

}  // namespace

std::optional<int64_t> Response::seconds_to_wait() const {
  // As in `"resolvers";r=0;t=55`: no request remains, for 55 seconds.
  std::string limit = header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view exhausted = ";r=0;t=";
  if (const std::size_t at = limit.find(exhausted); status == 429 && at != limit.npos) {
    if (const auto seconds = leading_count(std::string_view(limit).substr(at + exhausted.size()))) return seconds;
  }
  const std::string after = header("retry-after");
  if (const auto seconds = leading_count(after); seconds || after.empty()) return seconds;
  const std::time_t then = TEGULA_CURL(getdate)(after.c_str(), nullptr);
  const std::time_t sent = TEGULA_CURL(getdate)(header("date").c_str(), nullptr);  // the two clocks may differ
  if (then < 0) return std::nullopt;
  return std::max<int64_t>(then - (sent < 0 ? std::time(nullptr) : sent), 0);
}

Response HubServer::head(const std::string& path) const { return request(*this, path, 0, {}); }

Response HubServer::get(const std::string& path, int64_t offset, const OnData& on_data) const {
  return request(*this, path, offset, on_data);
}

}  // namespace tegula::llm
