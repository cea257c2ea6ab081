// Where a request's answer goes, and the JSON in which it is written.
#pragma once

#include <string>
#include <tegula/error.hpp>
#include <utility>
#include <vector>

namespace tegula::llm {

struct Answer {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
};

/// Any thread may call it, and no call waits for the client. An answer is one `send`, or a stream to its last part.
class Responder {
 public:
  virtual ~Responder() = default;
  virtual void send(Answer answer) = 0;
  /// Part of a stream of server-sent events.
  virtual void stream(std::string events, bool is_last) = 0;
  virtual bool is_gone() const = 0;
};

/// An error in OpenAI's shape.
struct ApiError : Error {
  ApiError(int http_status, const std::string& message, std::string its_code = {}, std::string its_param = {})
      : Error(message), status(http_status), code(std::move(its_code)), param(std::move(its_param)) {}
  Answer answer() const;

  int status;
  std::string code, param;
};

/// The values are JSON already, and the keys need no escapes.
using JsonMembers = std::vector<std::pair<const char*, std::string>>;
std::string json_object(const JsonMembers& members);
std::string json_array(const std::vector<std::string>& items);
std::string json_number(float number);
/// Letters and digits.
std::string random_id(int length);

}  // namespace tegula::llm
