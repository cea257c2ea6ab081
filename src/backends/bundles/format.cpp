#include "backends/bundles/format.hpp"

#include <mutex>
#include <set>

#include "support/hash.hpp"
#include "support/shapes.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::bundles {
namespace {

constexpr std::string_view magic = "tegula-bundle ";
constexpr int format_version = 1;

/// The calling conventions: how kernels take their arguments, as driver/arguments.cpp passes them. A release that
/// changes one gives it a new name, and still launches the old one.
// The first two are indexed by generator. The third is like the first, but its tensor maps may have any box, and its
// grid has reciprocals.
constexpr std::array<std::string_view, 3> conventions{"cuda-1", "tileir-1", "cuda-2"};

std::string_view box_field(int axis) { return axis == 0 ? "box_columns" : axis == 1 ? "box_rows" : "box_extent"; }

/// A SourceLocation does not own its file name.
const char* interned(const std::string& file) {
  static auto* const files = new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return files->insert(file).first->c_str();
}

class FieldWriter {
 public:
  void field(std::string_view name, const std::string& value) {
    bytes += text("{} {} ", name, value.size()) + value + '\n';
  }
  void field(std::string_view name, const char* path) {
    field(name, std::filesystem::path(path != nullptr ? path : "").filename().string());
  }
  template <class Number>
  void field(std::string_view name, const Number& value, i64 /*least*/, i64 /*most*/) {
    field(name, std::to_string(static_cast<i64>(value)));
  }
  void field(std::string_view name, const std::vector<bool>& flags) {
    field(name, join(flags, "", [](bool flag) { return flag ? "1" : "0"; }));
  }
  void field(std::string_view name, const Shape& axes) { field(name, join(axes, "")); }
  template <class Item>
  const std::vector<Item>& list(std::string_view name, const std::vector<Item>& items, i64 most) {
    field(name, items.size(), 0, most);
    return items;  // NOLINT(bugprone-return-const-ref-from-parameter): it is a member of the entry
  }

  void box(const gpu::thread::TensorMap& map) {
    for (int axis = 0; axis < (has_any_box ? map.box.rank() : 2); ++axis) field(box_field(axis), map.box[axis], 1, 256);
    if (!has_any_box) return;
    field("is_swizzled", map.is_swizzled, 0, 1);
    field("rounds_to_tf32", map.rounds_to_tf32, 0, 1);
  }

  std::string bytes;
  bool has_any_box = false;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  bool is_at_end() const { return rest_.empty(); }
  std::string_view next(std::string_view name) {
    const std::string start = text("{} ", name);
    const std::size_t space = rest_.find(' ', start.size());
    require(rest_.starts_with(start) && space != std::string_view::npos, name);
    const i64 length = parse_count(rest_.substr(start.size(), space - start.size())).value_or(-1);
    rest_.remove_prefix(space + 1);
    require(length >= 0 && length < std::ssize(rest_) && rest_[length] == '\n', name);
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return value;
  }

  void field(std::string_view name, std::string& value) { value = next(name); }
  void field(std::string_view name, const char*& path) { path = interned(std::string(next(name))); }
  template <class Number>
  void field(std::string_view name, Number& value, i64 least, i64 most) {
    const std::string_view digits = next(name);
    const i64 number = digits == "-1" ? -1 : parse_count(digits).value_or(least - 1);
    require(number >= least && number <= most, name);
    value = static_cast<Number>(number);
  }
  void field(std::string_view name, std::vector<bool>& flags) {
    for (const char digit : next(name)) flags.push_back(digit != '0');
  }
  void field(std::string_view name, Shape& axes) {
    for (const char digit : next(name)) {
      require(digit >= '0' && digit < '0' + max_rank && axes.rank() < max_rank, name);
      axes.push_back(digit - '0');
    }
  }
  template <class Item>
  std::vector<Item>& list(std::string_view name, std::vector<Item>& items, i64 most) {
    std::size_t count = 0;
    field(name, count, 0, std::min(most, std::ssize(rest_)));
    items.resize(count);
    return items;
  }
  void box(gpu::thread::TensorMap& map) {
    map.box = filled_shape(map.axes.rank(), 1);
    require(map.axes.rank() >= (has_any_box ? 1 : 2), "axes");
    for (int axis = 0; axis < (has_any_box ? map.box.rank() : 2); ++axis) field(box_field(axis), map.box[axis], 1, 256);
    if (!has_any_box) return;
    field("is_swizzled", map.is_swizzled, 0, 1);
    field("rounds_to_tf32", map.rounds_to_tf32, 0, 1);
  }

  bool has_any_box = false;

 private:
  static void require(bool holds, std::string_view name) {
    if (!holds) fail("is damaged: its field {} is missing or out of range", name);
  }

