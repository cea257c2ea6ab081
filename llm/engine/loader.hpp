// Brings a checkpoint's tensors to a device, in the form that the kernels take.
#pragma once

#include <cstring>
#include <functional>
#include <numeric>
#include <tegula/kernels/repack.hpp>

#include "engine/memory.hpp"
#include "engine/quantizing_kernels.hpp"
#include "model/checkpoint.hpp"
#include "model/config.hpp"
#include "model/files.hpp"

namespace tegula::llm {

/// A tensor of the file's own pages, unless it is not aligned.
template <class Stored>
TensorView<const Stored> mapped(const StoredTensor& stored, const Device& host) {
  const std::size_t count = stored.shape[0] * (stored.shape.rank() == 2 ? stored.shape[1] : 1);
  if (reinterpret_cast<std::uintptr_t>(stored.data) % alignof(Stored) == 0) {
    const auto* first = reinterpret_cast<const Stored*>(stored.data);
    return unsafe::borrow(host, first, count, stored.mapping).reshape(stored.shape);
  }
  std::vector<Stored> elements(count);
  std::memcpy(static_cast<void*>(elements.data()), stored.data, count * sizeof(Stored));
  return Tensor<Stored>::from(host, elements, stored.shape).view();
}

/// Finds and allocates every tensor first, so that a model that cannot run is refused before anything is copied.
template <class T>
class Loader {
 public:
  /// A linear layer, without its ".weight", and its rows.
  using Part = std::pair<std::string, int64_t>;

  /// With no checkpoint, the weights are random. `bits` is 4 or 8 to quantise a checkpoint that is not, and else 0.
  Loader(const Device& device, const Checkpoint* checkpoint, const Quantization& stored, int bits)
      : device_(device), checkpoint_(checkpoint), stored_(stored), bits_(bits) {}

  /// The CPU reads the file's own pages.
  TensorView<const T> tensor(const std::string& name, const Shape& shape) {
    if (checkpoint_ != nullptr && !device_.is_gpu()) {
      const StoredTensor& stored = checkpoint_->get(name, shape);
      if (stored.type == dtype_of<T>) return mapped<T>(stored, device_);
    }
    TensorView<T> room = allocate<T>(device_, shape);
    fill(room, name);
    return room;
  }

  void fill(const TensorView<T>& room, const std::string& name) {
    loads_.emplace_back([room, write = writer(name, room.shape())] { write(room); });
  }

  /// The parts' rows, end to end.
  Matrix<T> stacked(std::vector<Part> parts, int64_t width) {
    int64_t rows = 0, first = 0;
    for (const Part& part : parts) rows += part.second;
    if (checkpoint_ == nullptr) parts = {{parts[0].first, rows}};
    if (is_quantized(parts[0].first)) return quantized(parts, rows, width, bits_);
    if (parts.size() == 1) return {tensor(parts[0].first + ".weight", {rows, width})};
    TensorView<T> room = allocate<T>(device_, {rows, width});
    for (const auto& [name, count] : parts) fill(room.slice(0, first, first + count), name + ".weight"), first += count;
    return {room};
  }

  /// Matrices that multiply one vector. They become one, which saves launches, unless the CPU can read them in place.
  std::vector<Matrix<T>> fused(const std::vector<Part>& parts, int64_t width) {
    if (device_.is_gpu() || is_quantized(parts[0].first)) return {stacked(parts, width)};
    std::vector<Matrix<T>> matrices;
    for (const auto& [name, rows] : parts) matrices.push_back({tensor(name + ".weight", {rows, width})});
    return matrices;
  }

  /// Errors in the logits are not averaged away by later layers, so the head never has fewer than 8 bits.
  Matrix<T> head(const std::string& name, const TensorView<const T>& embedding, bool is_tied) {
    const int64_t rows = embedding.extent(0), width = embedding.extent(1);
    if (bits_ != 0 || (checkpoint_ != nullptr && is_quantized(name))) return quantized({{name, rows}}, rows, width, 8);
    return {is_tied ? embedding : tensor(name + ".weight", embedding.shape())};
  }

