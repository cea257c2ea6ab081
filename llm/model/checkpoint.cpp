#include "model/checkpoint.hpp"

#include <algorithm>
#include <optional>

#include "model/json.hpp"

namespace tegula::llm {
namespace {

constexpr uint64_t length_bytes = 8;

std::optional<DType> weight_type(const std::string& name) {
  if (name == "BF16") return DType::bf16;
  if (name == "F16") return DType::f16;
  if (name == "F32") return DType::f32;
  if (name == "F8_E4M3") return DType::e4m3;
  if (name == "I32") return DType::i32;
  return std::nullopt;
}

void check_shape(const StoredTensor& tensor, const std::string& name, const Shape& shape) {
  if (tensor.shape != shape) {
    refuse_file(tensor.file, name, " is ", to_string(tensor.shape), ", but config.json asks for ", to_string(shape));
  }
}

Shape read_shape(const Json& json, DType type, int64_t stored_bytes) {
  const std::vector<Json> extents = json.items();
  if (!json || extents.size() > max_rank) json.refuse("expected ", max_rank, " extents at most");
  Shape shape;
  int64_t bytes = size_of(type);
  for (const Json& extent : extents) {
    shape.push_back(extent.integer(0, INT64_MAX));
    if (__builtin_mul_overflow(bytes, shape[-1], &bytes)) json.refuse("its size overflows");
  }
  if (bytes != stored_bytes) json.refuse(to_string(shape), " takes ", bytes, " bytes, but has ", stored_bytes);
  return shape;
}

/// The format has its tensors end to end, so any gap or overlap is damage.
void check_coverage(const std::filesystem::path& file, std::vector<std::pair<int64_t, int64_t>> ranges, int64_t size) {
  std::sort(ranges.begin(), ranges.end());
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) refuse_file(file, "its tensors overlap or leave a gap, at byte ", begin, " of the data");
    covered = end;
  }
  if (covered != size) refuse_file(file, "it has ", size, " bytes of data, but its header describes ", covered);
}

}  // namespace

std::set<std::string> shard_names(const Json& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : index["weight_map"].members()) {
    const std::string& name = shard.string();
    if (!name.ends_with(".safetensors") || name.find('/') != name.npos || name.find('\0') != name.npos) {
      shard.refuse("expected the name of a .safetensors file in the same folder");
    }
    names.insert(name);
  }
  if (names.empty()) index["weight_map"].refuse("it must list the tensors");
  return names;
}

Checkpoint::Entries Checkpoint::read_entries(const std::filesystem::path& file) {
  const auto mapping = std::make_shared<const MappedFile>(file);
  const std::string_view bytes = mapping->bytes();
  if (bytes.size() < length_bytes) refuse_file(file, "it is cut short, at ", bytes.size(), " bytes");
  uint64_t header_size = 0;
  for (uint64_t i = 0; i < length_bytes; ++i) header_size |= uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  if (header_size > bytes.size() - length_bytes) {
    refuse_file(file, "it is cut short, or is not a safetensors file: its header would take ", header_size, " bytes");
  }
  const std::string_view data = bytes.substr(length_bytes + header_size);
  const auto size = static_cast<int64_t>(data.size());

  Entries entries;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, json] : Json::parse(bytes.substr(length_bytes, header_size), file).members()) {
    if (name == "__metadata__") continue;
    const std::vector<Json> offsets = json["data_offsets"].items();
    if (offsets.size() != 2) json["data_offsets"].refuse("expected a beginning and an end");
    const int64_t begin = offsets[0].integer(0, INT64_MAX), end = offsets[1].integer(begin, INT64_MAX);
    if (end > size) refuse_file(file, "it is cut short: ", excerpt(name), " ends at byte ", end, " of ", size);
    ranges.emplace_back(begin, end);

    Entry& entry = entries[name];
    entry.tensor = {{}, {}, reinterpret_cast<const std::byte*>(data.data()) + begin, mapping, file};
    entry.type_name = json["dtype"].string();
    if (const auto type = weight_type(entry.type_name)) {
      entry.tensor.type = *type;
      entry.tensor.shape = read_shape(json["shape"], *type, end - begin);
    }
  }
  check_coverage(file, std::move(ranges), size);
  return entries;
}

Checkpoint::Checkpoint(const std::filesystem::path& folder) : listing_(folder / "model.safetensors") {
  const auto index_file = folder / "model.safetensors.index.json";
  if (const auto adapter = folder / "adapter_config.json"; is_present(adapter)) {
    refuse_file(adapter, "adapters are not supported; merge it into the weights, or remove this file if that is done");
  }
  if (is_present(listing_)) {
    entries_ = read_entries(listing_);
    return;
  }
  if (!is_present(index_file)) {
    refuse_file(folder, "it has neither model.safetensors nor model.safetensors.index.json; no other format is read");
  }
  listing_ = index_file;
  const Json index = Json::read(index_file);
  std::map<std::string, Entries> shards;
  for (const std::string& name : shard_names(index)) shards[name] = read_entries(folder / name);
  for (const auto& [name, shard] : index["weight_map"].members()) {
    if (!entries_.insert(shards[shard.string()].extract(name)).inserted) {
      refuse_file(folder / shard.string(), "it lacks the tensor ", excerpt(name), ", which the index places in it");
    }
  }
}

Checkpoint Checkpoint::of_file(const std::filesystem::path& file) {
  Checkpoint checkpoint;
  checkpoint.listing_ = file;
  checkpoint.entries_ = read_entries(file);
  return checkpoint;
}

bool Checkpoint::has(const std::string& name) const { return entries_.contains(name); }

const Checkpoint::Entry& Checkpoint::find(const std::string& name) const {
  if (!has(name)) refuse_file(listing_, "it lacks the tensor ", name);
  return entries_.at(name);
}

const StoredTensor& Checkpoint::get(const std::string& name) const {
  const auto& [tensor, type_name] = find(name);
  if (type_name != "BF16" && type_name != "F16" && type_name != "F32")
    refuse_file(tensor.file, name, " has the type ", excerpt(type_name), ", but must be BF16, F16 or F32");
  return tensor;
}

const StoredTensor& Checkpoint::get(const std::string& name, const Shape& shape) const {
  const StoredTensor& tensor = get(name);
  check_shape(tensor, name, shape);
  return tensor;
}

const StoredTensor& Checkpoint::get(const std::string& name, const Shape& shape, DType type) const {
  const auto& [tensor, type_name] = find(name);
  if (weight_type(type_name) != type)
    refuse_file(tensor.file, name, " has the type ", excerpt(type_name), ", but config.json asks for ", name_of(type));
  check_shape(tensor, name, shape);
  return tensor;
}

}  // namespace tegula::llm
