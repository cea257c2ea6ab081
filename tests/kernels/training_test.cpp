// Backward passes, losses and the optimiser. Gradients are compared with central differences of the forward pass in
// f64.
#include <numbers>
#include <numeric>
#include <tegula/kernels/activations_backward.hpp>
#include <tegula/kernels/adamw.hpp>
#include <tegula/kernels/cross_entropy.hpp>
#include <tegula/kernels/embedding_backward.hpp>
#include <tegula/kernels/norm_rope.hpp>
#include <tegula/kernels/norms_backward.hpp>
#include <tegula/kernels/rope.hpp>

#include "kernels/library.hpp"

namespace tests {
namespace {

LIBRARY_SUITE(Training);

double slope_at(double x, const std::function<double(double)>& function) {
  return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6;
}

/// Each row's gradient is compared in its own scale.
template <class T>
void expect_rows(const Numbers& actual, const Numbers& expected, i64 width) {
  for (i64 first = 0; first < std::ssize(expected); first += width) {
    const auto row_of = [&](const Numbers& all) { return Numbers(all.begin() + first, all.begin() + first + width); };
    EXPECT_TRUE(agree_in_scale(row_of(actual), row_of(expected), rounding_of<T>().relative)) << "row " << first / width;
  }
}

/// Row i is scaled by `magnitudes[i]`, and shifted by `offset` times that.
template <class T, bool IsCentred>
void expect_norm_gradients(tg::Device device, void (*run)(const tg::Operation<>&), const Numbers& magnitudes, i64 width,
                           double epsilon, double offset = 0) {
  const i64 rows = std::ssize(magnitudes);
  const Numbers noise = random_numbers(rows * width, 1);
  const Array<T> x(device, {rows, width},
                   tabulate(rows * width, [&](i64 i) { return (noise[i] + offset) * magnitudes[i / width]; }));
  const auto dy = random_array<T>(device, {rows, width}, 2), weight = random_array<T>(device, {width}, 3, 0.5, 2);
  const Array<T> dx(device, {rows, width});
  const Array<float> dweight(device, {width}), dbias(device, {width});
  if constexpr (IsCentred) {
    run(kernels::layer_norm_backward(dx.view(), dweight.view(), dbias.view(), dy.view(), x.view(), weight.view(),
                                     epsilon));
  } else {
    run(kernels::rms_norm_backward(dx.view(), dweight.view(), dy.view(), x.view(), weight.view(), epsilon));
  }
  const Numbers xs = x.values(), above = dy.values(), weights = weight.values();
  Numbers inputs(rows * width), of_weight(width), of_bias(width);
  for (i64 row = 0; row < rows; ++row) {
    const double* own = &xs[row * width];
    const double count = static_cast<double>(width),
                 mean = IsCentred ? std::accumulate(own, own + width, 0.0) / count : 0;
    // The loss is sum(dy * y), and depends on x through these four sums.
    double squares = 0, along = 0, total = 0;
    for (i64 i = 0; i < width; ++i) {
      squares += (own[i] - mean) * (own[i] - mean), total += above[row * width + i] * weights[i];
      along += above[row * width + i] * weights[i] * (own[i] - mean);
    }
    const double unit = std::sqrt(squares / count + epsilon);
    for (i64 i = 0; i < width; ++i) {
      const double weighted = above[row * width + i] * weights[i], deviation = own[i] - mean;
      const auto loss = [&](double units) {
        const double change = units * unit, moved = IsCentred ? change / count : 0;
        return (along + weighted * change - total * moved) /
               std::sqrt((squares + 2 * deviation * change + change * change) / count - moved * moved + epsilon);
      };
      inputs[row * width + i] = slope_at(0, loss) / unit;
      of_weight[i] += above[row * width + i] * deviation / unit, of_bias[i] += above[row * width + i];
    }
  }
  expect_rows<T>(dx.values(), inputs, width);
  expect_rows<float>(dweight.values(), of_weight, width);
  if (IsCentred) return expect_rows<float>(dbias.values(), of_bias, width);
  const auto added = random_array<T>(device, {rows, width}, 4);
  run(kernels::add_rms_norm_backward(dx.view(), dweight.view(), dy.view(), added.view(), x.view(), weight.view(),
                                     epsilon));
  const Numbers more = added.values();
  expect_rows<T>(dx.values(), tabulate(rows * width, [&](i64 i) { return inputs[i] + more[i]; }), width);
  expect_rows<float>(dweight.values(), of_weight, width);
}

TEST_P(Training, NormGradientsTakeRowsOfAnyLengthAndMagnitude) {
  const double largest = flushes_subnormals(device(), tg::DType::f32) ? 2e33 : 2e37;  // its gradients are its inverse
  expect_norm_gradients<tg::bf16, false>(device(), run, {1, 1e30, 1e-30, 3, 1e-3, largest, 1}, 300, 0);
  expect_norm_gradients<float, true>(device(), run, {1, 1e30, 1e-30, 0, 1e-3}, 70, 1e-5, 1000);
  if (GetParam() == "nvrtc") return;
  expect_norm_gradients<float, true>(device(), run, {1, 1e25}, 8200, 1e-5, 3);
  // Rows that are constant once rounded, and a row whose variance underflows.
  for (const i64 width : {41, 1000}) expect_norm_gradients<float, true>(device(), run, {3, 7, 0.1}, width, 1e-5, 1e12);
  expect_norm_gradients<float, false>(device(), run, {1e-27}, 41, 1e-6);
}

TEST_P(Training, ActivationGradientsNeitherOverflowNorCancel) {
  Numbers numbers = random_numbers(120, 1, -6, 6);
  numbers.insert(numbers.end(), {0, -20, 20, -200, 200, -1e30, 1e30});
  const i64 count = std::ssize(numbers);
  const Array<float> x(device(), {count}, numbers), first(device(), {count}), second(device(), {count});
  const auto dy = random_array<float>(device(), {count}, 2), up = random_array<float>(device(), {count}, 3);
  const Numbers xs = x.values(), above = dy.values(), ups = up.values();
  const auto expect_slopes = [&](const Numbers& factors, const std::function<double(double)>& function) {
    const auto gradient = [&](i64 i) {
      return above[i] * factors[i] * slope_at(std::clamp(xs[i], -300.0, 300.0), function);
    };
    EXPECT_TRUE(agree(first.values(), tabulate(count, gradient), {2e-5, 3e-7}));
  };
  const auto silu = [](double v) { return v / (1 + std::exp(-v)); };
  run(kernels::silu_multiply_backward(first.view(), second.view(), dy.view(), x.view(), up.view()));
  expect_slopes(ups, silu);
  EXPECT_TRUE(agree(second.values(), tabulate(count, [&](i64 i) { return above[i] * silu(xs[i]); }), {2e-5, 1e-37}));
  const Array<float> y(device(), {count});
  run(kernels::silu_multiply_backward(first.view(), second.view(), y.view(), dy.view(), x.view(), up.view()));
  expect_slopes(ups, silu);
  EXPECT_TRUE(agree(y.values(), tabulate(count, [&](i64 i) { return ups[i] * silu(xs[i]); }), {2e-5, 1e-37}));
  run(kernels::gelu_backward(first.view(), dy.view(), x.view()));
  expect_slopes(Numbers(count, 1), [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; });
  run(kernels::gelu_tanh_backward(first.view(), dy.view(), x.view()));
  expect_slopes(Numbers(count, 1), [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2;
  });
}

TEST_P(Training, SoftmaxAndRopeGradientsAreTheirJacobiansTransposes) {
  for (const i64 width : {37, 16400}) {
    const auto y = random_array<float>(device(), {2, width}, 1, 0, 2.0 / static_cast<double>(width));
    const auto dy = random_array<float>(device(), {2, width}, 2, 0, 1);
    const Array<float> dx(device(), {2, width});
    run(kernels::softmax_backward(dx.view(), dy.view(), y.view()));
    const Numbers ys = y.values(), above = dy.values();
    const Numbers dots = tabulate(2, [&](i64 row) { return dot(&ys[row * width], &above[row * width], width); });
    expect_rows<float>(dx.values(), tabulate(2 * width, [&](i64 i) { return ys[i] * (above[i] - dots[i / width]); }),
                       width);
  }
  // A rotation's transpose is its inverse.
  const auto x = random_array<float>(device(), {1, 2, 3, 8}, 1);
  const Numbers before = x.values();
  const Array<float> frequencies(device(), {3}, {1, 0.1, 0.01});
  const Array<int> positions(device(), {1}, {5});
  run(kernels::rope_backward(x.view(), frequencies.view(), positions.view()));
  EXPECT_FALSE(agree(x.values(), before, {0, 0.1}));
  kernels::rope(x.view(), frequencies.view(), positions.view()).sync();
  EXPECT_TRUE(agree(x.values(), before, {0, 1e-6}));
}

TEST_P(Training, AHeadsNormAndRotationAndTheirGradientsFollowTheirDefinition) {
  const i64 heads = 5, tokens = 3, size = 12, half = size / 2, rows = 2 * heads * tokens;
  const tg::Shape shape{2, heads, tokens, size};
  const Numbers noise = random_numbers(rows * size, 1), magnitudes{1, 1e30, 1e-25, 0.01};
  const Array<float> x(device(), shape,
                       tabulate(rows * size, [&](i64 i) { return noise[i] * magnitudes[i / size % 4]; }));
  const auto dy = random_array<float>(device(), shape, 2), weight = random_array<float>(device(), {size}, 3, 0.5, 2);
  const auto frequencies = random_array<float>(device(), {half}, 4, 0, 1);
  const Array<int> positions(device(), {2}, {0, 7});
  const Array<float> y(device(), shape), dx(device(), shape), dweight(device(), {size});
  run(kernels::rms_norm_rope(y.view(), x.view(), weight.view(), frequencies.view(), positions.view(), 0));
  run(kernels::rms_norm_rope_backward(dx.view(), dweight.view(), dy.view(), x.view(), weight.view(), frequencies.view(),
                                      positions.view(), 0));
  const Numbers xs = x.values(), above = dy.values(), weights = weight.values(), speeds = frequencies.values();
  Numbers results, of_x, of_weight(size);
  for (i64 row = 0; row < rows; ++row) {
    const Numbers head(xs.begin() + row * size, xs.begin() + (row + 1) * size);
    const auto forward = [&](const Numbers& given, const Numbers& gains) {
      const double unit = std::sqrt(dot(given.data(), given.data(), size) / size);
      return tabulate(size, [&](i64 i) {
        const i64 other = (i + half) % size, position = row / (heads * tokens) * 7 + row % tokens;
        const double angle = static_cast<double>(position) * speeds[i % half] * (i < half ? -1 : 1);
        return (given[i] * gains[i] * std::cos(angle) + given[other] * gains[other] * std::sin(angle)) / unit;
      });
    };
    std::ranges::copy(forward(head, weights), std::back_inserter(results));
    for (i64 i = 0; i < size; ++i) {
      const auto moved = [&](Numbers numbers, double step) { return numbers[i] += step, numbers; };
      const auto loss = [&](const Numbers& result) { return dot(result.data(), &above[row * size], size); };
      const double unit = magnitudes[row % 4];
      of_x.push_back(slope_at(0, [&](double step) { return loss(forward(moved(head, step * unit), weights)); }) / unit);
      of_weight[i] += slope_at(0, [&](double step) { return loss(forward(head, moved(weights, step))); });
    }
  }
  expect_rows<float>(y.values(), results, size);
  expect_rows<float>(dx.values(), of_x, size);
  expect_rows<float>(dweight.values(), of_weight, size);
  EXPECT_THAT(
      [&] { return kernels::rms_norm_rope(y.view(), x.view(), weight.view(), weight.view(), positions.view()); },
      testing::ThrowsMessage<tg::Error>(testing::HasSubstr("one for each pair of a head")));
}

TEST_P(Training, AFactorOnTheDeviceIsNotRoundedFirst) {
  const auto x = random_array<tg::bf16>(device(), {3, 700}, 1);
  const Array<float> factor(device(), {1}, {1.003});
  const Array<tg::bf16> y(device(), {3, 700});
  run(kernels::multiply_by(y.view(), x.view(), factor.view()));
  const Numbers xs = x.values();
  const Array<tg::bf16> rounded(device(), {3, 700},
                                tabulate(2100, [&](i64 i) { return static_cast<float>(xs[i]) * 1.003f; }));
  EXPECT_TRUE(agree(y.values(), rounded.values()));
}

struct Entropy {
  Numbers losses, gradients;
};

Entropy entropy_of(const Numbers& logits, const Numbers& labels, const Numbers& weights) {
  const i64 classes = std::ssize(logits) / std::ssize(labels);
  Entropy result{Numbers(labels.size()), Numbers(logits.size())};
  for (i64 row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] == -100) continue;
    const double* own = &logits[row * classes];
    const double top = *std::max_element(own, own + classes);
    const double total =
        std::accumulate(own, own + classes, 0.0, [&](double sum, double x) { return sum + std::exp(x - top); });
    const auto label = static_cast<i64>(labels[row]);
    result.losses[row] = top - own[label] + std::log(total);
    for (i64 i = 0; i < classes; ++i)
      result.gradients[row * classes + i] = weights[row] * (std::exp(own[i] - top) / total - (i == label ? 1 : 0));
  }
  return result;
}

