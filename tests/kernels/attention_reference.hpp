// Attention and its gradients in f64, for one sequence.
#pragma once

#include <tegula/kernels/attention.hpp>

#include "kernels/library.hpp"

namespace tests {

/// The number of one head's row among all of a tensor's.
using RowOf = std::function<i64(i64 head, i64 row)>;

struct AttentionReference {
  Numbers q, k, v;
  i64 heads, shared_heads, size, value_size;
  kernels::AttentionOptions options;
  Numbers sinks{}, dout{};
  /// Takes a score, its query and its key.
  std::function<double(double, i64, i64)> function{};

  // Rows that are in no sequence stay NaN, as in an Array that nothing has written.
  Numbers out = Numbers(std::ssize(q) / size * value_size, not_a_number), lse = Numbers(q.size() / size, not_a_number);
  Numbers dq = Numbers(q.size(), not_a_number), dk = Numbers(k.size(), not_a_number);
  Numbers dv = Numbers(v.size(), not_a_number), dsinks = Numbers(heads);

  void add_sequence(i64 queries, i64 keys, const RowOf& query_row, const RowOf& key_row) {
    for (i64 i = 0; i < shared_heads * keys; ++i) {
      std::fill_n(&dk[key_row(i / keys, i % keys) * size], size, 0);
      std::fill_n(&dv[key_row(i / keys, i % keys) * value_size], value_size, 0);
    }
    for (i64 i = 0; i < heads * queries; ++i) {
      const i64 head = i / queries, position = i % queries + keys - queries;
      std::vector<std::pair<i64, i64>> seen;
      for (i64 key = 0; key < keys; ++key) {
        if ((!options.causal || key <= position) && (options.window == 0 || std::abs(key - position) < options.window))
          seen.emplace_back(key, key_row(head / (heads / shared_heads), key));
      }
      add_query(head, i % queries, query_row(head, i % queries), seen);
    }
  }

  void add_query(i64 head, i64 query, i64 row, const std::vector<std::pair<i64, i64>>& seen) {
    const double scale = options.scale ? *options.scale : 1 / std::sqrt(size), cap = options.soft_cap;
    const auto add = [](double* to, double factor, const double* from, i64 count) {
      for (i64 i = 0; i < count; ++i) to[i] += factor * from[i];
    };
    Numbers scores, slopes;
    for (const auto& [key, at] : seen) {
      const auto score_of = [&, column = key](double scaled) {
        const double capped = cap > 0 ? cap * std::tanh(scaled / cap) : scaled;
        return function ? function(capped, query, column) : capped;
      };
      const double scaled = scale * dot(&q[row * size], &k[at * size], size);
      scores.push_back(score_of(scaled));
      slopes.push_back(cap > 0 || function ? (score_of(scaled + 1e-6) - score_of(scaled - 1e-6)) / 2e-6 : 1);
    }
    if (!sinks.empty()) scores.push_back(sinks[head]);
    const double top = scores.empty() ? -infinity : *std::ranges::max_element(scores);
    double total = 0;
    for (double& score : scores) total += score = top == -infinity ? 0 : std::exp(score - top);
    lse[row] = top + std::log(total);
    double* result = &out[row * value_size];
    std::fill_n(result, value_size, 0);
    std::fill_n(&dq[row * size], size, 0);
    if (total == 0) return;
    for (std::size_t j = 0; j < seen.size(); ++j)
      add(result, scores[j] / total, &v[seen[j].second * value_size], value_size);
    if (dout.empty()) return;
    const double* above = &dout[row * value_size];
    const double delta = dot(above, result, value_size);
    if (!sinks.empty()) dsinks[head] -= scores.back() / total * delta;
    for (std::size_t j = 0; j < seen.size(); ++j) {
      if (scores[j] == 0) continue;
      const i64 at = seen[j].second;
      const double dscore =
          scores[j] / total * (dot(above, &v[at * value_size], value_size) - delta) * slopes[j] * scale;
      add(&dv[at * value_size], scores[j] / total, above, value_size);
      add(&dq[row * size], dscore, &k[at * size], size);
      add(&dk[at * size], dscore, &q[row * size], size);
    }
  }
};

}  // namespace tests
