#include "hub/download.hpp"

#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <cstring>
#include <iostream>
#include <memory>
#include <thread>
#include <utility>

#include "model/files.hpp"

namespace tegula::llm {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int max_attempts = 4, max_throttled_attempts = 6;  // attempts that make no progress
constexpr int64_t max_wait_seconds = 600;
constexpr const char* hexadecimal_digits = "0123456789abcdef";

[[noreturn]] void refuse_response(const HubServer& server, const std::string& path, const Response& response) {
  const std::string url = server.endpoint + path;
  if (!response.failure.empty()) refuse_file(url, response.failure);
  const bool is_denied = response.status == 401 || response.status == 403;
  const auto wait = response.is_worth_retrying() ? response.seconds_to_wait() : std::nullopt;
  refuse_file(url, "the server answered ", response.status,
              is_denied ? ": the name is wrong, or the model needs an HF_TOKEN that has access to it" : "",
              response.status == 429 ? ": too many requests" : "",
              response.status == 429 && server.token.empty() ? ", and an HF_TOKEN may raise the limit" : "",
              wait ? joined("; try again in ", *wait, " s") : "");
}

/// Waits before the next attempt. False if there should be none.
bool waits_to_retry(const HubServer& server, const Response& response, int attempt) {
  if (!response.is_worth_retrying()) return false;
  const auto asked = response.status >= 400 ? response.seconds_to_wait() : std::nullopt;
  if (!asked && response.status != 429) {
    if (attempt >= max_attempts) return false;
    std::this_thread::sleep_for(100ms * (1 << 2 * (attempt - 1)));
    return true;
  }
  const int64_t seconds = asked.value_or(std::min(1 << (attempt - 1), 8));
  if (attempt >= max_throttled_attempts || seconds > max_wait_seconds) return false;
  warn(joined(server.endpoint, " answered ", response.status, "; trying again in ", seconds, " s"));
  std::this_thread::sleep_for(std::chrono::seconds(seconds) + 100ms);
  return true;
}

std::shared_ptr<FILE> open_to_append(const fs::path& path) {
  fs::create_directories(path.parent_path());
  FILE* file = std::fopen(path.c_str(), "abe");
  if (!file) refuse_file(path, "cannot write it: ", std::strerror(errno));
  std::setvbuf(file, nullptr, _IONBF, 0);  // so that its size is what has arrived
  return {file, std::fclose};
}

bool has_digest(const fs::path& path, const std::string& expected) {
  const MappedFile file(path);
  const bool is_git = expected.size() == 40;
  const std::string prefix = is_git ? joined("blob ", file.bytes().size(), '\0') : "";
  const std::shared_ptr<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  unsigned char digest[EVP_MAX_MD_SIZE];
  if (!context || !EVP_DigestInit(context.get(), is_git ? EVP_sha1() : EVP_sha256()) ||
      !EVP_DigestUpdate(context.get(), prefix.data(), prefix.size()) ||
      !EVP_DigestUpdate(context.get(), file.bytes().data(), file.bytes().size()) ||
      !EVP_DigestFinal(context.get(), digest, nullptr)) {
    refuse_file(path, "OpenSSL cannot compute its checksum");
  }
  std::string actual;
  for (std::size_t i = 0; i < expected.size(); ++i) actual += hexadecimal_digits[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
  return actual == expected;
}

/// A bar on a terminal, and one line in a log.
class Progress {
 public:
  Progress(const RemoteFile& file, bool has_bar)
      : name_(fs::path(file.path).filename()), size_(file.size), is_terminal_(has_bar && isatty(STDERR_FILENO)) {
    if (!is_terminal_) std::cerr << joined("downloading ", name_, " (", size_, " bytes)\n");
  }
  ~Progress() {
    if (shown_ >= 0) std::cerr << '\n';
  }

  void show(int64_t done) {
    const auto thousandths = static_cast<int>(1000.0 * static_cast<double>(done) / static_cast<double>(size_));
    if (!is_terminal_ || std::exchange(shown_, thousandths) == thousandths) return;
    const std::string bar(thousandths / 50, '#');
    std::fprintf(stderr, "\r%-32.32s [%-20s] %3d%% of %.1f MB", name_.c_str(), bar.c_str(), thousandths / 10,
                 static_cast<double>(size_) / 1e6);
  }

 private:
  std::string name_;
  int64_t size_;
  int shown_ = -1;
  bool is_terminal_;
};

/// Extends `partial` to the whole file.
void complete_partial(const HubServer& server, const RemoteFile& file, const fs::path& partial) {
  const auto out = open_to_append(partial);
  auto done = static_cast<int64_t>(fs::file_size(partial));
  if (const auto room = fs::space(partial).available; done < file.size && std::cmp_greater(file.size - done, room)) {
    refuse_file(partial, "it needs ", file.size - done, " more bytes, and the disk has ", room, "; set HF_HOME");
  }
  Progress progress(file, server.shows_progress);
  int64_t furthest = done;
  for (int attempt = 1; done < file.size; ++attempt) {
    bool has_begun = false;
    Response response = server.get(file.path, done, [&](long status, std::string_view bytes) {
      if (!std::exchange(has_begun, true) && status != 206) fs::resize_file(partial, done = 0);
      if (std::ssize(bytes) > file.size - done) refuse_file(server.endpoint + file.path, "it is longer than announced");
      if (std::fwrite(bytes.data(), 1, bytes.size(), out.get()) != bytes.size()) {
        refuse_file(partial, "cannot write it: ", std::strerror(errno));
      }
      progress.show(done += std::ssize(bytes));
    });
    if (done == file.size) return;
    if (response.status / 100 == 2 && response.failure.empty()) response.failure = "it is shorter than announced";
    if (done > furthest) furthest = done, attempt = 1;
    if (!waits_to_retry(server, response, attempt)) refuse_response(server, file.path, response);
  }
}

}  // namespace

std::optional<RemoteFile> describe_remote(const HubServer& server, const std::string& path) {
  Response response = server.head(path);
  // A server that has not answered at all is most likely out of reach, and the user is waiting.
  for (int attempt = 1; (response.status != 0 || attempt < 2) && waits_to_retry(server, response, attempt); ++attempt) {
    response = server.head(path);
  }
  if (response.status == 404) return std::nullopt;
  if (!response.failure.empty() || response.status >= 400) refuse_response(server, path, response);

  const auto linked = [&](const char* name, const char* plain) {
    return response.header(response.headers.contains(name) ? name : plain);
  };
  RemoteFile file{path, response.header("x-repo-commit"), linked("x-linked-etag", "etag"), -1};
  if (file.digest.starts_with("W/")) file.digest.erase(0, 2);
  std::erase(file.digest, '"');
  const std::string size = linked("x-linked-size", "content-length");
  std::from_chars(size.data(), size.data() + size.size(), file.size);
  if (file.size < 0 || file.commit.size() != 40 || (file.digest.size() != 40 && file.digest.size() != 64) ||
      (file.commit + file.digest).find_first_not_of(hexadecimal_digits) != std::string::npos) {
    refuse_file(server.endpoint + path, "the answer lacks a commit, a checksum or a size; is HF_ENDPOINT right?");
  }
  return file;
}

void download(const HubServer& server, const RemoteFile& file, const fs::path& blob, const fs::path& lock) {
  const auto held = open_to_append(lock);
  if (flock(fileno(held.get()), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) std::cerr << joined("waiting for another process that holds ", lock.string(), '\n');
    if (flock(fileno(held.get()), LOCK_EX) != 0) refuse_file(lock, "cannot lock it: ", std::strerror(errno));
  }
  if (fs::exists(blob)) return;
  const fs::path partial = blob.string() + ".incomplete";
  // What an earlier run left may be what is wrong, so that case has a second try.
  for (int tries = fs::exists(partial) ? 2 : 1; tries > 0; --tries) {
    complete_partial(server, file, partial);
    if (has_digest(partial, file.digest)) return fs::rename(partial, blob);
    fs::remove(partial);
  }
  refuse_file(server.endpoint + file.path, "what arrived does not have the checksum ", file.digest,
              ", and was removed");
}

}  // namespace tegula::llm