TEST_P(Training, CrossEntropyTakesMaskedHugeAndIgnoredRows) {
  for (const i64 classes : {11, 4200}) {
    Numbers numbers = random_numbers(4 * classes, 1, -8, 8);
    for (i64 i = 0; i < classes; ++i) {
      if (i < classes - 3) numbers[i] = -infinity;
      numbers[classes + i] = i % 3 == 0 ? 1e30 : -1e30;
      numbers[2 * classes + i] = not_a_number;
    }
    const Array<tg::bf16> logits(device(), {4, classes}, numbers), dlogits(device(), {4, classes});
    const Array<i64> labels(device(), {4}, {static_cast<double>(classes - 1), 3, -100, 0});
    const Array<float> losses(device(), {4}), lse(device(), {4}), dlosses(device(), {4}, {1, -2, 3, 0.25});
    run(kernels::cross_entropy(losses.view(), lse.view(), logits.view(), labels.view())
            .then(kernels::cross_entropy_backward(dlogits.view(), dlosses.view(), lse.view(), logits.view(),
                                                  labels.view())));
    const Entropy exact = entropy_of(logits.values(), labels.values(), dlosses.values());
    EXPECT_TRUE(agree(losses.values(), exact.losses, {1e-5, 1e-5}));
    EXPECT_TRUE(agree(dlogits.values(), exact.gradients, rounding_of<tg::bf16>(1e-6)));
  }
}

