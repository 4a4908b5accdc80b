#include "runtime/executor.h"

#include <algorithm>
#include <string>

#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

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

/// The size of an open tensor is known only once all shapes are, so `Ports::complete` checks that.
bool may_have_size(const TensorInfo& tensor, uint64_t bytes) {
  return !tensor.open_axes.empty() || byte_size(tensor) == bytes;
}

void check_address(const Port& port, const void* data) {
  if (data == nullptr) refuse_call("the buffer for " + port.name() + " is null");
  const size_t alignment = element_bytes(port.tensor.type);
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) {
    refuse_call("the buffer for " + port.name() + " must be aligned to " +
                std::to_string(alignment) + " bytes, the size of its elements");
  }
}

/// Refuses a device buffer that is misaligned or unreachable. A kernel that met either fault would
/// make the GPU unusable for the whole process.
void check_on_device(const Port& port, ByteView buffer, const Accelerator& accelerator) {
  if (buffer.empty()) return;
  if (reinterpret_cast<uintptr_t>(buffer.data()) % kDeviceBufferAlignment != 0) {
    refuse_call("the device buffer for " + port.name() + " must be aligned to " +
                std::to_string(kDeviceBufferAlignment) + " bytes");
  }
  if (!accelerator.can_address(buffer.data(), buffer.size())) {
    refuse_call("the device buffer for " + port.name() + " is not " +
                std::to_string(buffer.size()) +
                " bytes of the GPU's memory; allocate it there, or bind it as a host buffer");
  }
}

}  // namespace

void check_index(const char* noun, size_t index, size_t count) {
  if (index < count) return;
  refuse_call(std::string("there is no ") + noun + " " + std::to_string(index) +
              ": the module has " + std::to_string(count) + ", counted from 0");
}

const TensorInfo& tensor_at(const Variant& variant, Space space, size_t index) {
  const std::vector<TensorInfo>& tensors = space == Space::Input ? variant.inputs : variant.outputs;
  check_index(name_of(space), index, tensors.size());
  return tensors[index];
}

const State& state_at(const Variant& variant, size_t index) {
  check_index("state", index, variant.states.size());
  return variant.states[index];
}

Executor::Executor(std::shared_ptr<const Module> module, const ExecutorOptions& options)
    : module_(std::move(module)),
      workspace_(module_->program().create_workspace(options)),
      reserver_(*workspace_),
      states_(module_->variants()),
      ports_(module_->variants(), *workspace_),
      interpreters_(module_->variants().size()),
      state_copies_(module_->variant(0).states.size()) {
  // With room reserved here, no run allocates.
  queued_variants_.reserve(interpreters_.size());
  for (const TensorInfo& input : module_->variant(0).inputs)
    given_shape_.reserve(input.shape.size());
  if (interpreters_.size() == 1) pin_variant(0);
}

void Executor::pin_variant(size_t index) {
  const Variant& variant = module_->variant(index);
  activate(index);
  current_ = index;
  pinned_ = true;
  ports_.unbind_all(variant);
  ready_ = has_outputs_ = false;
}

void Executor::set_input_shape(size_t index, const int64_t* shape, size_t rank) {
  given_shape_.assign(shape, shape + rank);
  const auto takes_it = [&](const Variant& variant) {
    return takes_shape(tensor_at(variant, Space::Input, index), given_shape_);
  };
  const std::vector<Variant>& variants = module_->variants();
  if (pinned_) {
    check_shape(tensor_at(variants[current_], Space::Input, index), given_shape_, "input");
  } else if (std::none_of(variants.begin(), variants.end(), takes_it)) {
    refuse_call("input " + std::to_string(index) + " cannot have the shape [" +
                join_numbers(given_shape_) + "]: the module takes " + spell_inputs(variants));
  }
  ports_.set_input_shape(index, given_shape_);
  ready_ = false;
}

template <typename Work>
void Executor::deactivate_on_failure(Work work) {
  try {
    work();
  } catch (...) {
    active_.reset();
    ready_ = false;
    throw;
  }
}

size_t Executor::prepare_variant() {
  const size_t chosen = choose_variant();
  const std::vector<Dimensions>& shapes = ports_.input_shapes(module_->variant(chosen));
  Interpreter& interpreter = activate(chosen);
  deactivate_on_failure([&] { interpreter.prepare(shapes); });
  return chosen;
}

const Interpreter::Measured& Executor::measure_output(size_t index) {
  tensor_at(module_->variant(current_), Space::Output, index);
  return interpreters_[prepare_variant()]->output(index);
}

void Executor::bind_input(size_t index, const void* data, size_t bytes, Location location) {
  const TensorInfo& tensor = check_buffer(Space::Input, index, data, bytes, location);
  ports_.bind_input(index, {data, location, bytes}, tensor.type);
  ready_ = false;
}

