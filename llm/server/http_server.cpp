// Asio has the sockets, and Beast parses the requests.
#include "server/http_server.hpp"

#include <sys/resource.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <set>

#include "model/files.hpp"

namespace tegula::llm {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

/// A balancer should be the one to close an idle connection, and most do so after a minute.
constexpr std::chrono::seconds idle_time(75), request_time(30), stall_time(60), linger_time(2);
constexpr std::size_t max_unsent_bytes = 8 << 20;
/// Connections past the limit are told so, but only this many at once.
constexpr int64_t max_refusals = 256;

class Connection;

struct Shared {
  asio::io_context context{1};
  asio::thread_pool workers{4};
  const HttpHandlers* handlers = nullptr;
  std::set<std::shared_ptr<Connection>> connections;
  bool is_stopping = false;
  std::function<void()> on_close;
};

/// Except for the responder's functions, it is used only on the context's thread.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, tcp::socket socket)
      : shared_(shared), socket_(std::move(socket)), timer_(shared.context) {}

  void send(Answer answer) override {
    post([this, answer = std::move(answer)] { write_answer(answer); });
  }
  void stream(std::string events, bool is_last) override {
    post([this, events = std::move(events), is_last] { write_events(events, is_last); });
  }
  bool is_gone() const override { return is_closed_; }

  void start() {
    await_request();
    read();
  }

  void refuse(const ApiError& error) {
    keeps_alive_ = false;
    write_answer(error.answer());
  }

  void close_if_idle() {
    if (state_ == State::reading && !parser_->got_some() && received_.empty()) close();
  }

  void close() {
    if (is_closed_.exchange(true)) return;
    error_code ignored;
    // A compiler that was started meanwhile may hold the descriptor too, so closing alone would tell the client
    // nothing.
    static_cast<void>(socket_.shutdown(tcp::socket::shutdown_both, ignored));
    static_cast<void>(socket_.close(ignored));
    timer_.cancel();
    shared_.connections.erase(shared_from_this());
    shared_.on_close();
  }

 private:
  enum class State { reading, answering, answered, lingering };

  void post(std::function<void()> work) {
    asio::post(shared_.context, [self = shared_from_this(), work = std::move(work)] {
      if (!self->is_closed_) work();
    });
  }

  void close_after(std::chrono::seconds time) {
    timer_.expires_after(time);
    timer_.async_wait([self = shared_from_this()](error_code error) {
      if (!error && self->timer_.expiry() <= std::chrono::steady_clock::now()) self->close();
    });
  }
  void clear_deadline() { timer_.expires_at(asio::steady_timer::time_point::max()); }

  void await_request() {
    state_ = State::reading;
    is_streaming_ = is_screened_ = false;
    header_bytes_ = 0;
    parser_.emplace();
    parser_->header_limit(max_header_bytes);
    parser_->body_limit(max_body_bytes);
    close_after(received_.empty() ? idle_time : request_time);
    parse();
  }

  /// A read is always pending, which is how a client that leaves is noticed.
  void read() {
    socket_.async_read_some(asio::buffer(buffer_),
                            [this, self = shared_from_this()](error_code error, std::size_t size) {
                              if (error || is_closed_) return close();
                              if (state_ == State::reading && !parser_->got_some() && received_.empty())
                                close_after(request_time);
                              received_.append(buffer_.data(), size);
                              parse();
                              // What is left is the start of a line, or requests that the client sent ahead.
                              if (received_.size() > 4 * max_header_bytes) {
                                received_.clear();
                                keeps_alive_ = false;
                                if (state_ == State::reading) refuse({400, "the request has a line that is too long"});
                              }
                              read();
                            });
  }

  void parse() {
    while (state_ == State::reading && !received_.empty()) {
      error_code error;
      const std::size_t taken = parser_->put(asio::buffer(received_), error);
      received_.erase(0, taken);
      // Beast's limit is only on what it has yet to parse.
      if (!is_screened_) header_bytes_ += taken;
      if (header_bytes_ > max_header_bytes) error = http::error::header_limit;
      if (error == http::error::need_more) return;
      if (error == http::error::body_limit)
        return refuse({413, joined("the body is over the limit of ", max_body_bytes, " bytes")});
      if (error == http::error::header_limit)
        return refuse({431, joined("the headers are over the limit of ", max_header_bytes, " bytes")});
      if (error) return refuse({400, "the request is not valid HTTP: " + error.message()});
      if (parser_->is_header_done() && !std::exchange(is_screened_, true)) screen();
      if (state_ == State::reading && parser_->is_done()) hand_over();
    }
  }

