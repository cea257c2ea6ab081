#include "bench/harness/data.hpp"

#include <random>

#include "support/text.hpp"

namespace bench {

std::vector<tg::bf16> random_normal(i64 count, int seed) {
  // bf16 has no more values than this, so drawing from a table loses nothing, and is far quicker.
  std::vector<tg::bf16> table(1 << 16);
  std::mt19937_64 engine(seed);
  std::normal_distribution<float> normal;
  for (tg::bf16& entry : table) entry = tg::bf16(normal(engine));
  std::vector<tg::bf16> values(count);
  std::uint64_t bits = 0;
  for (i64 i = 0; i < count; ++i) {
    bits = i % 4 == 0 ? engine() : bits >> 16;
    values[i] = table[bits & 0xffff];
  }
  return values;
}

void refuse_result(const std::string& name, i64 index, float actual, float expected) {
  tg::detail::fail("{}: wrong result: element {} is {}, not {}", name, index, actual, expected);
}

}  // namespace bench