TEST_P(Training, LinearCrossEntropyWorksInChunks) {
  constexpr i64 rows = 21, width = 24, classes = 75;
  // Multiples of a quarter give logits that are exact in bf16.
  const auto quarters = [&](i64 count, int seed) {
    Numbers numbers = random_integers(count * width, seed, -3, 3);
    for (double& number : numbers) number /= 4;
    return Array<tg::bf16>(device(), {count, width}, numbers);
  };
  const auto x = quarters(rows, 1), weight = quarters(classes, 2);
  Numbers targets = random_integers(rows, 3, 0, classes - 1);
  targets[4] = -100;
  const Array<int> labels(device(), {rows}, targets);
  const Array<float> losses(device(), {rows}), alone(device(), {rows}), dloss(device(), {1}, {0.5});
  const Array<tg::bf16> dx(device(), {rows, width}), dweight(device(), {classes, width});
  run(kernels::linear_cross_entropy(losses.view(), dx.view(), dweight.view(), dloss.view(), x.view(), weight.view(),
                                    labels.view(), {.chunk_rows = 12}));
  kernels::linear_cross_entropy(alone.view(), x.view(), weight.view(), labels.view(), {.chunk_rows = 12}).sync();
  const Numbers xs = x.values(), ws = weight.values();
  const auto sum_over = [](i64 count, const std::function<double(i64)>& term) {
    const Numbers terms = tabulate(count, term);
    return std::accumulate(terms.begin(), terms.end(), 0.0);
  };
  const auto logit = [&](i64 i) {
    return sum_over(width, [&](i64 k) { return xs[i / classes * width + k] * ws[i % classes * width + k]; });
  };
  const Entropy exact = entropy_of(tabulate(rows * classes, logit), targets, Numbers(rows, 0.5));
  const auto of_x = [&](i64 i) {
    return sum_over(classes,
                    [&](i64 c) { return exact.gradients[i / width * classes + c] * ws[c * width + i % width]; });
  };
  const auto of_weight = [&](i64 i) {
    return sum_over(rows, [&](i64 r) { return exact.gradients[r * classes + i / width] * xs[r * width + i % width]; });
  };
  EXPECT_TRUE(agree(losses.values(), exact.losses, {1e-5}));
  EXPECT_TRUE(agree(alone.values(), exact.losses, {1e-5}));
  EXPECT_TRUE(agree_in_scale(dx.values(), tabulate(rows * width, of_x), 0x1p-7));
  EXPECT_TRUE(agree_in_scale(dweight.values(), tabulate(classes * width, of_weight), 0x1p-7));
  EXPECT_ERROR(kernels::linear_cross_entropy(losses.view(), x.view(), dweight.view(), dloss.view(), x.view(),
                                             weight.view(), labels.view()),
               "dx overlaps another argument");
}

