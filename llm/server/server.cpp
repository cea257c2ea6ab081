#include "server/server.hpp"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <atomic>
#include <charconv>
#include <ctime>

#include "server/completion.hpp"
#include "server/engine_thread.hpp"
#include "server/metrics.hpp"

namespace tegula::llm {
namespace {

/// Whether a Host header names this machine in a way that no DNS server can claim.
bool names_loopback(std::string host) {
  if (host.starts_with("[::1]")) return true;
  host = host.substr(0, host.find(':'));
  in_addr address{};
  return strcasecmp(host.c_str(), "localhost") == 0 ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

bool has_key(const std::string& authorization, const std::string& key) {
  constexpr std::string_view scheme = "Bearer ";
  return authorization.size() == scheme.size() + key.size() &&
         strncasecmp(authorization.c_str(), scheme.data(), scheme.size()) == 0 &&
         CRYPTO_memcmp(authorization.data() + scheme.size(), key.data(), key.size()) == 0;
}

class Routes {
 public:
  Routes(const ServerOptions& options, const ServedModel& model, Engine& engine, HttpServer& http)
      : options_(options), model_(model), engine_(engine, [&http] { http.stop(); }) {}

  std::optional<std::string> failure() const { return engine_.failure(); }

  std::optional<Answer> screen(const HttpRequest& request) try {
    check_caller(request);
    if (const std::optional<Answer> page = page_at(request.path)) {
      if (request.method != "GET" && request.method != "HEAD") throw ApiError(405, "this route takes only GET");
      return page;
    }
    if (request.path != path_of(Route::chat) && request.path != path_of(Route::completion))
      throw ApiError(404, "there is no route " + excerpt(request.path), "unknown_url");
    if (request.method != "POST") throw ApiError(405, "this route takes only POST");
    // A web page can post a form or plain text to any address without asking first, but not JSON.
    if (strncasecmp(request.header("content-type").c_str(), "application/json", 16) != 0)
      throw ApiError(415, "the Content-Type must be application/json");
    if (const std::string coding = request.header("content-encoding"); !coding.empty() && coding != "identity")
      throw ApiError(415, "a compressed body is not supported");
    if (load_ >= options_.max_queue) throw overload();
    return std::nullopt;
  } catch (const ApiError& error) {
    metrics_.count_refusal();
    return error.answer();
  }

  void handle(const HttpRequest& request, const std::shared_ptr<Responder>& responder) try {
    const Route route = request.path == path_of(Route::chat) ? Route::chat : Route::completion;
    std::vector<Request> replies = requests_for(model_, read_job(model_, route, request.body), responder);
    const int64_t count = std::ssize(replies);
    if (count > options_.max_queue)
      throw ApiError(400, joined("the server takes at most ", options_.max_queue, " replies at once"), "", "n");
    for (Request& reply : replies) watch(reply);
    if (load_.fetch_add(count) + count > options_.max_queue) {
      load_ -= count;
      throw overload();
    }
    engine_.add(std::move(replies));
  } catch (const ApiError& error) {
    metrics_.count_refusal();
    responder->send(error.answer());
  } catch (const std::exception& error) {
    responder->send(ApiError(500, error.what()).answer());
  }

 private:
  ApiError overload() const {
    return {429, joined("the server has its limit of ", options_.max_queue, " replies; try again"),
            "rate_limit_exceeded"};
  }

  void check_caller(const HttpRequest& request) const {
    if (!options_.api_key.empty()) {
      if (request.path != "/health" && !has_key(request.header("authorization"), options_.api_key))
        throw ApiError(401, "the API key is missing or wrong", "invalid_api_key");
      return;
    }
    // A browser names the page in Origin. A page whose name has been rebound to this address shows in Host.
    if (request.headers.contains("origin") ||
        (request.headers.contains("host") && !names_loopback(request.header("host"))))
      throw ApiError(403, "without an API key, the server takes requests only for localhost, and none from a web page");
  }

  std::optional<Answer> page_at(std::string path) const {
    if (path == "/health") return failure() ? ApiError(503, *failure()).answer() : Answer{200, R"({"status":"ok"})"};
    if (path == "/metrics")
      return Answer{200, metrics_.text(engine_.stats()), "text/plain; version=0.0.4; charset=utf-8"};
    if (!path.starts_with("/v1/models")) return std::nullopt;
    const std::string model = json_object({{"id", json_string(model_.name)},
                                           {"object", R"("model")"},
                                           {"created", std::to_string(started_)},
                                           {"owned_by", R"("tegula-llm")"},
                                           {"max_model_len", std::to_string(model_.context)}});
    if (path == "/v1/models") return Answer{200, json_object({{"object", R"("list")"}, {"data", json_array({model})}})};
    for (std::size_t at = 0; (at = path.find('%', at)) != std::string::npos && at + 3 <= path.size(); ++at) {
      unsigned char byte = 0;
      if (std::from_chars(&path[at + 1], &path[at + 3], byte, 16).ptr == &path[at + 3])
        path.replace(at, 3, 1, static_cast<char>(byte));
    }
    if (path != "/v1/models/" + model_.name) throw ApiError(404, "no such model is served", "model_not_found", "model");
    return Answer{200, model};
  }

  /// Counts the reply. It leaves the queue before its client hears, so that the client's next request finds room.
  void watch(Request& reply) {
    const auto tokens = std::make_shared<int64_t>(0);
    reply.on_token = [tokens, next = std::move(reply.on_token)](const Token& token) { return ++*tokens, next(token); };
    reply.on_end = [this, tokens, is_cancelled = reply.is_cancelled,
                    next = std::move(reply.on_end)](const Generation& result) {
      metrics_.count_reply(result, *tokens, is_cancelled());
      --load_;
      next(result);
    };
  }

  const ServerOptions& options_;
  const ServedModel& model_;
  std::time_t started_ = std::time(nullptr);
  std::atomic<int64_t> load_ = 0;
  Metrics metrics_;
  EngineThread engine_;  // last, since its requests use the rest
};

}  // namespace

Server::Server(const ServerOptions& options)
    : options_(options), http_(options.host, options.port, options.max_connections) {
  if (!http_.is_loopback() && options.api_key.empty()) {
    throw Error(joined("other machines can reach ", options.host,
                       ", so the server needs an API key: set TEGULA_API_KEY, or give --api-key-file"));
  }
}

void Server::run(const ServedModel& model, Engine& engine, const std::function<void()>& on_listening) {
  Routes routes(options_, model, engine, http_);
  http_.run({[&](const HttpRequest& request) { return routes.screen(request); },
             [&](const HttpRequest& request, const auto& responder) { routes.handle(request, responder); }},
            on_listening);
  if (const auto cause = routes.failure()) throw Error("the server has stopped, since the engine failed: " + *cause);
}

}  // namespace tegula::llm
