// What is known of a sweep in one launch: where its writes lie, and what its values depend on.
#pragma once

#include "passes/gradients/sweep.hpp"

namespace tegula::detail::passes::gradients {

/// A write that may run.
struct Site {
  struct Enclosure {
    const Op* op;
    int region;
    friend bool operator==(const Enclosure&, const Enclosure&) = default;
  };

  const Op* op;
  std::vector<Enclosure> nest;  // the outermost first
  Value value;
  Shape shape;  // of the value
  /// For each axis of the tensor, where the tile starts, or each element's index. An index with no form is its own
  /// symbol.
  std::vector<Linear> start;

  bool is_tile() const { return op->code == OpCode::store; }
  /// How many elements it reaches from its start.
  i64 length(int axis) const { return is_tile() ? shape[axis] : 1; }
};

/// An integer is the sum of `strides` times the program's position, and of a number in `rest`.
struct Estimate {
  std::array<i128, max_rank> strides{};
  Interval rest;
};

/// It holds a copy of the sweep, so the original can be rewritten meanwhile.
class Survey {
 public:
  explicit Survey(const Sweep& surveyed);
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  const Sweep sweep;
  const ir::Function& function = sweep.function;
  const LaunchSizes sizes = sweep.sizes();
  const ir::Uses uses{function};
  const padding::LinearForms forms{function, uses, &sizes};
  std::vector<Site> sites;  // in program order

  std::vector<const Site*> sites_of(int target) const;
  /// Null if the operation writes nothing, or never runs.
  const Site* site_of(const Op& op) const;

  Linear form_of(Value value) const { return forms.of(value).value_or(Linear::of(value)); }
  Interval range_of(const Linear& form, const Shape& shape = {}) const { return forms.bounds(form, shape); }
  /// The number that a scalar has in every program.
  std::optional<i64> exact(Value value) const;
  std::optional<u64> iterations(const Op& loop) const;
  Estimate estimate(const Linear& form, const Shape& shape, int depth = 0) const;
  /// The same integer's range, less other strides times the position.
  Interval rest_from(const Estimate& estimate, const std::array<i128, max_rank>& strides) const;
  /// Whether two tiles, or two runs of one, may have an element in common within one program.
  bool may_overlap(const Site& a, const Site& b) const;

  int order_of(const Op& op) const { return places_.at(&op).order; }
  bool is_inside(Value value, const Op& control) const;
  bool is_inside(const Linear& form, const Op& control) const;
  /// Whether some operation that feeds the values is a source. The end of a loop does not feed its index.
  bool depends_on(std::vector<Value> values, const std::function<bool(const Op&)>& is_source) const;
  bool depends_on_position(const Linear& form, int axis) const;
  /// On memory, or on a Scalar whose value is not known.
  bool depends_on_data(const Linear& form) const;
  /// Its operands, and what its regions read from outside.
  std::vector<Value> inputs_of(const Op& op) const;
  /// The operations, in order, that compute `values` from those that are available. There are none such if they need
  /// a loop's argument that is not.
  std::optional<std::vector<const Op*>> recipe_for(std::vector<Value> values,
                                                   const std::function<bool(Value)>& is_available) const;

 private:
  struct Place {
    int order;
    const Op* parent;
  };

  void scan(const ir::Region& region, std::vector<Site::Enclosure>& nest, bool may_run);
  Estimate estimate_symbol(Value value, int depth) const;
  bool are_apart(const Site& a, const Site& b, int axis, const Op* loop) const;

  std::unordered_map<const Op*, Place> places_;
  std::unordered_map<const Op*, int> site_numbers_;
};

/// Copies a recipe, without any contributions that its loops and branches make.
void follow_recipe(Writer& write, Copier& copier, const std::vector<const Op*>& recipe);

}  // namespace tegula::detail::passes::gradients
