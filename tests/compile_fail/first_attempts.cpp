// What a newcomer may try first. It works, or gives one error, which has the words in the line's comment.
#include <tegula/tegula.hpp>

namespace tg = tegula;

// A user's helpers keep their calls, though Tegula has functions of these names.
template <class T>
char mean(const T&);
template <class T, int Rank>
char sigmoid(const tg::Tile<T, Rank>&);

void attempts(tg::Out<float, 1> z, tg::In<float, 1> x, tg::Atomic<float, 1> a) {
  const auto v = x.load_like(z);
  const auto i = tg::iota(4);
  const auto m = tg::zeros<float>({4, 4});
  const auto add = [](auto p, auto q) { return p + q; };
  static_assert(std::is_same_v<decltype(mean(v)), char>);
  static_assert(std::is_same_v<decltype(sigmoid(v)), char>);
  a.add(i, v);
  a.store(i, v);
  z.scatter(i, v);
  z.store(tg::reduce(m, 0, add) + tg::reshape(m, {-1}) + tg::pow(v, 2) + tg::mean(m, {0, 1}));
#ifdef MISTAKES
  a.store(v, v);                             // says: an index must be an integer
  a.add(i, tg::cast<double>(v));             // says: wrong element type
  z.store(tg::sort(v, 0, true));             // says: do not fit sort
  z.store(tg::topk(v, 4));                   // says: pick one part of a pair
  z.store(tg::topk(v, x.extent(0)).values);  // says: a count or the end of a slice
  z.store(v[i]);                             // says: a tile has no
  z.store(v(0));                             // says: a tile has no
  (void)tg::take_along_axis(m, i, 1);        // says: take_along_axis needs indices of the tile's rank
  z.store(tg::slice(v, 0, 4));               // says: do not fit slice
  z.store(tg::reshape(m, -1));               // says: do not fit reshape
  tg::reduce(m, 0, 0, [](auto p, auto, auto, auto) { return p; });  // says: takes two Scalars
  tg::reduce(m, 0, 0, [](auto p, auto q) { return p > q; });        // says: must return a Scalar
  z.store(tg::reduce(m, add));                                      // says: do not fit reduce
  z.store(tg::scan(v, 0, 0.0f, add));                               // says: do not fit scan
  z.store(tg::clip(v, 0));                                          // says: do not fit clip
  z.store(tg::popcount(v));                                         // says: needs integers
  tg::arange(x.extent(0));                                          // says: write start + tg::arange
  z.store(tg::ones({4}));                                           // says: ones needs an element type
  z.store(tg::zeros<float>(4));                                     // says: a shape stands in braces
  (void)tg::bincount(v, 4);                                         // says: bincount needs integers
  tg::histogram(v, 4);                                              // says: histogram needs a range
  tg::break_if(v > 0);                                              // says: break_if takes a Scalar
  tg::split(v, 2);                                                  // says: the number of parts is a template argument
  z.store(static_cast<float>(z.index(0)));                          // says: not a host number
  z.store(x + x);                                                   // says: a tensor has no arithmetic
  z.store(v * x);                                                   // says: a tensor has no arithmetic
  z.store(x);                                                       // says: load a tensor first
  z.store(x[i]);                                                    // says: a tensor has no
  z = v;                                                            // says: an Out cannot be assigned
  z.store(tg::update_at(v, 1.0f, 2));                               // says: do not fit update_at
  z.store(tg::cast(v));                                             // says: do not fit cast
  z.store(tg::transpose(m, 0, 1));                                  // says: do not fit transpose
  z.store(v.sum());                                                 // says: sum is not a method
  z.store(v.reshape({4}));                                          // says: reshape is not a method
  z.store(v.astype<float>());                                       // says: write tg::cast
  z.store(tg::sum(x, 0));                                           // says: sum takes a tile
  z.store(tg::cast<float>(x));                                      // says: cast takes a tile
  z.store(tg::zeros_like(z));                                       // says: zeros_like takes a tile
  z.store(tg::maximum(v, 0, 1));                                    // says: do not fit maximum
  z.store(tg::mma(m, m, 0.0f));                                     // says: do not fit mma
  z.store(x.load_at(0));                                            // says: write tiled(shape).load_at
  z += v;                                                           // says: a tensor has no +=
  a.store(v);                                                       // says: store(index, value)
#endif
}
