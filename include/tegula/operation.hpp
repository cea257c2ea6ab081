// Lazy work with a typed result: how to compose it, and the ways to run it.
#pragma once

#include <tegula/detail/results.hpp>
#include <tegula/future.hpp>

namespace tegula {

template <class T = void>
class Operation;
template <class T = void>
class Graph;

namespace detail {

template <class Self, class T>
class Composable;

template <class Work>
using ResultOf = typename std::remove_cvref_t<Work>::result_type;
/// An Operation or a Launch.
template <class Work>
concept Lazy = std::is_base_of_v<Composable<std::remove_cvref_t<Work>, ResultOf<Work>>, std::remove_cvref_t<Work>>;

}  // namespace detail

/// An operation that does nothing, with `value` as its result. With a move-only value, such as a Tensor, it runs only
/// once.
template <class T>
Operation<T> just(T value);

namespace detail {

/// The members that Operation and Launch share. None changes its object, which may be run any number of times.
template <class Self, class T>
class Composable {
 public:
  using result_type = T;

  /// Runs the work, waits for it, and gives its result.
  T sync() const { return unbox<T>(detail::sync(node())); }
  T sync(const Stream& stream) const { return on(stream).sync(); }
  /// Starts the work. An error that is found at once is thrown from here; any later one comes from the future.
  Future<T> submit() const { return Future<T>(detail::submit(node())); }
  Future<T> submit(const Stream& stream) const { return on(stream).submit(); }
  Awaiter<T> operator co_await() const { return Awaiter<T>(detail::submit(node())); }
  /// Records the work, and runs none of it.
  [[nodiscard]] Graph<T> capture() const { return Graph<T>(graph::capture(node())); }

  /// Runs this operation, then `next`. The result is that of `next`.
  template <Lazy Next>
  Operation<ResultOf<Next>> then(const Next& next) const {
    return Operation<ResultOf<Next>>(node::then(node(), [second = node_of(next)](const Box&) { return second; }));
  }
  /// Runs this operation, then the one that `function` makes from its result. The function is called as soon as the
  /// result exists. A tensor exists before its values do, so only values on the host are waited for.
  template <class Function>
  requires(!Lazy<Function>) auto then(Function function) const {
    using Next = decltype(pass<T>(function, nullptr));
    static_assert(Lazy<Next>, "tegula: the function given to then must return an operation; for a value, use map");
    auto held = std::make_shared<Function>(std::move(function));
    return Operation<ResultOf<Next>>(
        node::then(node(), [held](const Box& value) { return node_of(pass<T>(*held, value)); }));
  }
  /// Applies `function` to this operation's result. The function is called at the same point as `then` would call it.
  template <class Function>
  auto map(Function function) const {
    using Result = decltype(pass<T>(function, nullptr));
    static_assert(!Lazy<Result>,
                  "tegula: the function given to map returns an operation, which would not run; use then");
    auto held = std::make_shared<Function>(std::move(function));
    return Operation<Result>(node::then(node(), [held](const Box& value) {
      if constexpr (std::is_void_v<Result>) {
        pass<T>(*held, value);
        return node::constant(nullptr);
      } else {
        return node::constant(box(pass<T>(*held, value)));
      }
    }));
  }
  /// Replaces this operation's result with `value`.
  template <class Value>
  Operation<Value> returning(Value value) const {
    return then(just(std::move(value)));
  }
  /// Holds back this operation's result until its work has finished, so that whatever follows sees it done.
  Operation<T> finished() const { return Operation<T>(node::finished(node())); }
  /// Runs this operation once, when it is first needed. Each user gets a copy of the result, with views for tensors.
  auto share() const {
    Operation<T> once(node::shared(node()));
    if constexpr (std::is_void_v<T>) {
      return once;
    } else {
      return Operation<typename Sharing<T>::type>(node::then(node_of(once), [](const Box& value) {
        return node::constant(box(Sharing<T>::of(*static_cast<T*>(value.get()))));
      }));
    }
  }
  /// Queues this operation's work for the stream's device on that stream, in order.
  Operation<T> on(const Stream& stream) const { return Operation<T>(node::on(node(), stream)); }

