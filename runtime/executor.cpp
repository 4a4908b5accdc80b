#include "runtime/executor.h"

#include <algorithm>
#include <string>

#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(ErrorKind::InvalidArgument, reason);
}

/// A Buffer is a caller's memory, with the input or output that it is meant for.
struct Buffer {
  const TensorInfo& tensor;
  Space space;
  size_t index;
  const void* data;

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }

  std::string name() const {
    return std::string(name_of(space)) + " " + std::to_string(index) + " ('" + tensor.name + "')";
  }
};

void check_fit(const Buffer& buffer, size_t bytes) {
  const uint64_t needed = byte_size(buffer.tensor);
  if (bytes != needed) {
    refuse(buffer.name() + " is " + spell_type(buffer.tensor) + ", which takes " +
           std::to_string(needed) + " bytes, but the buffer has " + std::to_string(bytes));
  }
  if (bytes == 0) return;
  if (buffer.data == nullptr) refuse("the buffer for " + buffer.name() + " is null");
  const size_t alignment = element_bytes(buffer.tensor.type);
  if (buffer.address() % alignment != 0) {
    refuse("the buffer for " + buffer.name() + " must be aligned to " + std::to_string(alignment) +
           " bytes, the size of its elements");
  }
}

/// Lists the variants' input types, as in "(float32[1, 3]), (float32[4, 3])".
std::string spell_inputs(const std::vector<Variant>& variants) {
  std::vector<std::string> lists;
  for (const Variant& variant : variants) {
    std::vector<std::string> types(variant.inputs.size());
    std::transform(variant.inputs.begin(), variant.inputs.end(), types.begin(), spell_type);
    lists.push_back("(" + join(types) + ")");
  }
  return join(lists);
}

/// Refuses a device buffer that is misaligned or unreachable. A kernel that met either fault would
/// make the GPU unusable for the whole process.
void check_on_device(const Buffer& buffer, const Accelerator& accelerator) {
  const uint64_t bytes = byte_size(buffer.tensor);
  if (bytes == 0) return;
  if (buffer.address() % kDeviceBufferAlignment != 0) {
    refuse("the device buffer for " + buffer.name() + " must be aligned to " +
           std::to_string(kDeviceBufferAlignment) + " bytes");
  }
  if (!accelerator.can_address(buffer.data, bytes)) {
    refuse("the device buffer for " + buffer.name() + " is not " + std::to_string(bytes) +
           " bytes of the GPU's memory; allocate it there, or bind it as a host buffer");
  }
}

void check_bound(const Buffer& buffer, std::optional<uint64_t> bytes) {
  if (bytes) {
    check_fit(buffer, *bytes);
  } else if (byte_size(buffer.tensor) != 0) {
    refuse(buffer.name() + " has no buffer; bind one before running");
  }
}

void check_apart(const Buffer& output, const Buffer& other) {
  const uint64_t start = std::max(output.address(), other.address());
  const uint64_t end = std::min(output.address() + byte_size(output.tensor),
                                other.address() + byte_size(other.tensor));
  if (start < end) {
    refuse(output.name() + " overlaps " + other.name() + "; give each output its own memory");
  }
}

/// Returns the message for the stream's first out-of-range index, or "" if there is none. Clears
/// all findings.
std::string take_failure(const Variant& variant, Stream& stream) {
  std::string message;
  if (finding_count(variant) == 0) return message;
  volatile int64_t* finding = stream.findings();
  for (const IndexCheck& check : variant.checks) {
    for (uint32_t i = 0; i < check.findings; ++i, ++finding) {
      const int64_t index = *finding;
      if (index == kNoFinding) continue;
      *finding = kNoFinding;
      if (!message.empty()) continue;
      message = "the value " + std::to_string(index) + " is out of range: " + check.rule +
                "; check the data in the model's inputs";
    }
  }
  return message;
}

}  // namespace

const TensorInfo& tensor_at(const Variant& variant, Space space, size_t index) {
  const std::vector<TensorInfo>& tensors = space == Space::Input ? variant.inputs : variant.outputs;
  if (index >= tensors.size()) {
    refuse(std::string("there is no ") + name_of(space) + " " + std::to_string(index) +
           ": the module has " + std::to_string(tensors.size()) + ", counted from 0");
  }
  return tensors[index];
}

Executor::Executor(std::shared_ptr<const Module> module, const ExecutorOptions& options)
    : module_(std::move(module)),
      workspace_(module_->program().create_workspace(options)),
      streams_(module_->variants().size()) {
  queued_variants_.reserve(streams_.size());  // With room reserved here, no run allocates.
  if (streams_.size() == 1) {
    pin_variant(0);
  } else {
    unbind_all(module_->variant(0));
  }
}

void Executor::pin_variant(size_t index) {
  const Variant& variant = module_->variant(index);
  activate(index);
  current_ = index;
  pinned_ = true;
  unbind_all(variant);
}