void Executor::bind_output(size_t index, void* data, size_t bytes, Location location) {
  check_buffer(Space::Output, index, data, bytes, location);
  ports_.bind_output(index, {data, location, bytes});
  ready_ = false;
}

void Executor::own_output(size_t index) {
  tensor_at(module_->variant(current_), Space::Output, index);
  ports_.own_output(index);
  ready_ = false;
}

void Executor::discard_outputs() {
  has_outputs_ = false;
  ports_.return_buffers();
}

void Executor::run() {
  discard_outputs();
  ready();
  if (!queued_variants_.empty()) wait();
  conclude(execute(std::nullopt, /*waits=*/true));
}

void Executor::run_unchecked(LaunchTimes* times) {
  discard_outputs();
  Interpreter& interpreter = ready();
  execute(std::nullopt, /*waits=*/true, times);
  ports_.collect_outputs(interpreter);
}

void Executor::run_in_queue(void* queue) {
  discard_outputs();
  accelerator_of(choose_variant(), "stream");
  const bool waits = ready().needs_host() || ports_.uses_host_memory();
  if (waits ? !queued_variants_.empty() : has_queued_finding()) wait();
  if (!waits && finding_count(module_->variant(current_)) != 0 &&
      std::count(queued_variants_.begin(), queued_variants_.end(), current_) == 0) {
    queued_variants_.push_back(current_);
  }
  conclude(execute(queue, waits));
}

std::string Executor::execute(std::optional<void*> queue, bool waits, LaunchTimes* times) {
  Interpreter& interpreter = *interpreters_[current_];
  deactivate_on_failure([&] { interpreter.run(ports_.bindings(), {queue, waits}, times); });
  return waits ? interpreter.take_failure() : std::string();
}

// The states advance last, so that any failure leaves them as they were.
void Executor::conclude(const std::string& failure) {
  if (!failure.empty()) throw Error(ErrorKind::InvalidInput, failure);
  Interpreter& interpreter = *interpreters_[current_];
  ports_.collect_outputs(interpreter);
  const uint64_t version = states_.version();
  interpreter.advance_states();
  if (states_.version() != version) ready_ = false;
  has_outputs_ = true;
}

void Executor::wait() {
  workspace_->wait_for_queued_runs();
  std::string first;
  for (const size_t variant : queued_variants_) {
    std::string failure = interpreters_[variant]->take_failure();
    if (first.empty()) first = std::move(failure);
  }
  if (!first.empty())
    throw Error(ErrorKind::InvalidInput, "in an earlier run on a stream, " + first);
}

TensorView Executor::output(size_t index) const {
  const ElementType type = tensor_at(module_->variant(current_), Space::Output, index).type;
  if (!has_outputs_) refuse_call("there are no outputs until a run has succeeded");
  return ports_.output(index, type);
}

void Executor::reset_states() {
  states_.reset();
  ready_ = false;
}

size_t Executor::variant_for_state(size_t index, const Dimensions* shape) const {
  const auto suits = [&](size_t variant) {
    const TensorInfo& tensor = state_at(module_->variant(variant), index).tensor;
    return module_->is_runnable(variant) && (shape == nullptr || takes_shape(tensor, *shape));
  };
  for (size_t variant = 0; !suits(current_) && !pinned_ && variant < interpreters_.size();
       ++variant)
    if (suits(variant)) return variant;
  return current_;
}

TensorView Executor::state(size_t index) {
  Interpreter& interpreter = activate(variant_for_state(index, nullptr));
  const State& state = interpreter.variant().states[index];
  StateCopy& copy = state_copies_[index];
  states_.read(interpreter.stream(), index, state, copy.shape, copy.data);
  return {state.tensor.type, copy.shape, copy.data};
}

void Executor::set_state(size_t index, const int64_t* shape, size_t rank, ByteView data) {
  given_shape_.assign(shape, shape + rank);
  const size_t variant = variant_for_state(index, &given_shape_);
  const State& state = module_->variant(variant).states[index];
  check_shape(state.tensor, given_shape_, "state");
  if (const TensorInfo sized = {state.tensor.name, state.tensor.type, given_shape_};
      byte_size(sized) != data.size()) {
    refuse_call("the state '" + sized.name + "' is to be " + spell_type(sized) + ", which takes " +
                std::to_string(byte_size(sized)) + " bytes, but the buffer has " +
                std::to_string(data.size()));
  }
  Stream& stream = activate(variant).stream();
  ready_ = false;
  deactivate_on_failure(
      [&] { states_.write(stream, reserver_, index, state, given_shape_, data); });
}