TEST_P(Training, LinearCrossEntropyKeepsGradientsBelowF16sRange) {
  constexpr i64 classes = 512;
  constexpr double share = 0x1p-20;
  const Array<tg::f16> x(device(), {2, 1}, {1, 1}), weight(device(), {classes, 1}, Numbers(classes, 1));
  const Array<float> losses(device(), {2}), dloss(device(), {1}, {share}), dx(device(), {2, 1});
  const Array<float> dweight(device(), {classes, 1});
  run(kernels::linear_cross_entropy(losses.view(), dx.view(), dweight.view(), dloss.view(), x.view(), weight.view(),
                                    Array<int>(device(), {2}, {0, 1}).view(), {.chunk_rows = 1}));
  EXPECT_TRUE(agree(dx.values(), {0, 0}, {0, share / 1000}));
  const auto of_weight = [&](i64 i) { return share * (2.0 / classes - (i < 2 ? 1 : 0)); };
  EXPECT_TRUE(agree(dweight.values(), tabulate(classes, of_weight), {1e-3}));
}

TEST_P(Training, AnEmbeddingsGradientSumsRepeatedIds) {
  constexpr i64 rows = 13, columns = 21, count = 200;
  // Id 7 fills several of the blocks that are summed ahead.
  Numbers numbers = random_integers(count, 1, 2, rows - 1);
  std::fill_n(numbers.begin() + 30, 120, 7);
  const Array<int> ids(device(), {count}, numbers);
  const Array<float> dy(device(), {count, columns}, random_integers(count * columns, 2, -9, 9)),
      dtable(device(), {rows, columns});
  Numbers expected(rows * columns);
  const Numbers which = ids.values(), above = dy.values();
  for (const bool again : {false, true}) {
    run(kernels::embedding_backward(dtable.view(), dy.view(), ids.view(),
                                    {again, again ? std::optional<i64>(5) : std::nullopt}));
    for (i64 i = 0; i < count * columns; ++i) {
      if (!again || which[i / columns] != 5)
        expected[static_cast<i64>(which[i / columns]) * columns + i % columns] += above[i];
    }
    EXPECT_TRUE(agree(dtable.values(), expected));
  }
}

