#include "runtime/cpu/cpu_driver.h"

#include <algorithm>
#include <cstring>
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
      : weights_(weights), arenas_(arenas), pool_(pool) {
    size_t slots = 0;
    for (const Launch& launch : variant.launches) {
      entries_.push_back({image.kernel(launch.kernel), slots, launch.arguments.size()});
      slots += launch.arguments.size();
    }
    slots_.resize(slots);
  }

  // Kernels use the caller's inputs and outputs in place.
  uint64_t capacity(Space space, uint32_t index) override {
    if (space != Space::Arena) return UINT64_MAX;
    if (index >= arenas_.size()) arenas_.resize(index + 1);
    return arenas_[index].size();
  }

  void grow(const Need& need) override { arenas_[need.index].extend_to(need.bytes); }

  void begin(const Bindings& bindings, const Queueing& /*queueing*/) override {
    bindings_ = &bindings;
  }

  void submit(const Batch& batch) override {
    for (const Call& call : batch.calls) run(call, batch);
  }

  void time(const Batch& batch, LaunchTimes& times) override {
    times.device_clock = false;
    for (const Call& call : batch.calls) {
      const Clock::time_point start = Clock::now();
      run(call, batch);
      times.nanoseconds[call.launch] += nanoseconds_since(start);
    }
  }

  void copy(const BufferRef& from, const BufferRef& to) override { write(to, address_of(from)); }

  void fill(const BufferRef& range, uint8_t value) override {
    std::memset(writable_address_of(range), value, range.size);
  }

  void finish(const Bindings& /*bindings*/, const BufferRef& findings) override {
    findings_ = findings;
  }

  void read(const BufferRef& range, void* destination) override {
    std::memcpy(destination, address_of(range), range.size);
  }

  void write(const BufferRef& range, const void* source) override {
    std::memcpy(writable_address_of(range), source, range.size);
  }

  volatile int64_t* findings() override {
    return reinterpret_cast<int64_t*>(writable_address_of(findings_));
  }

 private:
  struct Entry {
    Kernel kernel;
    size_t first_slot;
    size_t slot_count;
  };

  uint8_t* writable_address_of(const BufferRef& range) const {
    void* start = range.space == Space::Arena ? arenas_[range.index].data()
                                              : bindings_->outputs[range.index].data;
    return static_cast<uint8_t*>(start) + range.offset;
  }

  const uint8_t* address_of(const BufferRef& range) const {
    const void* start = weights_.data();
    if (range.space == Space::Input) {
      start = bindings_->inputs[range.index].data;
    } else if (range.space != Space::Weights) {
      return writable_address_of(range);
    } else if (bindings_->weights_copy != nullptr) {
      start = bindings_->weights_copy;
    }
    return static_cast<const uint8_t*>(start) + range.offset;
  }

  void run(const Call& call, const Batch& batch) {
    const Entry& entry = entries_[call.launch];
    uint64_t* slots = slots_.data() + entry.first_slot;
    for (size_t i = 0; i < entry.slot_count; ++i) {
      const Operand& operand = batch.operands[call.first_operand + i];
      const auto* range = std::get_if<BufferRef>(&operand);
      const uint64_t value = range != nullptr
                                 ? uint64_t{reinterpret_cast<uintptr_t>(address_of(*range))}
                                 : std::get<int64_t>(operand);
      // A slot is written only if it changes, because any write would evict it from the workers'
      // caches.
      if (slots[i] != value) slots[i] = value;
    }
    pool_.run(entry.kernel, slots, call.grid[0] * call.grid[1] * call.grid[2]);
  }

  ByteView weights_;
  std::vector<Pages>& arenas_;
  ThreadPool& pool_;
  std::vector<Entry> entries_;   ///< Each launch has an entry.
  std::vector<uint64_t> slots_;  ///< The arguments of all launches lie here end to end.
  const Bindings* bindings_ = nullptr;
  BufferRef findings_;
};

class CpuWorkspace final : public Workspace {
 public:
  CpuWorkspace(const ElfImage& image, ByteView weights, size_t threads)
      : pool_(threads), image_(image), weights_(weights) {}

  std::unique_ptr<Stream> create_stream(const Variant& variant) override {
    return std::make_unique<CpuStream>(image_, weights_, variant, arenas_, pool_);
  }

  uint32_t threads() const override { return pool_.threads(); }
  uint64_t weights_bytes() const override { return weights_.size(); }
  MemoryLimits memory_limits() const override { return host_memory_limits(); }
  Pages* host_buffer(uint32_t index) override { return &arenas_[index]; }
  void reserve_scratch(uint64_t bytes) override { pool_.reserve_scratch(bytes); }
  void fill_scratch(uint8_t value) override { pool_.fill_scratch(value); }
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
