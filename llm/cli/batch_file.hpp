// The two files of `batch`, which are JSON lines as OpenAI's Batch API has them.
#pragma once

#include <filesystem>
#include <map>

#include "server/job.hpp"
#include "server/response.hpp"

namespace tegula::llm {

struct BatchItem {
  std::string custom_id;
  std::string id;  // a digest of the line and of the settings, by which a result is known to be this request's
  Route route = Route::chat;
  std::string body;
  std::optional<ApiError> fault;  // of the line itself
};

/// `settings` is whatever else decides the results. Two lines with one custom_id are an error.
std::vector<BatchItem> read_batch(const std::string& file, const std::string& settings);

/// Locked against other processes, and only ever added to.
class BatchResults {
 public:
  /// Reads the results of an earlier run, and drops a last line that was cut short.
  explicit BatchResults(const std::filesystem::path& file);
  BatchResults(const BatchResults&) = delete;
  BatchResults& operator=(const BatchResults&) = delete;
  ~BatchResults();

  /// The HTTP status of the item's earlier result, if it has one. It throws if that answered another request.
  std::optional<int> earlier_status(const BatchItem& item) const;
  /// Throws if an earlier result belongs to none of them, as when its line has been mended or has moved.
  void refuse_others_than(const std::vector<BatchItem>& items) const;
  void add(const BatchItem& item, const Answer& answer);

 private:
  void read_earlier();
  void note_earlier(std::string_view line, std::size_t number);
  void append(std::string_view text);

  std::filesystem::path file_;
  int descriptor_ = -1;
  std::map<std::string, std::pair<std::string, int>> earlier_;  // ids and statuses, by custom_id
};

}  // namespace tegula::llm
