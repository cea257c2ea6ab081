// A model's weights, as safetensors files that are mapped and never copied.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tegula/dtype.hpp>
#include <tegula/shape.hpp>

namespace tegula::llm {

struct StoredTensor {
  DType type{};
  Shape shape;
  const std::byte* data = nullptr;  // row-major, and not necessarily aligned
  std::shared_ptr<const void> mapping;
  std::filesystem::path file;
};

class Checkpoint {
 public:
  /// Opens model.safetensors, or the shards that model.safetensors.index.json lists.
  explicit Checkpoint(const std::filesystem::path& folder);
  /// Opens one safetensors file of any name.
  static Checkpoint of_file(const std::filesystem::path& file);

  bool has(const std::string& name) const;
  /// Throws a tg::Error that names the tensor, unless it is there with this shape in bf16, f16 or f32.
  const StoredTensor& get(const std::string& name, const Shape& shape) const;
  /// The same, for any shape.
  const StoredTensor& get(const std::string& name) const;
  /// The same, for a quantised tensor: of e4m3 or i32.
  const StoredTensor& get(const std::string& name, const Shape& shape, DType type) const;

 private:
  struct Entry {
    StoredTensor tensor;
    std::string type_name;  // a type that the engine lacks matters only in a tensor that it asks for
  };
  using Entries = std::map<std::string, Entry>;
  Checkpoint() = default;
  const Entry& find(const std::string& name) const;
  static Entries read_entries(const std::filesystem::path& file);

  std::filesystem::path listing_;  // the file that says which tensors there are
  Entries entries_;
};

class Json;
/// The files that a model.safetensors.index.json lists. None leads out of its folder.
std::set<std::string> shard_names(const Json& index);

}  // namespace tegula::llm
