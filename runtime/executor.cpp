#include "runtime/executor.h"

#include <algorithm>
#include <string>

namespace onnxc::runtime {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(ErrorKind::InvalidArgument, reason);
}

/// A caller's buffer, and the input or output that it is meant for.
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

std::string spell_type(const TensorInfo& tensor) {
  std::string extents;
  for (const int64_t extent : tensor.shape) {
    extents += (extents.empty() ? "" : ", ") + std::to_string(extent);
  }
  return std::string(name_of(tensor.type)) + "[" + extents + "]";
}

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

Accelerator& accelerator_for(Stream& stream, const char* what) {
  if (Accelerator* accelerator = stream.accelerator()) return *accelerator;
  refuse(std::string("the module is for a CPU, so it takes no ") + what);
}

/// A kernel that met either fault would take the whole process's use of the GPU with it.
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

void check_bound(const Buffer& buffer) {
  if (buffer.data == nullptr && byte_size(buffer.tensor) != 0) {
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
      stream_(module_->program().create_stream(module_->variant(), options)) {
  bindings_.inputs.resize(module_->variant().inputs.size());
  bindings_.outputs.resize(module_->variant().outputs.size());
}

void Executor::bind_input(size_t index, const void* data, size_t bytes, Location location) {
  check_buffer(Space::Input, index, data, bytes, location);
  bindings_.inputs[index] = {data, location};
  bindings_checked_ = false;
}

void Executor::bind_output(size_t index, void* data, size_t bytes, Location location) {
  check_buffer(Space::Output, index, data, bytes, location);
  bindings_.outputs[index] = {data, location};
  bindings_checked_ = false;
}

void Executor::run() {
  check_bindings();
  stream_->run(bindings_);
}

void Executor::run_in_queue(void* queue) {
  Accelerator& accelerator = accelerator_for(*stream_, "stream");
  check_bindings();
  accelerator.run_in_queue(bindings_, queue);
}

KernelTimer* Executor::prepare_kernel_timer() {
  check_bindings();
  stream_->begin(bindings_);
  return stream_->accelerator();
}

void Executor::run_launch(size_t index) {
  if (index >= module_->variant().launches.size()) {
    refuse("there is no launch " + std::to_string(index));
  }
  check_bindings();
  stream_->begin(bindings_);
  stream_->launch(index);
  stream_->finish(bindings_);
}

void Executor::poison() {
  check_bindings();
  stream_->fill_writable(bindings_, 0xFF);
}

void Executor::check_buffer(Space space, size_t index, const void* data, size_t bytes,
                            Location location) {
  const Buffer buffer = {tensor_at(module_->variant(), space, index), space, index, data};
  check_fit(buffer, bytes);
  if (location == Location::Device)
    check_on_device(buffer, accelerator_for(*stream_, "device buffer"));
}

// Overlap is judged here rather than when binding: a caller who swaps an input with an output
// passes through a state in which they overlap.
void Executor::check_bindings() {
  if (bindings_checked_) return;
  const Variant& variant = module_->variant();
  const auto input = [&](size_t i) {
    return Buffer{variant.inputs[i], Space::Input, i, bindings_.inputs[i].data};
  };
  const auto output = [&](size_t i) {
    return Buffer{variant.outputs[i], Space::Output, i, bindings_.outputs[i].data};
  };
  for (size_t i = 0; i < variant.inputs.size(); ++i) check_bound(input(i));
  for (size_t i = 0; i < variant.outputs.size(); ++i) {
    check_bound(output(i));
    for (size_t j = 0; j < variant.inputs.size(); ++j) check_apart(output(i), input(j));
    for (size_t j = 0; j < i; ++j) check_apart(output(i), output(j));
  }
  bindings_checked_ = true;
}

}  // namespace onnxc::runtime