void Executor::set_input_shape(size_t index, const int64_t* shape, size_t rank) {
  for (const Variant& variant : module_->variants()) {
    const TensorInfo& tensor = tensor_at(variant, Space::Input, index);
    if (!std::equal(shape, shape + rank, tensor.shape.begin(), tensor.shape.end())) continue;
    input_claims_[index].shape = &tensor;
    ready_ = false;
    return;
  }
  refuse("input " + std::to_string(index) + " cannot have the shape [" +
         join_numbers({shape, shape + rank}) + "]: the module takes " +
         spell_inputs(module_->variants()));
}

size_t Executor::prepare_variant() {
  const size_t chosen = choose_variant();
  activate(chosen);
  return chosen;
}

void Executor::bind_input(size_t index, const void* data, size_t bytes, Location location) {
  check_buffer(Space::Input, index, data, bytes, location);
  bindings_.inputs[index] = {data, location};
  Claim& claim = input_claims_[index];
  claim.bytes = bytes;
  if (claim.shape != nullptr && byte_size(*claim.shape) != bytes) claim.shape = nullptr;
  ready_ = false;
}

void Executor::bind_output(size_t index, void* data, size_t bytes, Location location) {
  check_buffer(Space::Output, index, data, bytes, location);
  bindings_.outputs[index] = {data, location};
  output_claims_[index].bytes = bytes;
  ready_ = false;
}

void Executor::run() {
  Stream& stream = ready_stream();
  if (!queued_variants_.empty()) wait();
  stream.run(bindings_);
  enforce_checks();
}

void Executor::run_unchecked() {
  Stream& stream = ready_stream();
  stream.run(bindings_);
  take_failure(module_->variant(current_), stream);
}

void Executor::run_in_queue(void* queue) {
  Accelerator& accelerator = accelerator_of(choose_variant(), "stream");
  ready_stream();
  const bool waits = uses_host_memory();
  if (waits ? !queued_variants_.empty() : has_queued_finding()) wait();
  if (!waits && finding_count(module_->variant(current_)) != 0 &&
      std::count(queued_variants_.begin(), queued_variants_.end(), current_) == 0) {
    queued_variants_.push_back(current_);
  }
  accelerator.run_in_queue(bindings_, queue);
  if (waits) enforce_checks();
}

void Executor::wait() {
  workspace_->wait_for_queued_runs();
  std::string first;
  for (const size_t variant : queued_variants_) {
    std::string failure = take_failure(module_->variant(variant), *streams_[variant]);
    if (first.empty()) first = std::move(failure);
  }
  if (!first.empty())
    throw Error(ErrorKind::InvalidInput, "in an earlier run on a stream, " + first);
}

void Executor::run_launches(size_t first, size_t end) {
  Stream& stream = ready_stream();
  if (const size_t count = module_->variant(current_).launches.size(); first > end || end > count) {
    refuse("there are no launches from " + std::to_string(first) + " up to " + std::to_string(end) +
           ": the variant has " + std::to_string(count));
  }
  stream.begin(bindings_);
  for (size_t index = first; index < end; ++index) stream.launch(index);
  stream.finish(bindings_);
}

Bytes Executor::read(const BufferRef& range) {
  Stream& stream = ready_stream();
  const Variant& variant = module_->variant(current_);
  if (range.space == Space::Arena && range.index < variant.arena_bytes.size() &&
      range_fits(range.offset, range.size, variant.arena_bytes[range.index])) {
    Bytes bytes(range.size);
    if (!bytes.empty()) stream.read_arena(range, bytes.data());
    return bytes;
  }
  if (range.space == Space::Output && range.index < variant.outputs.size() &&
      range_fits(range.offset, range.size, byte_size(variant.outputs[range.index]))) {
    const auto* start =
        static_cast<const uint8_t*>(bindings_.outputs[range.index].data) + range.offset;
    return {start, start + range.size};
  }
  refuse("cannot read " + std::to_string(range.size) + " bytes at offset " +
         std::to_string(range.offset) + " of " + name_of(range.space) + " " +
         std::to_string(range.index) + ": they lie in no arena or output");
}

KernelTimer* Executor::prepare_kernel_timer() {
  Stream& stream = ready_stream();
  stream.begin(bindings_);
  return stream.timer();
}

void Executor::unbind_all(const Variant& variant) {
  bindings_.inputs.assign(variant.inputs.size(), {});
  bindings_.outputs.assign(variant.outputs.size(), {});
  input_claims_.assign(variant.inputs.size(), {});
  output_claims_.assign(variant.outputs.size(), {});
  ready_ = false;
}

Stream& Executor::activate(size_t variant) {
  if (ready_ && variant == current_) return *streams_[variant];
  ready_ = false;
  module_->check_runnable(variant);
  if (!streams_[variant]) streams_[variant] = workspace_->create_stream(module_->variant(variant));
  streams_[variant]->activate();
  return *streams_[variant];
}