  void screen() {
    const auto& message = parser_->get();
    const std::string target(message.target());
    request_ = {std::string(message.method_string()), target.substr(0, target.find('?')), {}, {}};
    for (const auto& field : message) {
      std::string name(field.name_string());
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      request_.headers[name] = std::string(field.value());
    }
    has_chunks_ = message.version() >= 11;
    keeps_alive_ = has_chunks_ && parser_->keep_alive();
    if (const std::optional<Answer> answer = shared_.handlers->screen(request_)) {
      keeps_alive_ = keeps_alive_ && parser_->is_done();
      write_answer(*answer);
    } else if (boost::beast::iequals(request_.header("expect"), "100-continue") && has_chunks_) {
      write("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void hand_over() {
    state_ = State::answering;
    clear_deadline();
    request_.body = std::move(parser_->get().body());
    asio::post(shared_.workers, [self = shared_from_this(), request = std::exchange(request_, {})] {
      if (!self->is_gone()) self->shared_.handlers->handle(request, self);
    });
  }

  std::string head(int status, const std::string& content_type) {
    keeps_alive_ = keeps_alive_ && !shared_.is_stopping;
    return joined("HTTP/1.1 ", status, ' ', http::obsolete_reason(http::int_to_status(status)),
                  "\r\nContent-Type: ", content_type,
                  "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n",
                  keeps_alive_ ? "" : "Connection: close\r\n", status == 429 ? "Retry-After: 1\r\n" : "",
                  status == 401 ? "WWW-Authenticate: Bearer\r\n" : "");
  }

  void write_answer(const Answer& answer) {
    state_ = State::answered;
    const bool has_body = std::exchange(request_, {}).method != "HEAD";
    write(joined(head(answer.status, answer.content_type), "Content-Length: ", answer.body.size(), "\r\n\r\n",
                 has_body ? answer.body : ""));
  }

  void write_events(const std::string& events, bool is_last) {
    if (unsent_.size() > max_unsent_bytes) return close();
    if (!std::exchange(is_streaming_, true))
      unsent_ += head(200, "text/event-stream") + (has_chunks_ ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
    if (is_last) state_ = State::answered;
    write(has_chunks_ ? joined(std::hex, events.size(), "\r\n", events, "\r\n", is_last ? "0\r\n\r\n" : "") : events);
  }

  void write(const std::string& bytes) {
    unsent_ += bytes;
    if (sending_.empty()) flush();
  }

  void flush() {
    if (sending_.empty()) sending_ = std::exchange(unsent_, {}), sent_ = 0;
    if (state_ != State::reading) close_after(stall_time);
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [this, self = shared_from_this()](error_code error, std::size_t size) {
                               if (error || is_closed_) return close();
                               sent_ += size;
                               if (sent_ == sending_.size()) sending_.clear();
                               if (!sending_.empty() || !unsent_.empty()) return flush();
                               if (state_ == State::answering) clear_deadline();
                               if (state_ != State::answered) return;
                               if (keeps_alive_ && !shared_.is_stopping) return await_request();
                               // Closing with bytes unread would reset the connection, and the client might never see
                               // the answer.
                               state_ = State::lingering;
                               static_cast<void>(socket_.shutdown(tcp::socket::shutdown_send, error));
                               close_after(linger_time);
                             });
  }

  Shared& shared_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  State state_ = State::reading;
  std::atomic<bool> is_closed_ = false;
  std::size_t header_bytes_ = 0;
  bool is_screened_ = false, is_streaming_ = false, keeps_alive_ = false, has_chunks_ = true;
  std::array<char, 16 << 10> buffer_{};
  std::string received_, unsent_, sending_;
  std::size_t sent_ = 0;
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
};

struct HttpServer::State {
  void accept() {
    acceptor.async_accept([this](error_code error, tcp::socket socket) {
      if (shared.is_stopping) return;
      if (error) {  // as when descriptors have run out
        pause.expires_after(std::chrono::milliseconds(50));
        return pause.async_wait([this](error_code) { accept(); });
      }
      if (const int64_t count = std::ssize(shared.connections); count < max_connections + max_refusals) {
        static_cast<void>(socket.set_option(tcp::no_delay(true), error));
        const auto connection = std::make_shared<Connection>(shared, std::move(socket));
        shared.connections.insert(connection);
        connection->start();
        if (count >= max_connections)
          connection->refuse(
              {429, joined("the server has its limit of ", max_connections, " connections"), "rate_limit_exceeded"});
      }
      accept();
    });
  }

  void stop() {
    shared.is_stopping = true;
    error_code ignored;
    if (acceptor.is_open()) ::shutdown(acceptor.native_handle(), SHUT_RDWR);
    static_cast<void>(acceptor.close(ignored));
    for (const auto& connection : std::set(shared.connections)) connection->close_if_idle();
    shared.on_close();
  }

  void await_signal(asio::signal_set& signals) {
    signals.async_wait([&](error_code error, int /*signal*/) {
      if (error) return;
      while (shared.is_stopping && !shared.connections.empty()) std::shared_ptr(*shared.connections.begin())->close();
      await_signal(signals);
      stop();
    });
  }

  Shared shared;
  tcp::acceptor acceptor{shared.context};
  asio::steady_timer pause{shared.context};
  tcp::endpoint endpoint;
  int64_t max_connections = 0;
};

HttpServer::HttpServer(const std::string& host, int port, int64_t max_connections) : state_(std::make_unique<State>()) {
  state_->max_connections = max_connections;
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, max_connections + 2 * max_refusals));
    setrlimit(RLIMIT_NOFILE, &files);
  }
  error_code error;
  const auto address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, error);
  if (error) throw Error("the host " + excerpt(host) + " is not an IP address or localhost");
  try {
    const tcp::endpoint wanted(address, static_cast<uint16_t>(port));
    state_->acceptor.open(wanted.protocol());
    state_->acceptor.set_option(tcp::acceptor::reuse_address(true));
    state_->acceptor.bind(wanted);
    state_->endpoint = state_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& failure) {
    throw Error(joined("cannot listen on ", host, ", port ", port, ": ", failure.code().message()));
  }
}

HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return state_->endpoint.address().is_loopback(); }
std::string HttpServer::url() const { return joined("http://", state_->endpoint); }

void HttpServer::run(const HttpHandlers& handlers, const std::function<void()>& on_listening) {
  Shared& shared = state_->shared;
  asio::signal_set signals(shared.context, SIGTERM, SIGINT);
  shared.handlers = &handlers;
  shared.on_close = [&] {
    if (shared.is_stopping && shared.connections.empty()) signals.cancel();
  };
  state_->acceptor.listen();
  state_->await_signal(signals);
  state_->accept();
  on_listening();
  shared.context.run();
  shared.workers.join();
}

void HttpServer::stop() {
  asio::post(state_->shared.context, [this] { state_->stop(); });
}

}  // namespace tegula::llm