void Executor::run_launches(size_t first, size_t end) {
  Interpreter& interpreter = ready();
  if (const size_t count = interpreter.variant().launches.size(); first > end || end > count) {
    refuse_call("there are no launches from " + std::to_string(first) + " up to " +
                std::to_string(end) + ": the variant has " + std::to_string(count));
  }
  interpreter.run_launches(ports_.bindings(), first, end);
}

Bytes Executor::read(const BufferRef& range) {
  Interpreter& interpreter = ready();
  const std::optional<BufferRef> found = interpreter.find(range);
  if (!found || (range.space != Space::Arena && range.space != Space::Output))
    refuse_call("cannot read " + spell_range(range) + ": they lie in no arena or output");
  if (range.space == Space::Output) {
    const auto* start =
        static_cast<const uint8_t*>(ports_.bindings().outputs[range.index].data) + range.offset;
    return {start, start + range.size};
  }
  Bytes bytes(range.size);
  if (!bytes.empty()) interpreter.stream().read(*found, bytes.data());
  return bytes;
}

LaunchTimes Executor::time_launches() {
  LaunchTimes times = {std::vector<uint64_t>(ready().variant().launches.size())};
  run_unchecked(&times);
  return times;
}

Interpreter& Executor::activate(size_t variant) {
  std::unique_ptr<Interpreter>& interpreter = interpreters_[variant];
  if (active_ == variant) return *interpreter;
  active_.reset();
  ready_ = false;
  module_->check_runnable(variant);
  if (!interpreter) {
    interpreter =
        std::make_unique<Interpreter>(module_->variant(variant), *workspace_, reserver_, states_);
  }
  interpreter->activate();
  active_ = variant;
  return *interpreter;
}

Accelerator& Executor::accelerator_of(size_t variant, const char* what) {
  if (Accelerator* accelerator = activate(variant).stream().accelerator()) return *accelerator;
  if (module_->backend() == "cpu")
    refuse_call(std::string("the module is for a CPU, so it takes no ") + what);
  throw Error(ErrorKind::Unsupported,
              std::string("the module is for OpenCL, and only one for CUDA takes a ") + what +
                  "; bind host buffers and call onnxc_executor_run");
}

const TensorInfo& Executor::check_buffer(Space space, size_t index, const void* data, size_t bytes,
                                         Location location) {
  const auto tensor = [&](size_t variant) -> const TensorInfo& {
    return tensor_at(module_->variant(variant), space, index);
  };
  size_t variant = current_;
  for (size_t other = 0; !pinned_ && !may_have_size(tensor(variant), bytes); variant = other++) {
    if (other < interpreters_.size()) continue;
    std::vector<std::string> sizes;
    sizes.reserve(interpreters_.size());
    for (size_t i = 0; i < interpreters_.size(); ++i) {
      sizes.push_back(std::to_string(byte_size(tensor(i))) + " bytes as " + spell_type(tensor(i)));
    }
    refuse_call(Port{tensor(0), space, index}.name() + " takes " + join(sizes, " or ") +
                ", but the buffer has " + std::to_string(bytes));
  }
  const Port port = {tensor(variant), space, index};
  if (!may_have_size(port.tensor, bytes)) port.refuse_size(port.tensor.shape, bytes);
  if (bytes != 0) check_address(port, data);
  if (location == Location::Device)
    check_on_device(port, {data, bytes}, accelerator_of(variant, "device buffer"));
  return port.tensor;
}

size_t Executor::choose_variant() {
  if (pinned_ || ready_) return current_;
  const std::vector<Variant>& variants = module_->variants();
  const auto fits = [this](const Variant& variant) { return ports_.inputs_fit(variant); };
  const auto fitting = std::count_if(variants.begin(), variants.end(), fits);
  if (fitting == 1) return std::find_if(variants.begin(), variants.end(), fits) - variants.begin();
  refuse_call("the inputs fit " + std::string(fitting == 0 ? "none" : "several") +
              " of the module's variants, which take " + spell_inputs(variants) +
              "; bind all inputs for one of them, and where sizes do not tell call "
              "onnxc_executor_set_input_shape");
}

bool Executor::has_queued_finding() const {
  return std::any_of(queued_variants_.begin(), queued_variants_.end(), [this](size_t variant) {
    const volatile int64_t* first = interpreters_[variant]->stream().findings();
    return std::any_of(first, first + finding_count(module_->variant(variant)),
                       [](int64_t finding) { return finding != kNoFinding; });
  });
}

Interpreter& Executor::ready() {
  if (!ready_) {
    current_ = prepare_variant();
    ports_.complete(*interpreters_[current_]);
    ready_ = true;
  }
  return *interpreters_[current_];
}

}  // namespace onnxc::runtime
