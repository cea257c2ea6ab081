// What both forward passes work on: the weights, the KV cache and the table of rotations.
#pragma once

#include "engine/block_manager.hpp"
#include "engine/transformer.hpp"
#include "engine/weights.hpp"

namespace tegula::llm {

/// Entry `i` along the first axis of a contiguous tensor.
template <class T>
TensorView<T> entry(TensorView<T> tensor, int64_t i) {
  Shape rest;
  for (int axis = 1; axis < tensor.rank(); ++axis) rest.push_back(tensor.extent(axis));
  return tensor.slice(0, i, i + 1).reshape(rest);
}

template <class T>
struct ModelState {
  Device device;
  ModelConfig config;
  int64_t context;
  StepInputs inputs;
  Weights<T> weights;
  TensorView<float> turns;                    // [1, context, size]
  std::optional<TensorView<T>> keys, values;  // [layers, pages, KV heads, rows, size]; they take their memory last

  int64_t all_heads() const { return config.heads + 2 * config.kv_heads; }
  TensorView<T> gains_of(int64_t layer) { return weights.head_gains.slice(0, layer, layer + 1); }
  TensorView<int> flat_picks() { return inputs.picks.reshape({inputs.picks.size()}); }
  /// The queries', keys' and values' parts of a tensor with all heads along `axis`.
  std::array<TensorView<T>, 3> split_heads(TensorView<T> all, int axis) const {
    const int64_t middle = config.heads + config.kv_heads;
    return {all.slice(axis, 0, config.heads), all.slice(axis, config.heads, middle),
            all.slice(axis, middle, all_heads())};
  }
};

}  // namespace tegula::llm
