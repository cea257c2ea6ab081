#include "cli/batch_file.hpp"

#include <fcntl.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "cli/text_reader.hpp"
#include "jinja/printing.hpp"
#include "server/conversation.hpp"

namespace tegula::llm {
namespace {

/// The 1 is the version of this recipe.
std::string batch_id(const std::string& text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  std::string id = "batch_req_1_";
  for (int i = 0; i < 24; ++i) id += "0123456789abcdef"[digest[i] % 16];
  return id;
}

/// A line is a request in an envelope, or a request's body alone.
void read_item(const std::string& line, BatchItem& item) {
  const Json json = Json::parse(line, item.custom_id);
  if (!json.has("custom_id") && !json.has("body")) {
    item.route = json.has("prompt") ? Route::completion : Route::chat;
    item.body = line;
    return;
  }
  item.custom_id = json["custom_id"].string();
  allow_only(json, {"custom_id", "method", "url", "body"});
  if (json["method"].string_or("POST") != "POST") json["method"].refuse("only POST is supported");
  if (json["url"].string() == path_of(Route::completion)) item.route = Route::completion;
  if (json["url"].string() != path_of(item.route))
    json["url"].refuse("expected /v1/chat/completions or /v1/completions");
  if (!json["body"].is_object()) json["body"].refuse("expected an object");
  jinja::Budget budget;
  item.body = jinja::to_json(jinja::from_json(line).members().get("body"), budget).bytes();
}

}  // namespace

std::vector<BatchItem> read_batch(const std::string& file, const std::string& settings) {
  const std::unique_ptr<FILE, int (*)(FILE*)> opened(file == "-" ? nullptr : std::fopen(file.c_str(), "rb"),
                                                     std::fclose);
  if (!opened && file != "-") refuse_file(file, "cannot open it: ", std::strerror(errno));
  TextReader reader(opened ? fileno(opened.get()) : STDIN_FILENO, file);
  std::vector<BatchItem> items;
  std::set<std::string> names;
  for (int64_t number = 1; const std::optional<std::string> line = reader.line(); ++number) {
    if (line->find_first_not_of(" \t") == std::string::npos) continue;
    BatchItem& item = items.emplace_back();
    item.custom_id = joined("line-", number);
    item.id = batch_id(settings + '\n' + *line);
    try {
      read_item(*line, item);
    } catch (const std::runtime_error& error) {
      item.fault.emplace(400, error.what());
    }
    if (!names.insert(item.custom_id).second)
      refuse_file(file, "line ", number, " repeats the custom_id ", excerpt(item.custom_id));
  }
  return items;
}

BatchResults::BatchResults(const std::filesystem::path& file) : file_(file) {
  if (file == "-") throw Error("--output must be a file, from which an interrupted batch can go on");
  descriptor_ = open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor_ < 0) refuse_file(file, "cannot write it: ", std::strerror(errno));
  try {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      refuse_file(file, "another process is writing it");
    read_earlier();
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

void BatchResults::read_earlier() {
  const MappedFile mapped(file_);
  std::string_view rest = mapped.bytes();
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::size_t number = 1;
  for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1), ++number)
    note_earlier(rest.substr(0, end), number);
  if (rest.empty()) return;
  try {
    note_earlier(rest, number);
  } catch (const Error&) {
    constexpr std::string_view opening = R"({"id":"batch_req_)";
    if (!rest.starts_with(opening) && !opening.starts_with(rest))
      refuse_file(file_, "it does not hold the results of a batch; name another file");
    if (ftruncate(descriptor_, static_cast<off_t>(mapped.bytes().size() - rest.size())) != 0)
      refuse_file(file_, "cannot write it: ", std::strerror(errno));
    return;
  }
  append("\n");  // which an editor has left out
}

void BatchResults::note_earlier(std::string_view line, std::size_t number) {
  if (line.find_first_not_of(" \t\r") == line.npos) return;
  const Json result = Json::parse_outline(line, joined(file_.string(), ", line ", number));
  earlier_[result["custom_id"].string()] = {result["id"].string(), result["response"]["status_code"].integer(100, 599)};
}

BatchResults::~BatchResults() { close(descriptor_); }

std::optional<int> BatchResults::earlier_status(const BatchItem& item) const {
  const auto found = earlier_.find(item.custom_id);
  if (found == earlier_.end()) return std::nullopt;
  if (found->second.first != item.id) {
    refuse_file(file_, "its result for ", excerpt(item.custom_id),
                " is of another request, model or settings; remove that line, or name another file");
  }
  return found->second.second;
}

void BatchResults::refuse_others_than(const std::vector<BatchItem>& items) const {
  std::set<std::string_view> names;
  for (const BatchItem& item : items) names.insert(item.custom_id);
  for (const auto& [name, result] : earlier_) {
    if (!names.contains(name))
      refuse_file(file_, "its result for ", excerpt(name),
                  " has no request in the input; remove that line, or name another file");
  }
}

void BatchResults::add(const BatchItem& item, const Answer& answer) {
  const std::string response = json_object(
      {{"status_code", std::to_string(answer.status)}, {"request_id", json_string(item.id)}, {"body", answer.body}});
  const std::string line = json_object({{"id", json_string(item.id)},
                                        {"custom_id", json_string(item.custom_id)},
                                        {"response", response},
                                        {"error", "null"}}) +
                           '\n';
  append(line);
}

void BatchResults::append(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    if (written < 0) refuse_file(file_, "cannot write it: ", std::strerror(errno));
    rest.remove_prefix(written);
  }
}

}  // namespace tegula::llm