TEST_P(Training, AdamWFollowsItsDefinitionThroughAGraphsReplays) {
  constexpr i64 count = 70;
  const auto parameter = random_array<float>(device(), {count}, 1);
  Numbers numbers = random_numbers(count, 2);
  numbers[0] = 0, numbers[1] = 1e-12, numbers[2] = 1e19;
  const Array<tg::bf16> gradient(device(), {count}, numbers);
  const Array<float> mean(device(), {count}, Numbers(count)), mean_square(device(), {count}, Numbers(count));
  const tg::Variable<double> rate(0);
  const tg::Variable<i64> step(1);
  const auto update = kernels::adamw(parameter.view(), mean.view(), mean_square.view(), gradient.view(), rate, step,
                                     {.weight_decay = 0.1});
  const auto graph = update.capture();
  Numbers p = parameter.values(), first(count), second(count);
  const Numbers g = gradient.values();
  for (int t = 1; t <= 3; ++t) {
    rate.set(0.1 / t), step.set(t);
    t == 1 ? run(update) : graph.replay().sync();
    for (i64 i = 0; i < count; ++i) {
      first[i] = 0.9 * first[i] + 0.1 * g[i], second[i] = 0.999 * second[i] + 0.001 * g[i] * g[i];
      p[i] = p[i] * (1 - rate.get() * 0.1) -
             rate.get() * first[i] / (1 - std::pow(0.9, t)) / (std::sqrt(second[i] / (1 - std::pow(0.999, t))) + 1e-8);
    }
  }
  EXPECT_TRUE(agree(parameter.values(), p, {0, 1e-6}));
  EXPECT_TRUE(agree(mean_square.values(), second, {1e-6}));
}