 private:
  NodePtr node() const { return node_of(static_cast<const Self&>(*this)); }
};

}  // namespace detail

/// Allocations, copies, launches and host functions, which give a T when they are run. It keeps its tensors alive,
/// and is cheap to copy. Every operation converts to `Operation<>`, which drops the result.
template <class T>
class [[nodiscard]] Operation : public detail::Composable<Operation<T>, T> {
 public:
  /// Does nothing.
  Operation() requires std::is_void_v<T> : node_(detail::node::constant(nullptr)) {}
  template <class Work>
  requires(std::is_void_v<T> && !std::is_same_v<Work, Operation> && detail::Lazy<Work>) Operation(const Work& work)
      : node_(node_of(work)) {}
  explicit Operation(detail::NodePtr node) : node_(std::move(node)) {}

  friend const detail::NodePtr& node_of(const Operation& operation) { return operation.node_; }

 private:
  detail::NodePtr node_;
};

template <class T>
Operation<T> just(T value) {
  using namespace detail;
  struct Held {
    T value;
    std::atomic<bool> is_taken;
  };
  const std::shared_ptr<Held> held(new Held{std::move(value), false});
  return Operation<T>(node::then(node::constant(nullptr), [held](const Box&) {
    if constexpr (is_copyable<T>) {
      return node::constant(box(held->value));
    } else {
      if (held->is_taken.exchange(true)) node::refuse_second_run();
      return node::constant(box(std::move(held->value)));
    }
  }));
}

/// Starts the operations in order. One that waits for the host does not hold up the others. The result is a tuple of
/// the results that are not void, or void if all are.
template <detail::Lazy... Work>
auto when_all(const Work&... work) {
  using namespace detail;
  using Results = decltype(std::tuple_cat(unbox_as_tuple<ResultOf<Work>>(nullptr)...));
  const auto gather = []<std::size_t... Index>(const std::vector<Box>& values, std::index_sequence<Index...>) {
    return box(std::tuple_cat(unbox_as_tuple<ResultOf<Work>>(values[Index])...));
  };
  return Operation<std::conditional_t<std::tuple_size_v<Results> == 0, void, Results>>(node::all(
      {node_of(work)...},
      [gather](const std::vector<Box>& values) { return gather(values, std::index_sequence_for<Work...>()); }));
}

/// As above, for a list. The result is a vector, or void.
template <detail::Lazy Work>
auto when_all(const std::vector<Work>& list) {
  using namespace detail;
  using T = ResultOf<Work>;
  std::vector<NodePtr> branches;
  for (const Work& work : list) branches.push_back(node_of(work));
  if constexpr (std::is_void_v<T>) {
    return Operation<>(node::all(std::move(branches), [](const std::vector<Box>&) { return Box(); }));
  } else {
    return Operation<std::vector<T>>(node::all(std::move(branches), [](const std::vector<Box>& values) {
      std::vector<T> results;
      for (const Box& value : values) results.push_back(unbox<T>(value));
      return box(std::move(results));
    }));
  }
}

/// Chains the operations with `then`.
inline Operation<> sequence(const std::vector<Operation<>>& list) {
  Operation<> whole_list;
  for (const Operation<>& work : list) whole_list = whole_list.then(work);
  return whole_list;
}

/// Work that has been recorded once, to be replayed. It keeps its tensors alive, temporaries included. Copies share it.
template <class T>
class Graph {
 public:
  explicit Graph(detail::GraphPtr state) : state_(std::move(state)) {}

  /// One replay. It uses the values that its tensors and Variables hold when it is run.
  Operation<> replay() const { return Operation<>(detail::graph::replay(state_)); }
  /// A copy of the captured operation's result, with views for tensors. They get their values from each replay.
  auto result() const requires(!std::is_void_v<T>) {
    return detail::Sharing<T>::of(*static_cast<T*>(detail::graph::result(state_)));
  }
  /// How many launches, copies and other steps it has.
  int size() const { return detail::graph::size(state_); }
  /// The steps and their dependencies, for Graphviz.
  std::string to_dot() const { return detail::graph::to_dot(state_); }

 private:
  detail::GraphPtr state_;
};

}  // namespace tegula