  std::string_view rest_;
};

/// The fields of an entry after its convention, in order, for writing and for reading.
template <class Fields, class AnyEntry>
void each_field(Fields& fields, AnyEntry& entry) {
  fields.field("name", entry.identity.name);
  fields.field("signature", entry.identity.signature);
  fields.field("fingerprint", entry.identity.fingerprint);
  fields.field("numbering", entry.identity.numbering);
  fields.field("sm", entry.sm, 80, 999);
  fields.field("variant", entry.variant);
  fields.field("options", entry.options);

  auto& specialization = entry.specialization;
  for (auto& tensor : fields.list("parameters", specialization.tensors, ir::max_parameters)) {
    fields.field("unit_axis", tensor.unit_axis, -1, max_rank - 1);
    fields.field("alignment", tensor.alignment, 1, widest_access_bytes);
    fields.field("unit_alignment", tensor.unit_alignment, 1, widest_access_bytes);
    fields.field("is_small", tensor.is_small, 0, 1);
    fields.field("repeats", tensor.repeats, 0, 1);
    fields.field("even_axes", tensor.even_axes, 0, UINT8_MAX);
  }
  fields.field("grid_rank", specialization.grid_rank, 0, max_rank);
  fields.field("is_small_grid", specialization.is_small_grid, 0, 1);
  fields.field("has_few_programs", specialization.has_few_programs, 0, 1);
  fields.field("late_inputs", specialization.late_inputs, 0, UINT32_MAX);
  fields.field("checks_made", specialization.checks);
  fields.field("makes_every_check", entry.makes_every_check, 0, 1);

  auto& code = entry.code;
  for (auto& check : fields.list("checks", code.check_info.checks, INT32_MAX)) {
    fields.field("file", check.where.file);
    fields.field("line", check.where.line, 0, INT32_MAX);
    fields.field("kind", check.kind, 0, static_cast<i64>(ir::CheckKind::element_index));
    fields.field("subject", check.subject);
  }
  const i64 last_parameter = std::ssize(specialization.tensors) - 1;
  fields.field("symbol", code.generated.entry);
  fields.field("threads", code.generated.threads, 1, 1024);
  fields.field("shared_bytes", code.generated.shared_bytes, 0, INT32_MAX);
  fields.field("is_persistent", code.generated.is_persistent, 0, 1);
  fields.field("cluster_blocks", code.generated.cluster_blocks, 1, 16);
  fields.field("occupancy", code.occupancy, 0, 32);
  for (auto& map : fields.list("tensor_maps", code.generated.tensor_maps, INT32_MAX)) {
    fields.field("parameter", map.parameter, 0, last_parameter);
    fields.field("axes", map.axes);
    fields.box(map);
  }
  for (auto& input : fields.list("inputs", code.inputs, tileir::max_inputs)) {
    const auto last_kind =
        specialization.can_fail() ? tileir::Input::Kind::failure_node : tileir::Input::Kind::programs;
    fields.field("kind", input.kind, 0, static_cast<i64>(last_kind));
    fields.field("parameter", input.parameter, 0, last_parameter);
    fields.field("axis", input.axis, 0, max_rank - 1);
  }
  fields.field("cubin", code.cubin);
}

std::string header_of(std::string_view body) { return text("{}{} {}\n", magic, format_version, digest(body)); }

}  // namespace

std::string write_bundle(const std::vector<Entry>& entries) {
  FieldWriter body;
  for (const Entry& entry : entries) {
    FieldWriter fields;
    fields.has_any_box = entry.code.generator == Generator::own;
    fields.field("convention",
                 std::string(conventions.at(fields.has_any_box ? 2 : static_cast<std::size_t>(entry.code.generator))));
    each_field(fields, entry);
    body.field("entry", fields.bytes);
  }
  return header_of(body.bytes) + body.bytes;
}

std::vector<Entry> read_bundle(std::string_view bytes) {
  if (!bytes.starts_with(magic)) fail("does not start as one of Tegula's does");
  const std::string_view after_magic = bytes.substr(magic.size());
  const i64 version = parse_count(after_magic.substr(0, after_magic.find(' '))).value_or(0);
  if (version > format_version)
    fail("has format {}, but this release reads only up to {}; use a later Tegula, or build it again", version,
         format_version);
  const std::string_view body = bytes.substr(bytes.find('\n') + 1);
  if (bytes.substr(0, bytes.size() - body.size()) != header_of(body))
    fail("is damaged or cut short: its checksum is wrong");

  std::vector<Entry> entries;
  for (FieldReader records(body); !records.is_at_end();) {
    FieldReader fields(records.next("entry"));
    const auto* const convention = std::ranges::find(conventions, fields.next("convention"));
    if (convention == conventions.end()) continue;
    Entry& entry = entries.emplace_back();
    fields.has_any_box = *convention == conventions[2];
    each_field(fields, entry);
    entry.code.generator = entry.specialization.generator =
        *convention == conventions[1] ? Generator::tile_ir : Generator::own;
    entry.code.can_fail = entry.specialization.can_fail();
  }
  return entries;
}

}  // namespace tegula::detail::bundles
