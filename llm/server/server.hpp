// OpenAI's routes over an engine: who may call them, and how much may be asked at once.
#pragma once

#include "engine/engine.hpp"
#include "server/http_server.hpp"
#include "server/job.hpp"

namespace tegula::llm {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string api_key = {};  // any address but the loopback's needs one
  int64_t max_queue = 1024;  // replies that run or wait
  int64_t max_connections = 2048;
};

class Server {
 public:
  /// Takes the address at once, so that a wrong one is known before a model is loaded.
  explicit Server(const ServerOptions& options);

  std::string url() const { return http_.url(); }
  /// Serves until `stop` or a signal, and the replies under way have ended. It throws if the device has failed.
  void run(const ServedModel& model, Engine& engine, const std::function<void()>& on_listening);
  void stop() { http_.stop(); }

 private:
  ServerOptions options_;
  HttpServer http_;
};

}  // namespace tegula::llm
