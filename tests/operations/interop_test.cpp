// DLPack, borrowed streams and contexts, and hand-written kernels.
#include "backends/cuda/nvrtc.hpp"
#include "dlpack_v1.hpp"
#include "operations/fixture.hpp"

namespace tests {
namespace {

using testing::ElementsAre;
using tg::unsafe::ForeignKernel;
using tg::unsafe::reads;
using tg::unsafe::writes;

/// A tensor of another library's, on the CPU.
struct Lender {
  Words elements{0, 1, 2, 3, 4, 5, 6};
  std::array<i64, 2> shape{2, 3};
  std::array<i64, 2> strides{1, 2};
  int deletions = 0;
  DLManagedTensorVersioned managed{
      {1, 0},
      this,
      [](DLManagedTensorVersioned* self) { ++static_cast<Lender*>(self->manager_ctx)->deletions; },
      0,
      {elements.data(), {kDLCPU, 0}, 2, {kDLUInt, 32, 1}, shape.data(), strides.data(), 4}};

  template <class T = u32>
  tg::TensorView<T> lend() {
    return tg::from_dlpack<T>(&managed);
  }
};

TEST(DLPack, AnImportSharesMemoryAndIsDeletedOnceAfterItsLastUse) {
  Lender lender;
  {
    const tg::Operation<> work = tg::ops::fill(lender.lend().slice(0, 1, 2), 9);
    EXPECT_EQ(lender.deletions, 0);
    work.sync();
  }
  EXPECT_EQ(lender.deletions, 1);
  lender.managed.dl_tensor.strides = nullptr;
  EXPECT_THAT(lender.lend().to_vector(), ElementsAre(1, 9, 3, 9, 5, 9));
}

TEST(DLPack, ARefusedImportStaysTheCallers) {
  const auto refusal = [](const std::function<void(Lender&)>& spoil) {
    Lender lender;
    spoil(lender);
    std::string message = error_of([&] { lender.lend(); });
    EXPECT_EQ(lender.deletions, 0);
    return message;
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal([](Lender& l) { l.managed.version.major = 2; }), HasSubstr("DLPack 2.0"));
  EXPECT_THAT(refusal([](Lender& l) { l.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY; }), HasSubstr("read-only"));
  EXPECT_THAT(refusal([](Lender& l) { l.managed.dl_tensor.dtype.code = kDLFloat; }),
              HasSubstr("(code 2, 32 bits, 1 lanes) is not u32"));
  EXPECT_THAT(refusal([](Lender& l) { l.managed.dl_tensor.ndim = 7; }), HasSubstr("rank 7"));
  EXPECT_THAT(refusal([](Lender& l) { l.managed.dl_tensor.device.device_type = kDLROCM; }), HasSubstr("type 10"));
  EXPECT_THAT(refusal([](Lender& l) { l.managed.dl_tensor.byte_offset = 1; }), HasSubstr("not aligned"));
  EXPECT_THAT(refusal([](Lender& l) { l.strides[0] = -1; }), HasSubstr("a stride of -1"));
  EXPECT_THAT(refusal([](Lender& l) { l.strides[1] = INT64_MAX; }), HasSubstr("2^56"));
  EXPECT_THAT(refusal([](Lender& l) { l.shape[0] = -2; }), HasSubstr("not a count"));
}

TEST(DLPack, AnExportDescribesItsView) {
  auto x = tg::Tensor<tg::bf16>::zeros(tg::Device::check(), {2, 3});
  DLManagedTensor* managed = tg::to_legacy_dlpack(x.permute({1, 0}));
  const DLTensor& tensor = managed->dl_tensor;
  EXPECT_EQ(tensor.data, tg::unsafe::data(x));
  EXPECT_TRUE(tensor.device.device_type == kDLCPU && tensor.dtype.code == kDLBfloat && tensor.dtype.bits == 16);
  EXPECT_THAT((std::array{i64{tensor.ndim}, tensor.shape[0], tensor.shape[1], tensor.strides[0], tensor.strides[1]}),
              ElementsAre(2, 3, 2, 1, 3));
  managed->deleter(managed);
}

SUITE_ON_DEVICES(Interop, "check", "cpu", "fake", "cuda");

DEVICE_TEST(Interop, ATensorSurvivesARoundTripThroughDLPack) {
  const tg::Stream stream(device());
  const Gate gate(device());
  std::optional<WordTensor> z = filled(1);
  gate.before({writes(*z)}).then(blend(*z, filled(2), 0)).submit();
  DLManagedTensorVersioned* lent = tg::to_dlpack(std::as_const(*z), stream);
  z.reset();
  EXPECT_FALSE(stream.is_idle());
  EXPECT_ERROR(tg::from_dlpack<u32>(lent), "read-only");
  const auto view = tg::from_dlpack<const u32>(lent, stream);
  gate.open();
  EXPECT_TRUE(view.device() == device());
  EXPECT_EQ(view.to_vector(), Words(4, 5));
  EXPECT_EQ(tg::from_dlpack<u32>(tg::to_legacy_dlpack(filled(3))).to_vector(), Words(4, 3));
}

SUITE_ON_DEVICES(Borrowing, "fake", "cuda");

void* primary_context() {
  void* context = nullptr;
  EXPECT_EQ(driver_function<int(void**, int)>("cuDevicePrimaryCtxRetain")(&context, 0), 0);
  return context;
}

std::shared_ptr<void> new_stream(void* context) {
  void* stream = nullptr;
  driver_function<int(void*)>("cuCtxPushCurrent_v2")(context);
  EXPECT_EQ(driver_function<int(void**, unsigned)>("cuStreamCreate")(&stream, 1), 0);
  return {stream, driver_function<int(void*)>("cuStreamDestroy_v2")};
}

DEVICE_TEST(Borrowing, AStreamOrdersOurWorkWithItsOwners) {
  WordTensor x = filled(0);
  WordTensor z = filled(0);
  {
    const std::shared_ptr<void> theirs = new_stream(primary_context());
    const tg::Stream stream = tg::unsafe::borrow_stream(device(), theirs.get(), theirs);
    const auto set = driver_function<int(u32*, u32, std::size_t, void*)>("cuMemsetD32Async");
    set(tg::unsafe::data(x), 5, 4, theirs.get());
    stream.synchronize();
    EXPECT_EQ(x.to_vector(), Words(4, 5));
    set(tg::unsafe::data(x), 6, 4, theirs.get());
    blend(z, x, 1).submit(stream);
  }
  EXPECT_EQ(z.to_vector(), Words(4, 7));
  EXPECT_ERROR(tg::unsafe::borrow_stream(device(), reinterpret_cast<void*>(2)), "per-thread");
  EXPECT_ERROR(tg::unsafe::borrow_stream(tg::Device::check(), nullptr), "needs an NVIDIA GPU");
}

DEVICE_TEST(Borrowing, AContextIsADeviceOfItsOwn) {
  EXPECT_TRUE(tg::unsafe::borrow_context(primary_context()) == device());
  void* context = nullptr;
  ASSERT_EQ(driver_function<int(void**, unsigned, int)>("cuCtxCreate_v2")(&context, 0, 0), 0);
  const tg::Device other = tg::unsafe::borrow_context(context);
  EXPECT_TRUE(other != device() && other == tg::unsafe::borrow_context(context));
  WordTensor z = WordTensor::zeros(other, {4});
  tg::ops::clone(filled(4), other).then([&](WordTensor x) { return blend(z, x, 1); }).submit();
  EXPECT_EQ(tg::ops::clone(z, device()).sync().to_vector(), Words(4, 5));
  EXPECT_ERROR(tg::unsafe::borrow_stream(device(), new_stream(context).get()), "not of the context of cuda:0");
  void* current = nullptr;
  driver_function<int(void**)>("cuCtxGetCurrent")(&current);
  EXPECT_EQ(current, context) << "the thread's own context must stay current";
  for (int pushed = 0; pushed < 2; ++pushed) driver_function<int(void**)>("cuCtxPopCurrent_v2")(&current);
}

DEVICE_TEST(Borrowing, ADLPackTensorMustLieWithinItsAllocation) {
  DLManagedTensorVersioned* lent = tg::to_dlpack(filled(0));
  lent->dl_tensor.shape[0] = i64{1} << 40;
  EXPECT_ERROR(tg::from_dlpack<u32>(lent), "past the memory that cuda:0 has there");
  lent->deleter(lent);
}

constexpr const char* add_source = R"(
extern "C" __global__ void add(unsigned* z, const unsigned* x, unsigned number) {
  extern __shared__ unsigned staged[];
  staged[threadIdx.x] = x[threadIdx.x];
  z[threadIdx.x] += staged[threadIdx.x] + number + EXTRA;
})";

DEVICE_TEST(Borrowing, BadForeignKernelsAreRefused) {
  WordTensor z = filled(0);
  const auto run = [&](const ForeignKernel& kernel, const tg::Shape& grid = {1}) {
    kernel({grid, {4}, 16}, writes(z), reads(z), 1U).sync();
  };
  EXPECT_ERROR(run(ForeignKernel::from_source(add_source, "absent", {"-DEXTRA=0"})), "cannot find \"absent\"");
  EXPECT_ERROR(run(ForeignKernel::from_ptx("nonsense", "add")), "cannot load \"add\"");
  EXPECT_ERROR(run(ForeignKernel::from_cubin("\177ELF", "add")), "not a whole cubin");
  EXPECT_ERROR(run(ForeignKernel::from_ptx("", "add"), {0}), "its grid is [0]");
  EXPECT_ERROR(ForeignKernel::from_ptx("", "add")({{1}, {1}}, 1), "no tensor on a GPU");
}

SUITE_ON_DEVICES(HandWritten, "cuda");

TEST_P(HandWritten, SourcePtxAndCubinsRunInOrderAndInGraphs) {
  const std::string ptx = R"(
.version 7.0
.target sm_80
.address_size 64
.entry add(.param .u64 z, .param .u64 x, .param .u32 number) {
  .reg .u64 to, from;
  .reg .u32 thread, sum, term;
  ld.param.u64 to, [z];
  ld.param.u64 from, [x];
  ld.param.u32 sum, [number];
  mov.u32 thread, %tid.x;
  mad.wide.u32 to, thread, 4, to;
  mad.wide.u32 from, thread, 4, from;
  ld.u32 term, [from];
  add.u32 sum, sum, term;
  red.add.u32 [to], sum;
})";
  int major = 0;
  int minor = 0;
  driver_function<int(int*, int, int)>("cuDeviceGetAttribute")(&major, 75, 0);
  driver_function<int(int*, int, int)>("cuDeviceGetAttribute")(&minor, 76, 0);
  const std::string cubin = tg::detail::cuda::Nvrtc::get()
                                .compile(std::string("#define EXTRA 0\n") + add_source, {10 * major + minor}, "add")
                                .cubin;
  for (const ForeignKernel& add : {ForeignKernel::from_source(add_source, "add", {"-DEXTRA=0"}),
                                   ForeignKernel::from_ptx(ptx, "add"), ForeignKernel::from_cubin(cubin, "add")}) {
    WordTensor x = filled(1);
    WordTensor z = filled(0);
    const tg::Operation<> work = blend(x, z, 0).then(add({{1}, {4}, 100'000}, writes(z), reads(x), 10U));
    work.then(work.capture().replay()).submit();
    EXPECT_EQ(z.to_vector(), Words(4, 45));
    EXPECT_ERROR(add({{1}, {4}}, writes(z), reads(x), 1.0).sync(),
                 "its parameters have [8, 8, 4] bytes, but the arguments have [8, 8, 8]");
  }
  WordTensor z = filled(0);
  EXPECT_ERROR(ForeignKernel::from_source(add_source, "add")({{1}, {4}}, writes(z)).sync(), "EXTRA");
  EXPECT_ERROR(ForeignKernel::from_cubin(cubin.substr(0, cubin.size() - 100), "add")({{1}, {4}}, writes(z)).sync(),
               "not a whole cubin");
}

}  // namespace
}  // namespace tests
