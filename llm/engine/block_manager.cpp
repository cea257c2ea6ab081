#include "engine/block_manager.hpp"

#include <algorithm>

namespace tegula::llm {

BlockManager::BlockManager(int64_t pages) : pages_(pages) {
  for (int page = 0; page < pages; ++page) pages_[page].place = idle_.insert(idle_.end(), page);
}

BlockManager::Match BlockManager::find(std::span<const int> ids) const {
  Match match;
  while (!ids.empty()) {
    const Key key{match.shared.prefix, {ids.begin(), ids.begin() + std::min(std::ssize(ids), page_tokens)}};
    int64_t longest = 0;
    const auto consider = [&](const Index::value_type& entry) {
      const int64_t common = std::ranges::mismatch(key.second, entry.first.second).in1 - key.second.begin();
      if (entry.first.first == key.first && common > longest) longest = common, match.partial = entry.second;
    };
    // In sorted order, the key with the longest common start is a neighbour.
    const auto after = index_.lower_bound(key);
    if (after != index_.end()) consider(*after);
    if (after != index_.begin()) consider(*std::prev(after));
    match.tokens += longest;
    if (longest < page_tokens) break;
    match.shared.pages.push_back(*match.partial);
    match.shared.prefix = pages_[*match.partial].prefix;
    ++match.shared.published;
    match.partial.reset();
    ids = ids.subspan(page_tokens);
  }
  return match;
}

bool BlockManager::admit(PageTable& table, const Match& match, int64_t tokens, int64_t spare,
                         std::vector<PageCopy>& copies) {
  const int64_t held = std::ranges::count_if(match.shared.pages, [&](int page) { return pages_[page].users > 0; });
  if (pages_for(tokens) - held + spare > std::ssize(idle_)) return false;
  table = match.shared;
  for (const int page : table.pages) hold(page);
  grow(table, tokens);
  // The sequence will write the rest of that page, so it needs a copy of its own.
  if (match.partial && *match.partial != table.pages[table.published])
    copies.push_back({*match.partial, table.pages[table.published]});
  return true;
}

bool BlockManager::grow(PageTable& table, int64_t tokens) {
  if (pages_for(tokens) - std::ssize(table.pages) > std::ssize(idle_)) return false;
  while (std::ssize(table.pages) < pages_for(tokens)) {
    const int page = idle_.front();
    if (pages_[page].entry) index_.erase(*pages_[page].entry);
    pages_[page].entry.reset();
    hold(page);
    table.pages.push_back(page);
  }
  return true;
}

void BlockManager::hold(int page) {
  if (pages_[page].users++ == 0) idle_.erase(pages_[page].place);
}

void BlockManager::publish_next(PageTable& table, std::span<const int> tokens) {
  const int page = table.pages[table.published++];
  const auto [entry, is_new] = index_.try_emplace({table.prefix, {tokens.begin(), tokens.end()}}, page);
  if (is_new) pages_[page].entry = entry, pages_[page].prefix = ++prefixes_;
  table.prefix = pages_[entry->second].prefix;
}

void BlockManager::publish(PageTable& table, std::span<const int> computed) {
  while ((table.published + 1) * page_tokens <= std::ssize(computed))
    publish_next(table, computed.subspan(table.published * page_tokens, page_tokens));
}

void BlockManager::release(PageTable& table, std::span<const int> computed) {
  publish(table, computed);
  if (const int64_t begin = table.published * page_tokens; begin < std::ssize(computed))
    publish_next(table, computed.subspan(begin));
  // The last page first, since it is of no use once an earlier one has gone.
  for (auto page = table.pages.rbegin(); page != table.pages.rend(); ++page) {
    Page& freed = pages_[*page];
    if (--freed.users == 0) freed.place = idle_.insert(freed.entry ? idle_.end() : idle_.begin(), *page);
  }
  table = {};
}

void BlockManager::forget() {
  index_.clear();
  for (Page& page : pages_) page.entry.reset();
}

}  // namespace tegula::llm
