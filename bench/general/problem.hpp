// The cases of the suites `general` and `spellings`, as launches on any device.
#pragma once

#include <functional>
#include <random>
#include <tegula/tegula.hpp>

namespace bench::general {

namespace tg = tegula;
using i64 = std::int64_t;

/// `full` is the size that is timed. The others are small enough to interpret: every tile size divides `even` as it
/// divides `full`, and `ragged` leaves partial tiles.
enum class Size : std::uint8_t { full, even, ragged };
/// `unset` touches no memory, and is for launches that are compiled but not run.
enum class Inputs : std::uint8_t { filled, unset };

/// An element may be off by `relative` times itself, plus `of_scale` times the sum of two root mean squares: its row's
/// and its tensor's. Errors of summation follow the size of the terms, and not that of the sum.
struct ErrorBound {
  double relative = 0;
  double of_scale = 0;
};
inline constexpr ErrorBound exact{}, f64_error{1e-12, 1e-12}, f32_error{1e-4, 1e-4}, tf32_error{4e-3, 4e-3};
inline constexpr ErrorBound half_error{0.015, 0.015};

struct Operand {
  /// An accumulator is an output that must start at zero.
  enum class Role : std::uint8_t { input, output, accumulator };

  std::string name;
  Role role;
  tg::detail::TensorData data;
  ErrorBound bound;

  i64 bytes() const { return data.size() * tg::size_of(data.dtype); }
  void download(void* to) const;
};

/// One tile size, named as in "128x256x64", or one spelling.
struct Variant {
  std::string name;
  tg::Launch launch;
};

/// The bytes of each output and accumulator.
using Results = std::vector<std::vector<std::byte>>;

class Problem;

struct Case {
  std::string name;
  /// Names its Triton twin and its PyTorch reference. A row of spellings has none.
  std::string twin;
  std::function<void(Problem&)> define;
};

const std::vector<Case>& general_cases();
const std::vector<Case>& spelling_cases();

/// A case's tensors, and launches that each compute the same outputs from them.
class Problem {
 public:
  Problem(const Case& which, tg::Device device, Size size, Inputs inputs = Inputs::filled);

  const std::vector<Operand>& operands() const { return operands_; }
  const std::vector<Variant>& variants() const { return variants_; }
  /// The work of one launch, in `unit` times seconds.
  double amount() const;
  std::string unit() const { return flops_ > 0 ? "TFLOP/s" : "GB/s"; }

  /// Poisons the outputs and clears the accumulators.
  void reset() const;
  Results results() const;
  /// Resets, runs the launch and returns what it wrote.
  Results run(const tg::Launch& launch) const;
  /// Throws unless every element is finite and within its bound.
  void compare(const Results& actual, const Results& expected) const;

  // The rest is for a case's definition.

  i64 pick(i64 full, i64 even, i64 ragged) const { return std::array{full, even, ragged}[static_cast<int>(size_)]; }
  std::mt19937& engine() { return engine_; }

  template <class T>
  tg::TensorView<T> normal(std::string name, const tg::Shape& shape, double spread = 1) {
    return drawn<T>(std::move(name), shape, std::normal_distribution(0.0, spread));
  }
  /// From `low` up to, but without, `high`.
  template <class T>
  tg::TensorView<T> uniform(std::string name, const tg::Shape& shape, double low, double high) {
    return drawn<T>(std::move(name), shape, std::uniform_real_distribution(low, high));
  }
  /// From 0 up to, but without, `end`. Unlike the draws above, they have no period that a cache would profit by.
  std::vector<int> random_indices(i64 count, i64 end);
  template <class T>
  tg::TensorView<T> input(std::string name, const tg::Shape& shape, const std::vector<T>& elements) {
    auto tensor = add_tensor<T>(std::move(name), Operand::Role::input, shape, exact);
    if (inputs_ == Inputs::filled) fill_last(elements.data(), std::ssize(elements));
    return tensor;
  }
  template <class T>
  tg::TensorView<T> output(std::string name, const tg::Shape& shape, ErrorBound bound) {
    return add_tensor<T>(std::move(name), Operand::Role::output, shape, bound);
  }
  template <class T>
  tg::TensorView<T> accumulator(std::string name, const tg::Shape& shape, ErrorBound bound) {
    return add_tensor<T>(std::move(name), Operand::Role::accumulator, shape, bound);
  }

  void add(std::string spelling, const tg::Launch& launch) { variants_.push_back({std::move(spelling), launch}); }
  void add_tiles(const std::vector<tg::Shape>& tiles, const std::function<tg::Launch(const tg::Shape&)>& launch);
  /// Without either of these, the work is the bytes of all operands.
  void count_flops(i64 flops) { flops_ = flops; }
  void count_bytes(i64 bytes) { bytes_ = bytes; }

 private:
  /// Draws repeat with this period, which makes large inputs quickly. It is prime, so no two rows are alike.
  static constexpr i64 period = 65521;

  template <class T, class Distribution>
  tg::TensorView<T> drawn(std::string name, const tg::Shape& shape, Distribution distribution) {
    auto tensor = add_tensor<T>(std::move(name), Operand::Role::input, shape, exact);
    if (inputs_ == Inputs::unset) return tensor;
    std::vector<T> elements(std::min(tensor.size(), period));
    for (T& element : elements) element = static_cast<T>(distribution(engine_));
    fill_last(elements.data(), std::ssize(elements));
    return tensor;
  }
  template <class T>
  tg::TensorView<T> add_tensor(std::string name, Operand::Role role, const tg::Shape& shape, ErrorBound bound) {
    operands_.push_back({std::move(name), role, allocate(tg::dtype_of<T>, shape), bound});
    return tg::detail::TensorAccess::make<tg::TensorView<T>>(operands_.back().data);
  }
  tg::detail::TensorData allocate(tg::DType dtype, const tg::Shape& shape) const;
  /// Fills the newest operand with repeats of these elements.
  void fill_last(const void* elements, i64 count) const;

  tg::Device device_;
  Size size_;
  Inputs inputs_;
  std::mt19937 engine_{1};
  i64 flops_ = 0;
  i64 bytes_ = 0;
  std::vector<Operand> operands_;
  std::vector<Variant> variants_;
};

}  // namespace bench::general