  void load_all() const {
    for (const auto& load : loads_) load();
  }

 private:
  using Method = Quantization::Method;
  using Writer = std::function<void(TensorView<T>)>;

  /// A quantised checkpoint may leave any layer as it was.
  bool is_quantized(const std::string& name) const {
    if (stored_.method == Method::none) return bits_ != 0;
    return checkpoint_ == nullptr ||
           checkpoint_->has(name + (stored_.method == Method::fp8 ? ".weight_scale_inv" : ".qweight"));
  }

  Writer writer(const std::string& name, const Shape& shape) const {
    if (checkpoint_ == nullptr) {
      // Gains near 1, and matrices that keep their input's variance.
      const double centre = shape.rank() == 1, reach = shape.rank() == 1 ? .3 : std::sqrt(3. / double(shape[1]));
      const auto numbers = ops::uniform<T>(device_, shape, loads_.size(), centre - reach, centre + reach);
      return [numbers](TensorView<T> room) { ops::copy(room, numbers.sync()).sync(); };
    }
    const StoredTensor& stored = checkpoint_->get(name, shape);
    const auto copy = stored.type == DType::bf16  ? copy_from<bf16>
                      : stored.type == DType::f16 ? copy_from<f16>
                                                  : copy_from<float>;
    return [=](TensorView<T> room) { copy(room, stored); };
  }

  template <class Stored>
  static void copy_from(TensorView<T> room, const StoredTensor& stored) {
    const TensorView<const Stored> from = mapped<Stored>(stored, Device::check());
    if constexpr (std::is_same_v<Stored, T>) {
      ops::copy(room, from).sync();
    } else {
      ops::copy(room, ops::convert<T>(ops::clone(from, room.device()).sync()).sync()).sync();
    }
  }

  /// A function that loads the tensor to a temporary.
  std::function<TensorView<T>()> source(const std::string& name, const Shape& shape) const {
    return [device = device_, shape, write = writer(name, shape)] {
      TensorView<T> room = allocate<T>(device, shape);
      write(room);
      return room;
    };
  }

  Matrix<T> quantized(const std::vector<Part>& parts, int64_t rows, int64_t width, int bits) {
    if constexpr (sizeof(T) == 2) {
      int64_t group = bits == 4 ? 32 : std::gcd<int64_t>(width, 128), first = 0;
      if (stored_.method != Method::none) bits = stored_.bits, group = stored_.group > 0 ? stored_.group : width;
      if (group % 32 != 0 || width % group != 0) {
        throw Error(joined(parts[0].first, " has rows of ", width, " numbers, which cannot be quantised in groups of ",
                           group % 32 == 0 ? joined(group) : "a multiple of 32"));
      }
      const Packing packing = stored_.method == Method::fp8 ? Packing::fp8 : bits == 4 ? Packing::int4 : Packing::int8;
      const Shape groups{rows, width / group};
      Quantized<T> all{allocate<uint8_t>(device_, {rows, width * bits / 8}), allocate<uint8_t>(device_, groups),
                       allocate<T>(device_, groups), packing};
      for (const auto& [name, count] : parts) {
        const Quantized<T> room = all.slice(first, first + count);
        first += count;
        if (checkpoint_ == nullptr || stored_.method == Method::none) {
          quantize(room, name);
        } else if (stored_.method == Method::fp8) {
          read_fp8(room, name);
        } else {
          read_integers(room, name);
        }
      }
      return {std::nullopt, all};
    } else {
      throw InternalError("quantised weights need activations of 16 bits");
    }
  }