TEST_P(Training, AdamWWithNarrowMomentsFirstMovesByTheRate) {
  const Array<float> parameter(device(), {4}, Numbers(4));
  const Array<tg::bf16> gradient(device(), {4}, {3, -1e18, 0, 1e-20}), mean(device(), {4}, Numbers(4)),
      mean_square(device(), {4}, Numbers(4));
  run(kernels::adamw(parameter.view(), mean.view(), mean_square.view(), gradient.view(), 0.5, 1));
  EXPECT_TRUE(agree(parameter.values(), {-0.5, 0.5, 0, 0}, {1e-5, 1e-12}));
}

TEST(TrainingArguments, BadLabelsIdsAndSettingsAreNamed) {
  const tg::Device device = tg::Device::check();
  const auto floats = [&](const tg::Shape& shape) { return random_array<float>(device, shape, 1).view(); };
  for (const double bad : {-1, 5}) {
    const auto ids = Array<int>(device, {2}, {0, bad}).view();
    EXPECT_ERROR(kernels::cross_entropy(floats({2}), floats({2, 5}), ids).sync(),
                 "a label is neither a class nor ignore_index");
    EXPECT_ERROR(kernels::embedding_backward(floats({5, 3}), floats({2, 3}), ids).sync(),
                 "embedding_backward: an id is negative, or past");
  }
  const Array<float> dtable(device, {2, 3}), dweight(device, {3});
  kernels::embedding_backward(dtable.view(), floats({0, 3}), Array<int>(device, {0}).view()).sync();
  EXPECT_EQ(dtable.values(), Numbers(6));
  kernels::layer_norm_backward(floats({0, 3}), dweight.view(), floats({3}), floats({0, 3}), floats({0, 3}), floats({3}))
      .sync();
  EXPECT_EQ(dweight.values(), Numbers(3));
  const auto adamw = [&](double rate, i64 step, const kernels::AdamWOptions& options = {}) {
    const auto gradient = Array<tg::bf16>(device, {1}, {1}).view();
    kernels::adamw(floats({1}), floats({1}), floats({1}), gradient, tg::Variable(rate), tg::Variable(step), options)
        .sync();
  };
  EXPECT_ERROR(adamw(0.1, 0), "adamw: steps count from 1");
  EXPECT_ERROR(adamw(-1, 1), "the learning rate must be finite and not negative");
  EXPECT_ERROR(adamw(0.1, 1, {.beta2 = 1}), "a beta is 1");
}

}  // namespace
}  // namespace tests
