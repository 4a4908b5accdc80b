#include "runtime/cpu/cpu_driver.h"

#include <algorithm>
#include <string>

#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/elf_image.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/support/clock.h"
#include "runtime/support/memory.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

void check_device(const Manifest& manifest) {
  const auto refuse = [&](const std::string& needs, const std::string& offers) {
    throw Error(ErrorKind::Unsupported, "the artifact (target " + manifest.target + ") " + needs +
                                            ", but " + offers +
                                            "; compile the model with a --target for this machine");
  };
  if (manifest.device.architecture != kArchitecture) {
    refuse("is for " + manifest.device.architecture,
           std::string("this runtime is for ") + kArchitecture);
  }
  const std::vector<std::string> offered = cpu_features();
  std::vector<std::string> missing;
  for (const std::string& feature : manifest.device.features) {
    if (std::count(offered.begin(), offered.end(), feature) == 0) missing.push_back(feature);
  }
  if (!missing.empty()) {
    refuse("needs " + join(missing),
           offered.empty() ? "this CPU has no such feature" : "this CPU has only " + join(offered));
  }
}

/// Leaves the weights where they are, unless a caller's memory is not aligned.
SharedBytes aligned(const SharedBytes& weights) {
  const bool in_place = reinterpret_cast<uintptr_t>(weights.view.data()) % kBufferAlignment == 0;
  return in_place ? weights : copy_to_pages(weights.view);
}

class CpuStream final : public Stream {
 public:
  CpuStream(const ElfImage& image, ByteView weights, const Variant& variant,
            std::vector<Pages>& arenas, ThreadPool& pool)
      : variant_(variant), weights_(weights), arenas_(arenas), pool_(pool) {
    size_t slots = 0;
    for (const Launch& launch : variant.launches) {
      calls_.push_back({image.kernel(launch.kernel), block_count(launch), slots});
      slots += launch.arguments.size();
    }
    slots_.resize(slots);
  }

  void activate() override {
    const std::vector<uint64_t>& needed = variant_.arena_bytes;
    arenas_.resize(std::max(arenas_.size(), needed.size()));
    for (size_t i = 0; i < needed.size(); ++i) arenas_[i].grow_to(needed[i]);
    pool_.reserve_scratch(variant_.thread_scratch_bytes);
  }

  void begin(const Bindings& bindings) override {
    uint64_t* slot = slots_.data();
    for (const Launch& launch : variant_.launches) {
      for (const Argument& argument : launch.arguments) {
        const uint64_t value = resolve(argument, bindings);
        // A slot is written only if it changes, because any write would evict it from the workers'
        // caches.
        if (*slot != value) *slot = value;
        ++slot;
      }
    }
  }

  void launch(size_t index) override {
    const Call& call = calls_[index];
    pool_.run(call.kernel, slots_.data() + call.first_slot, call.blocks);
  }

  void finish(const Bindings& /*bindings*/) override {}

  void run(const Bindings& bindings) override {
    begin(bindings);
    for (size_t i = 0; i < calls_.size(); ++i) launch(i);
  }

  volatile int64_t* findings() override {
    const BufferRef& range = variant_.findings;
    return reinterpret_cast<int64_t*>(arenas_[range.index].data() + range.offset);
  }

  LaunchTimes time_launches(const Bindings& bindings) override {
    LaunchTimes times = {std::vector<uint64_t>(calls_.size()), false};
    begin(bindings);
    for (size_t i = 0; i < calls_.size(); ++i) {
      const Clock::time_point start = Clock::now();
      launch(i);
      times.nanoseconds[i] = nanoseconds_since(start);
    }
    return times;
  }

  void read_arena(const BufferRef& range, void* destination) override {
    std::copy_n(arenas_[range.index].data() + range.offset, range.size,
                static_cast<uint8_t*>(destination));
  }

  void fill_writable(const Bindings& bindings, uint8_t value) override {
    for (size_t i = 0; i < variant_.arena_bytes.size(); ++i)
      std::fill_n(arenas_[i].data(), variant_.arena_bytes[i], value);
    pool_.fill_scratch(value);
    for (size_t i = 0; i < bindings.outputs.size(); ++i) {
      std::fill_n(static_cast<uint8_t*>(bindings.outputs[i].data), byte_size(variant_.outputs[i]),
                  value);
    }
  }

 private:
  struct Call {
    Kernel kernel;
    uint32_t blocks;
    size_t first_slot;
  };

  const void* start_of(const BufferRef& buffer, const Bindings& bindings) const {
    switch (buffer.space) {
      case Space::Input: return bindings.inputs[buffer.index].data;
      case Space::Output: return bindings.outputs[buffer.index].data;
      case Space::Arena: return arenas_[buffer.index].data();
      case Space::Weights: break;
    }
    return bindings.weights_copy != nullptr ? bindings.weights_copy : weights_.data();
  }

  uint64_t resolve(const Argument& argument, const Bindings& bindings) const {
    const auto* buffer = std::get_if<BufferRef>(&argument);
    if (buffer == nullptr) return std::get<int64_t>(argument);
    return reinterpret_cast<uintptr_t>(start_of(*buffer, bindings)) + buffer->offset;
  }

  const Variant& variant_;
  ByteView weights_;
  std::vector<Pages>& arenas_;
  ThreadPool& pool_;
  std::vector<Call> calls_;
  std::vector<uint64_t> slots_;  ///< The arguments of all launches lie here end to end.
};

class CpuWorkspace final : public Workspace {
 public:
  CpuWorkspace(const ElfImage& image, ByteView weights, size_t threads)
      : pool_(threads), image_(image), weights_(weights) {}

  std::unique_ptr<Stream> create_stream(const Variant& variant) override {
    return std::make_unique<CpuStream>(image_, weights_, variant, arenas_, pool_);
  }

  uint32_t threads() const override { return pool_.threads(); }
  void rest() override { pool_.rest(); }

 private:
  ThreadPool pool_;
  const ElfImage& image_;
  ByteView weights_;
  std::vector<Pages> arenas_;
};

class CpuProgram final : public Program {
 public:
  explicit CpuProgram(const LoadedArtifact& artifact)
      : image_(artifact.module.view), weights_(aligned(artifact.weights)) {}

  void prepare(const Variant& variant) override {
    for (const Launch& launch : variant.launches) image_.kernel(launch.kernel);
  }

  ByteView host_weights() const override { return weights_.view; }

  std::unique_ptr<Workspace> create_workspace(const ExecutorOptions& options) const override {
    return std::make_unique<CpuWorkspace>(image_, weights_.view, options.threads);
  }

 private:
  ElfImage image_;
  SharedBytes weights_;
};

}  // namespace

std::unique_ptr<Program> load_cpu_program(const LoadedArtifact& artifact) {
  check_device(artifact.manifest);
  return std::make_unique<CpuProgram>(artifact);
}

}  // namespace onnxc::runtime
