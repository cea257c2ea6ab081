// Hands out the pages of the KV cache, and finds the pages that already hold the start of a prompt.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace tegula::llm {

inline constexpr int64_t page_tokens = 64;

inline int64_t pages_for(int64_t tokens) { return (tokens + page_tokens - 1) / page_tokens; }

/// One sequence's pages, in order.
struct PageTable {
  std::vector<int> pages;
  int64_t published = 0;  // how many of them other sequences can find
  uint64_t prefix = 0;    // names the tokens that those hold
};

struct PageCopy {
  int from, to;
};

class BlockManager {
 public:
  explicit BlockManager(int64_t pages);

  struct Match {
    PageTable shared;            // whole pages
    int64_t tokens = 0;          // with those of `partial`
    std::optional<int> partial;  // a page that only begins as the next one should
  };
  /// The longest start of `ids` that the cache holds.
  Match find(std::span<const int> ids) const;
  /// Fills an empty table with the match and new pages for `tokens`, unless that would leave fewer than `spare` pages.
  /// Whatever it adds to `copies` must be copied before any page is written.
  bool admit(PageTable& table, const Match& match, int64_t tokens, int64_t spare, std::vector<PageCopy>& copies);
  /// Returns false, and takes nothing, if there are too few pages.
  bool grow(PageTable& table, int64_t tokens);

  /// Lets others find the whole pages of `computed`, the tokens whose keys and values an earlier step writes.
  void publish(PageTable& table, std::span<const int> computed);
  /// Empties the table. Its pages can still be found, until they are needed for something else.
  void release(PageTable& table, std::span<const int> computed);
  /// Makes every page impossible to find.
  void forget();

  int64_t size() const { return std::ssize(pages_); }
  int64_t in_use() const { return size() - std::ssize(idle_); }

 private:
  /// The prefix before a page, and its tokens. They are compared in full, so there is no hash to collide.
  using Key = std::pair<uint64_t, std::vector<int>>;
  using Index = std::map<Key, int>;
  struct Page {
    int users = 0;
    uint64_t prefix = 0;  // which ends with this page
    std::optional<Index::iterator> entry;
    std::list<int>::iterator place;  // in idle_, while it has no users
  };

  void hold(int page);
  void publish_next(PageTable& table, std::span<const int> tokens);

  std::vector<Page> pages_;
  std::list<int> idle_;  // those that nobody can find, and then the least recently used
  Index index_;
  uint64_t prefixes_ = 0;
};

}  // namespace tegula::llm
