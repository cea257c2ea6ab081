// Loads and stores that each thread makes for its own registers.
#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

i64 piece_extent(const Emitter& emitter, const Op& access, int axis) {
  return access.piece_of >= 0 ? emitter.function.parameters[access.piece_of].piece[axis] : whole;
}

/// A program sees its own stores in order. That takes a barrier before each access to an output, unless each element is
/// only ever touched by one thread.
void order_after_earlier_accesses(Emitter& emitter, const Op& access) {
  if (emitter.function.parameters[access.parameter].kind == ParameterKind::in) return;
  const Layout layout = emitter.layouts.of_access(access);
  const Op* first = nullptr;
  bool loads = false;
  bool stores = false;
  bool alike = true;
  for (const Op* other : emitter.uses.accesses(access.parameter)) {
    first = first != nullptr ? first : other;
    (other->code == OpCode::load ? loads : stores) = true;
    alike = alike && emitter.type(accessed_value(*other)) == emitter.type(accessed_value(access)) &&
            emitter.layouts.of_access(*other) == layout;
    if (!alike && stores) break;
  }
  const bool is_private = alike && !(loads && layout.has_copies());
  if (stores && !is_private && (first != &access || emitter.loop_depth > 0)) emitter.barrier();
}

/// One thread's window on a tensor: a pointer to its first element, and the lanes that remain from there on each axis.
class Window {
 public:
  Window(Emitter& emitter, const Op& access, const Layout& layout)
      : layout_(layout),
        name_(emitter.fresh_name("at")),
        tensor_(parameter_name(access.parameter)),
        facts_(emitter.facts.tensors[access.parameter]),
        tile_(emitter.type(accessed_value(access))),
        vector_(emitter.layouts.vector_of(access, layout)) {
    std::vector<std::string> terms{tensor_ + ".data"};
    for (int axis = 0; axis < tile_.shape.rank(); ++axis) {
      const std::string origin = access_origin(emitter, access, axis);
      const std::string own = layout.thread_position(axis);
      emitter.out.line("const int {} = lanes_before({}, {}, {}){};", room(axis), access_end(emitter, access, axis),
                       origin, tile_.shape[axis], own == "0" ? "" : text(" - int({})", own));
      terms.push_back(grouped(product_of(sum_of({origin, own}), stride(axis))));
    }
    emitter.out.line("auto* const {} = {};", name_, sum_of(terms));
  }

  int vector() const { return vector_; }
  /// Whether an edge can cut through a vector.
  bool is_ragged() const { return vector_ > 1 && vector_ * size_of(tile_.dtype) > facts_.unit_alignment; }

  std::string address() const {
    std::vector<std::string> terms{name_};
    for (int axis = 0; axis < tile_.shape.rank(); ++axis) {
      terms.push_back(product_of(layout_.register_position(axis, "i"), stride(axis)));
    }
    return sum_of(terms);
  }

  /// For the vector at register `i`: whether it is inside, or if ragged, how many of its lanes are.
  std::string mask(std::vector<std::string> conditions) const {
    for (int axis = 0; axis < tile_.shape.rank(); ++axis) {
      if (is_ragged() && axis == facts_.unit_axis) continue;
      conditions.push_back(text("{} < {}", layout_.register_position(axis, "i"), room(axis)));
    }
    if (!is_ragged()) return all_of(conditions);
    const std::string lanes =
        text("{} - {}", room(facts_.unit_axis), grouped(layout_.register_position(facts_.unit_axis, "i")));
    return conditions.empty() ? lanes : text("{} ? {} : 0", all_of(conditions), lanes);
  }

 private:
  std::string room(int axis) const { return text("{}_room{}", name_, axis); }
  std::string stride(int axis) const { return axis == facts_.unit_axis ? "1" : text("{}.stride[{}]", tensor_, axis); }

  const Layout& layout_;
  std::string name_;
  std::string tensor_;
  const TensorFacts& facts_;
  const Type& tile_;
  int vector_;
};

}  // namespace

std::string access_origin(Emitter& emitter, const Op& access, int axis) {
  const auto indices = access_indices(access);
  const i64 piece = piece_extent(emitter, access, axis);
  const i64 tile = emitter.type(accessed_value(access)).shape[axis];
  return sum_of({piece == whole ? "0" : product_of(text("position.on[{}]", axis), text("{}", piece)),
                 indices.empty() ? "0" : product_of(emitter.scalar(indices[axis]), text("{}", tile))});
}

std::string access_end(const Emitter& emitter, const Op& access, int axis) {
  std::string extent = text("{}.extent[{}]", parameter_name(access.parameter), axis);
  const i64 piece = piece_extent(emitter, access, axis);
  if (piece == whole || access_indices(access).empty()) return extent;
  return text("min({}, (position.on[{}] + 1) * {})", extent, axis, piece);
}

void emit_load(Emitter& emitter, const Op& op) {
  const Layout layout = emitter.layouts.of_access(op);
  order_after_earlier_accesses(emitter, op);
  const Window window(emitter, op, layout);
  const Fragment tile = emitter.declare(op.result(), layout);
  emitter.for_each(
      layout,
      text("load{}<{}>(&{}, {}, {}, {})", window.is_ragged() ? "_ragged" : "", window.vector(), tile.at("i"),
           window.address(), window.mask({}), literal(emitter.type(op.result()).dtype, op.bits)),
      {}, window.vector());
  emitter.bind(op.result(), tile);
}

void emit_store(Emitter& emitter, const Op& op) {
  if (emit_tma_store(emitter, op)) return;
  const Layout layout = emitter.layouts.of_access(op);
  Fragment tile = emitter.get(op.operands[0], layout);
  if (tile.index != "@") {
    const bool is_scalar = emitter.type(op.operands[0]).is_scalar();
    tile = emitter.define(op.operands[0], layout, tile.at(is_scalar ? "0" : "i"));
  }
  order_after_earlier_accesses(emitter, op);
  const Window window(emitter, op, layout);
  emitter.for_each(layout,
                   text("store{}<{}>({}, &{}, {})", window.is_ragged() ? "_ragged" : "", window.vector(),
                        window.address(), tile.at("i"), window.mask(layout.owner_conditions())),
                   {}, window.vector());
}

}  // namespace tegula::detail::cuda