  void quantize(Quantized<T> room, const std::string& name) {
    loads_.emplace_back([room, load = source(name + ".weight", {room.bytes.extent(0), room.width()})]() mutable {
      const int64_t rows = 64, group_bytes = room.bytes.extent(1) / room.scales.extent(1);
      kernel<quantize_groups<T>>("quantize_groups")(room.bytes.partition({rows, group_bytes}),
                                                    room.zeros.partition({rows, 1}), room.scales.partition({rows, 1}),
                                                    load(), room.packing, room.group())
          .sync();
    });
  }

  /// The checkpoint has one scale for a block of rows, and each row gets a copy.
  void read_fp8(Quantized<T> room, const std::string& name) {
    const int64_t rows = room.bytes.extent(0), groups = room.scales.extent(1), block = stored_.block_rows;
    const StoredTensor& numbers = checkpoint_->get(name + ".weight", room.bytes.shape(), DType::e4m3);
    if (rows % block != 0) refuse_file(numbers.file, name, " has ", rows, " rows, which are not blocks of ", block);
    loads_.emplace_back([=, load = source(name + ".weight_scale_inv", {rows / block, groups})]() mutable {
      ops::copy(room.bytes, mapped<uint8_t>(numbers, Device::check())).sync();
      const Shape blocks{rows / block, block, groups};
      ops::copy(room.scales.reshape(blocks), load().as_strided(blocks, {groups, 0, 1})).sync();
    });
  }

  /// AWQ and GPTQ store the transpose, in words of 32 bits.
  void read_integers(Quantized<T> room, const std::string& name) {
    const int64_t rows = room.bytes.extent(0), width = room.width(), groups = room.scales.extent(1);
    const int64_t each = 32 / stored_.bits;
    const bool is_awq = stored_.method == Method::awq, is_v2 = stored_.method == Method::gptq_v2;
    const auto words = [&](const char* suffix, const Shape& shape) {
      return [device = device_, stored = checkpoint_->get(name + suffix, shape, DType::i32)] {
        return ops::clone(mapped<int>(stored, Device::check()), device).sync();
      };
    };
    const auto numbers = words(".qweight", is_awq ? Shape{width, rows / each} : Shape{width / each, rows});
    const auto zeros = words(".qzeros", {groups, rows / each});
    const auto scales = source(name + ".scales", {groups, rows});
    loads_.emplace_back([=]() mutable { ops::copy(room.scales, scales().permute({1, 0})).sync(); });
    if (is_awq) {
      loads_.emplace_back([=] { kernels::repack_awq(room.bytes, room.zeros, numbers(), zeros()).sync(); });
      return;
    }
    const StoredTensor& stored_order = checkpoint_->get(name + ".g_idx", {width}, DType::i32);
    if (in_order_.size() != std::size_t(width) || in_order_.back() != groups - 1) {
      in_order_.resize(width);
      for (int64_t i = 0; i < width; ++i) in_order_[i] = static_cast<int>(i / room.group());
    }
    if (std::memcmp(stored_order.data, in_order_.data(), width * sizeof(int)) != 0)
      refuse_file(stored_order.file, name, ".g_idx is not in order, and desc_act is not supported");
    loads_.emplace_back([=, order = words(".g_idx", {width})]() mutable {
      const auto format = is_v2 ? kernels::GptqFormat::gptq_v2 : kernels::GptqFormat::gptq;
      if (each == 8) return kernels::repack_gptq(room.bytes, room.zeros, numbers(), zeros(), order(), format).sync();
      const auto& unpack_bytes = kernel<unpack_gptq_bytes>("unpack_gptq_bytes");
      unpack_bytes(room.bytes.partition({32, 32}), numbers(), true, 0).sync();
      unpack_bytes(room.zeros.partition({32, 32}), zeros(), false, is_v2 ? 0 : 1).sync();
    });
  }

  Device device_;
  const Checkpoint* checkpoint_;
  Quantization stored_;
  int bits_;
  std::vector<int> in_order_;  // the latest g_idx that was expected
  std::vector<std::function<void()>> loads_;
};

}  // namespace tegula::llm
