// Changes to a function, which take effect together, so that analyses stay valid while they are made.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ir/op_writer.hpp"
#include "passes/liveness.hpp"

namespace tegula::detail::gpu {

class Editor {
 public:
  explicit Editor(ir::Function& function) : function_(function) {}

  ir::OpWriter& before(const ir::Op& op) { return writer({&op, Side::before}, op.where); }
  ir::OpWriter& after(const ir::Op& op) { return writer({&op, Side::after}, op.where); }
  ir::OpWriter& at_start(const ir::Region& region, SourceLocation where) {
    return writer({&region, Side::start}, where);
  }
  ir::OpWriter& at_end(const ir::Region& region, SourceLocation where) { return writer({&region, Side::end}, where); }
  void erase(const ir::Op& op) { erased_.insert(&op); }
  /// In all its uses.
  void replace(ir::Value value, ir::Value by);
  void commit();

 private:
  enum class Side : std::uint8_t { before, after, start, end };
  using Place = std::pair<const void*, Side>;

  ir::OpWriter& writer(const Place& place, SourceLocation where) {
    return writers_.try_emplace(place, function_, where).first->second;
  }
  void apply(ir::Region& region);

  ir::Function& function_;
  std::map<Place, ir::OpWriter> writers_;
  std::unordered_set<const ir::Op*> erased_;
  std::vector<ir::Value> replacements_;
};

/// Copies operations, with new values for all that they define.
class Cloner {
 public:
  /// Inside an operation, it copies only what is in the slice.
  Cloner(ir::Function& function, const passes::Slice& slice) : function_(function), slice_(slice) {}

  void map(ir::Value value, ir::Value to) { mapped_[value] = to; }
  ir::Value operator()(ir::Value value) const;
  ir::Op clone(const ir::Op& op);
  /// Those of the region's operations that are in the slice.
  std::vector<ir::Op> clone_all(const ir::Region& region);

 private:
  ir::Value fresh(ir::Value value) { return mapped_[value] = function_.new_value(ir::Type(function_.type(value))); }

  ir::Function& function_;
  const passes::Slice& slice_;
  std::unordered_map<ir::Value, ir::Value> mapped_;
};

/// Writes a copy of the part of a counted loop that is in the slice, which ends `distance` past its start. It gives
/// that copy's results.
std::vector<ir::Value> first_iterations(ir::Function& function, ir::OpWriter& write, const ir::Op& loop,
                                        const passes::Slice& slice, i64 distance);

}  // namespace tegula::detail::gpu
