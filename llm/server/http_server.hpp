// HTTP/1.1 on one thread that never blocks, so that a slow client holds up nobody.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "server/response.hpp"

namespace tegula::llm {

inline constexpr std::size_t max_header_bytes = 16 << 10, max_body_bytes = 4 << 20;

struct HttpRequest {
  std::string method, path;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string body;

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct HttpHandlers {
  /// Sees each request before its body is read, and may answer it. It must be quick.
  std::function<std::optional<Answer>(const HttpRequest&)> screen;
  /// Gets the other requests, whole, on one of a few threads.
  std::function<void(const HttpRequest&, const std::shared_ptr<Responder>&)> handle;
};

class HttpServer {
 public:
  /// Takes the address, but refuses connections until `run`. Port 0 is any free one.
  HttpServer(const std::string& host, int port, int64_t max_connections);
  /// Every responder must have gone before.
  ~HttpServer();

  bool is_loopback() const;
  std::string url() const;

  /// Serves until it has stopped, and its connections have ended. The first SIGTERM or SIGINT stops it, and a second
  /// closes the connections. `on_listening` is called once clients can connect.
  void run(const HttpHandlers& handlers, const std::function<void()>& on_listening);
  /// Takes no more connections or requests, and lets those under way finish. Any thread may call it.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tegula::llm
