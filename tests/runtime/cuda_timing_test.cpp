// How the CUDA driver times kernels for the tuner.

#include <sys/stat.h>
#include <cstring>

#include "runtime/executor.h"
#include "runtime/support/memory.h"
#include "tests/runtime/cuda_api_fixture.h"

namespace onnxc::runtime::test {
namespace {

TEST_F(Cuda, TimesABatchAsOneGraphAndRunsOneLaunchAtATime) {
  const Bytes tar = tar_of(cuda_artifact());
  Executor own(std::make_shared<Module>(load_artifact_tar(copy_to_pages(tar))), {});
  own.bind_input(0, input.data(), kTensorBytes);
  own.bind_output(0, output.data(), kTensorBytes);
  own.run_launches(0, 1);
  own.run_launches(1, 2);
  EXPECT_EQ(output, sample_output());
  EXPECT_EQ(launches(), "pp");

  KernelTimer& timer = *own.prepare_kernel_timer();
  const double alone = timer.mean_nanoseconds(1);
  EXPECT_GT(alone, 0);
  EXPECT_EQ(launches(), "gg");
  EXPECT_NEAR(timer.mean_nanoseconds(5), alone, 1);
  EXPECT_EQ(launches(), std::string(20, 'g'));  // An untimed batch comes first.
}

class CudaTiming : public Cuda {
 protected:
  /// The copies of the sample's weights lie this far apart.
  static constexpr uint32_t kStride = 512;

  KernelTimer& timer_of(const Artifact& artifact) {
    own.emplace(std::make_shared<Module>(load_artifact_tar(copy_to_pages(tar_of(artifact)))),
                ExecutorOptions{});
    own->bind_input(0, input.data(), kTensorBytes);
    own->bind_output(0, output.data(), kTensorBytes);
    return *own->prepare_kernel_timer();
  }

  /// What the first kernel of the latest run has written.
  Bytes products() {
    return own->read(range_of(own->module().variant(0).launches[0].arguments[2]));
  }

  std::optional<Executor> own;
};

TEST_F(CudaTiming, EachRunOfABatchReadsAnotherCopyOfTheWeights) {
  for (const char* failure : {"", "graphs"}) {
    own.reset();
    pose("jetson-nano", failure);
    // In place of a product, this kernel writes the sum of both halves of its weight's address.
    KernelTimer& timer = timer_of(with_ptx("st.global.f32 [%rd3], %f2",
                                           "shr.u64 %rd4, %rd2, 32; add.u64 %rd4, %rd4, %rd2; "
                                           "cvt.u32.u64 %r0, %rd4; st.global.u32 [%rd3], %r0"));
    const auto last_address = [&](uint32_t runs) {
      timer.mean_nanoseconds(runs);
      uint32_t address = 0;
      std::memcpy(&address, products().data(), sizeof address);
      return address;
    };
    const uint32_t original = last_address(1);
    timer.rotate_weights(4 * kStride);
    const uint32_t first = last_address(1);
    EXPECT_NE(first, original);
    for (const uint32_t runs : {2, 4, 3, 6})
      EXPECT_EQ(last_address(runs), first + (runs - 1) % 4 * kStride);
    timer.rotate_weights(kTensorBytes);
    EXPECT_EQ(last_address(6), original);
  }
}

TEST_F(CudaTiming, CopiesHoldTheWeightsAndTwiceTheCacheIsClearedOutsideTheTime) {
  KernelTimer& timer = timer_of(cuda_artifact());
  const cuda::Context context(0);
  const cuda::ContextScope scope(context);
  const cuda::OwnedEvent start = cuda::create_event(context, cuda::kEventDefault);
  const cuda::OwnedEvent end = cuda::create_event(context, cuda::kEventDefault);
  const auto microseconds_around_a_sample = [&] {
    timer.mean_nanoseconds(1);
    api().record_event(start.get(), nullptr);
    timer.mean_nanoseconds(1);
    api().record_event(end.get(), nullptr);
    float milliseconds = 0;
    EXPECT_EQ(api().elapsed_milliseconds(&milliseconds, start.get(), end.get()),
              cuda::Status::Success);
    return 1e3 * milliseconds;
  };
  const double hot = timer.mean_nanoseconds(1);
  const double around_hot = microseconds_around_a_sample();
  const Bytes expected = products();

  timer.rotate_weights(uint64_t{1} << 40);
  // The simulated Nano has 256 KiB of cache, and fills 25.6 GB/s.
  EXPECT_NEAR(microseconds_around_a_sample() - around_hot, (512 << 10) / 25.6e3, 0.1);
  for (const uint32_t runs : {1, 7, 2, 11}) {
    own->poison();
    EXPECT_NEAR(timer.mean_nanoseconds(runs), hot, 1);
    EXPECT_EQ(products(), expected);
  }
}

}  // namespace
}  // namespace onnxc::runtime::test