Accelerator& Executor::accelerator_of(size_t variant, const char* what) {
  if (Accelerator* accelerator = activate(variant).accelerator()) return *accelerator;
  if (module_->backend() == "cpu")
    refuse(std::string("the module is for a CPU, so it takes no ") + what);
  throw Error(ErrorKind::Unsupported,
              std::string("the module is for OpenCL, and only one for CUDA takes a ") + what +
                  "; bind host buffers and call onnxc_executor_run");
}

void Executor::check_buffer(Space space, size_t index, const void* data, size_t bytes,
                            Location location) {
  const auto tensor = [&](size_t variant) -> const TensorInfo& {
    return tensor_at(module_->variant(variant), space, index);
  };
  size_t variant = current_;
  for (size_t other = 0; !pinned_ && byte_size(tensor(variant)) != bytes; variant = other++) {
    if (other < streams_.size()) continue;
    std::vector<std::string> sizes;
    sizes.reserve(streams_.size());
    for (size_t i = 0; i < streams_.size(); ++i) {
      sizes.push_back(std::to_string(byte_size(tensor(i))) + " bytes as " + spell_type(tensor(i)));
    }
    refuse(Buffer{tensor(0), space, index, data}.name() + " takes " + join(sizes, " or ") +
           ", but the buffer has " + std::to_string(bytes));
  }
  const Buffer buffer = {tensor(variant), space, index, data};
  check_fit(buffer, bytes);
  if (location == Location::Device)
    check_on_device(buffer, accelerator_of(variant, "device buffer"));
}

bool Executor::inputs_fit(const Variant& variant) const {
  for (size_t i = 0; i < input_claims_.size(); ++i) {
    const Claim& claim = input_claims_[i];
    const TensorInfo& tensor = variant.inputs[i];
    if (claim.shape != nullptr ? claim.shape->shape != tensor.shape
                               : claim.bytes && *claim.bytes != byte_size(tensor)) {
      return false;
    }
  }
  return true;
}

size_t Executor::choose_variant() const {
  if (pinned_ || ready_) return current_;
  const std::vector<Variant>& variants = module_->variants();
  const auto fits = [this](const Variant& variant) { return inputs_fit(variant); };
  const auto fitting = std::count_if(variants.begin(), variants.end(), fits);
  if (fitting == 1) return std::find_if(variants.begin(), variants.end(), fits) - variants.begin();
  refuse("the inputs fit " + std::string(fitting == 0 ? "none" : "several") +
         " of the module's variants, which take " + spell_inputs(variants) +
         "; bind all inputs for one of them, and where sizes are equal call "
         "onnxc_executor_set_input_shape");
}

bool Executor::uses_host_memory() const {
  const auto any_on_host = [](const auto& bindings, const std::vector<Claim>& claims) {
    for (size_t i = 0; i < bindings.size(); ++i) {
      if (bindings[i].location == Location::Host && claims[i].bytes.value_or(0) != 0) return true;
    }
    return false;
  };
  return any_on_host(bindings_.inputs, input_claims_) ||
         any_on_host(bindings_.outputs, output_claims_);
}

bool Executor::has_queued_finding() const {
  return std::any_of(queued_variants_.begin(), queued_variants_.end(), [this](size_t variant) {
    const volatile int64_t* first = streams_[variant]->findings();
    return std::any_of(first, first + finding_count(module_->variant(variant)),
                       [](int64_t finding) { return finding != kNoFinding; });
  });
}

void Executor::enforce_checks() {
  const std::string failure = take_failure(module_->variant(current_), *streams_[current_]);
  if (!failure.empty()) throw Error(ErrorKind::InvalidInput, failure);
}

// Overlap is judged here rather than when binding: a caller who swaps an input with an output
// passes through a state in which they overlap.
Stream& Executor::ready_stream() {
  if (ready_) return *streams_[current_];
  current_ = prepare_variant();
  const Variant& variant = module_->variant(current_);
  const auto input = [&](size_t i) {
    return Buffer{variant.inputs[i], Space::Input, i, bindings_.inputs[i].data};
  };
  const auto output = [&](size_t i) {
    return Buffer{variant.outputs[i], Space::Output, i, bindings_.outputs[i].data};
  };
  for (size_t i = 0; i < variant.inputs.size(); ++i) check_bound(input(i), input_claims_[i].bytes);
  for (size_t i = 0; i < variant.outputs.size(); ++i) {
    check_bound(output(i), output_claims_[i].bytes);
    for (size_t j = 0; j < variant.inputs.size(); ++j) check_apart(output(i), input(j));
    for (size_t j = 0; j < i; ++j) check_apart(output(i), output(j));
  }
  ready_ = true;
  return *streams_[current_];
}

}  // namespace onnxc::runtime
