// The kernels of examples/gallery behind a C interface, so that gallery.py can run them on PyTorch's own tensors.
#include <cstdio>

#include "examples/gallery/cross_entropy.hpp"
#include "examples/gallery/expert_router.hpp"
#include "examples/gallery/page_rank.hpp"
#include "examples/gallery/rms_norm_backward.hpp"
#include "examples/gallery/stencil.hpp"
#include "examples/gallery/window_attention.hpp"

namespace {

namespace tg = tegula;

/// Becomes whichever view it is passed as.
struct Lent {
  template <class T>
  operator tg::TensorView<T>() const {
    return tg::from_dlpack<T>(managed);
  }
  DLManagedTensor* managed;
};

/// PageRank splits its graph once. Here every step does, since PyTorch has cuSPARSE prepare nothing between calls.
tg::Operation<> split_and_step(tg::TensorView<float> column, const examples::Csr& incoming,
                               const tg::TensorView<const int>& links, float damping) {
  return examples::split_by_edges(incoming).then([=, rank = column.reshape({column.size()})](tg::Tensor<int> split) {
    return examples::page_rank_step(rank, incoming, links, split, damping);
  });
}

tg::Operation<> gallery_kernel(std::string_view name, const Lent* t, double number) {
  if (name == "stencil") return examples::heat_step(t[0], t[1], static_cast<float>(number));
  if (name == "cross_entropy") return examples::cross_entropy(t[0], t[1], t[2], t[3]);
  if (name == "rms_norm_backward")
    return examples::rms_norm_backward(t[0], t[1], t[2], t[3], t[4], static_cast<float>(number));
  if (name == "window_attention")
    return examples::window_attention(t[0], t[1], t[2], t[3], static_cast<std::int64_t>(number));
  if (name == "expert_router") return examples::route_top_two(t[0], t[1], t[2], t[3], t[4]);
  if (name == "page_rank") return split_and_step(t[0], {t[1], t[2]}, t[3], static_cast<float>(number));
  throw tg::Error("the gallery has no such kernel");
}

}  // namespace

/// Keeps the tensors, and gives the work, or null after printing why not. It lasts as long as the process.
extern "C" const tg::Operation<>* prepare_gallery_kernel(const char* name, const Lent* tensors, double number) try {
  return new tg::Operation<>(gallery_kernel(name, tensors, number));
} catch (const tg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return nullptr;
}

/// Queues it on a GPU's default stream, or runs it on the CPU.
extern "C" bool run_gallery_kernel(const tg::Operation<>* work, bool is_on_gpu) try {
  if (is_on_gpu) {
    static const tg::Stream stream = tg::unsafe::borrow_stream(tg::Device::cuda(), nullptr);
    work->submit(stream);
  } else {
    work->sync();
  }
  return true;
} catch (const tg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}
