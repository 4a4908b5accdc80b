#include "runtime/interpreter.h"

#include <algorithm>
#include <cstring>

namespace onnxc::runtime {
namespace {

[[noreturn]] void reject_plan(const std::string& fault) {
  throw Error(ErrorKind::InvalidArtifact, "at these sizes, the plan " + fault +
                                              "; this is a bug in onnxc, so please report it");
}

std::string spell_finding(int64_t index, const std::string& rule) {
  return "the value " + std::to_string(index) + " is out of range: " + rule +
         "; check the data in the model's inputs";
}

void check_scratch(uint64_t bytes) {
  if (bytes <= UINT32_MAX) return;
  throw Error(ErrorKind::OutOfMemory, "cannot allocate " + std::to_string(bytes) +
                                          " bytes for each thread; use smaller inputs");
}

}  // namespace

// Every vector gets its room here, so that no run allocates unless it repeats a launch more often.
Interpreter::Interpreter(const Variant& variant, Workspace& workspace, Reserver& reserver,
                         States& states)
    : variant_(variant),
      workspace_(workspace),
      reserver_(reserver),
      states_(states),
      stream_(workspace.create_stream(variant)),
      is_straight_(is_straight(variant)),
      needs_host_(runtime::needs_host(variant)),
      registers_(variant),
      arenas_(variant.arena_bytes.size()) {
  for (const TensorInfo& input : variant.inputs) inputs_.push_back({input.shape});
  for (const TensorInfo& output : variant.outputs) outputs_.push_back({output.shape});
  for (const State& state : variant.states) present_states_.push_back({state.tensor.shape});
  next_states_ = present_states_;
  reservations_.arenas.resize(arenas_.size());
  needs_.reserve(inputs_.size() + outputs_.size() + arenas_.size());
  batch_.calls.reserve(variant.launches.size());
  batch_.operands.reserve(operand_count(variant));
  batch_.is_whole_run = is_straight_;
}

void Interpreter::activate() {
  prepared_version_.reset();
  for (size_t i = 0; i < arenas_.size(); ++i)
    reservations_.arenas[i] = {variant_.arena_bytes[i], 0};
  reservations_.scratch_bytes = variant_.thread_scratch_bytes;
  for (size_t i = 0; i < inputs_.size(); ++i)
    inputs_[i].bytes = largest_byte_size(variant_.inputs[i]).value_or(0);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs_[i].bytes = late_output(variant_, i) != nullptr
                            ? 0
                            : largest_byte_size(variant_.outputs[i]).value_or(0);
  }
  reserve_all(Reserver::Growth::Exact);
  if (variant_.plan) return;
  execute_all();
  stream_->expect(batch_);
  prepared_version_ = states_.version();
}

void Interpreter::prepare(const std::vector<Dimensions>& input_shapes) {
  const auto is_same = [](const Measured& old, const Dimensions& shape) {
    return old.shape == shape;
  };
  if (prepared_version_ == states_.version() &&
      std::equal(inputs_.begin(), inputs_.end(), input_shapes.begin(), is_same)) {
    return;
  }
  prepared_version_.reset();
  set_shapes(input_shapes);
  registers_.run_prologue(reservations_);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (late_output(variant_, i) == nullptr)
      outputs_[i].bytes = registers_.measure(variant_.outputs[i], outputs_[i].shape);
  }
  measure_states();
  reserve_all(Reserver::Growth::Ahead);
  if (is_straight_) execute_all();
  prepared_version_ = states_.version();
}

void Interpreter::set_shapes(const std::vector<Dimensions>& input_shapes) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    registers_.set_extents(variant_.inputs[i], input_shapes[i]);
    inputs_[i].bytes = registers_.measure(variant_.inputs[i], inputs_[i].shape);
  }
  for (size_t i = 0; i < variant_.states.size(); ++i) {
    const State& state = variant_.states[i];
    const States::Value& value = states_[i];
    registers_.set(state.fresh, value.fresh ? 1 : 0);
    if (value.fresh) {
      for (const OpenAxis& open : state.tensor.open_axes) registers_.set(open.extent, 0);
      continue;
    }
    try {
      check_shape(state.tensor, value.shape, "state");
    } catch (const Error& error) {
      throw Error(ErrorKind::InvalidInput, error.what() + std::string("; reset the state"));
    }
    registers_.set_extents(state.tensor, value.shape);
  }
}

void Interpreter::measure_states() {
  for (size_t i = 0; i < variant_.states.size(); ++i) {
    const State& state = variant_.states[i];
    Measured& present = present_states_[i];
    present.bytes = registers_.measure(state.tensor, present.shape);
    if (!states_[i].fresh && present.shape != states_[i].shape)
      reject_plan("changes the shape of the state '" + state.tensor.name + "' before it has run");
    uint64_t& bytes = reservations_.arenas[state.arena].bytes;
    bytes = std::max(bytes, present.bytes);
  }
}

void Interpreter::reserve_all(Reserver::Growth growth) {
  map_arenas();
  needs_.clear();
  for (size_t i = 0; i < arenas_.size(); ++i)
    needs_.push_back(
        {Space::Arena, arenas_[i].buffer, arenas_[i].bytes, reservations_.arenas[i].keep});
  for (size_t i = 0; i < variant_.states.size(); ++i) {
    const State& state = variant_.states[i];
    Need& own = needs_[state.arena];
    Need& next = needs_[state.next_arena];
    own.keep = states_[i].bytes;
    // The two buffers trade places after each run, so each must suit both arenas.
    own.bytes = next.bytes = std::max(own.bytes, next.bytes);
  }
  for (uint32_t i = 0; i < inputs_.size(); ++i)
    needs_.push_back({Space::Input, i, inputs_[i].bytes, 0, &variant_.inputs[i]});
  for (uint32_t i = 0; i < outputs_.size(); ++i)
    needs_.push_back({Space::Output, i, outputs_[i].bytes, 0, &variant_.outputs[i]});

  check_scratch(scratch_bytes_);
  if (variant_.plan) {
    reserver_.approve(*stream_, needs_.data(), needs_.data() + needs_.size(),
                      scratch_bytes_ * workspace_.threads());
  }
  for (const Need& need : needs_) Reserver::reserve(*stream_, need, growth);
  workspace_.reserve_scratch(scratch_bytes_);
}

void Interpreter::map_arenas() {
  reserved_bytes_ = 0;
  for (size_t i = 0; i < arenas_.size(); ++i) {
    arenas_[i] = {states_.buffer_of_arena(i), reservations_.arenas[i].bytes};
    reserved_bytes_ = saturating_sum(reserved_bytes_, arenas_[i].bytes);
  }
  for (size_t i = 0; i < variant_.states.size(); ++i)
    arenas_[variant_.states[i].arena].buffer = states_.buffer_of_state(i);
  scratch_bytes_ = reservations_.scratch_bytes;
}

std::optional<BufferRef> Interpreter::find(BufferRef range) const {
  uint64_t limit = 0;
  if (range.space == Space::Weights) {
    limit = workspace_.weights_bytes();
  } else if (range.space == Space::Counters) {
    if (variant_.counter_bytes == 0) return std::nullopt;
    limit = variant_.counter_bytes;
  } else if (range.space != Space::Arena) {
    const std::vector<Measured>& tensors = range.space == Space::Input ? inputs_ : outputs_;
    if (range.index >= tensors.size()) return std::nullopt;
    limit = tensors[range.index].bytes;
  } else {
    if (range.index >= arenas_.size()) return std::nullopt;
    limit = arenas_[range.index].bytes;
    range.index = arenas_[range.index].buffer;
  }
  if (!range_fits(range.offset, range.size, limit)) return std::nullopt;
  return range;
}

BufferRef Interpreter::locate(const ByteRange& range) const {
  const BufferRef wanted = registers_.resolve(range);
  if (const std::optional<BufferRef> found = find(wanted)) return *found;
  // Nothing touches an empty range, so its offset does no harm.
  if (wanted.size == 0) return *find({wanted.space, wanted.index, 0, 0});
  reject_plan("takes " + spell_range(wanted) + ", which is not that large");
}

template <typename Work>
void Interpreter::within_run(const Bindings& bindings, const Queueing& queueing,
                             const BufferRef& findings, Work work) {
  try {
    stream_->begin(bindings, queueing);
    work();
    stream_->finish(bindings, findings.size != 0 ? locate(findings) : findings);
  } catch (...) {
    stream_->abandon();
    throw;
  }
}

void Interpreter::run(const Bindings& bindings, const Queueing& queueing, LaunchTimes* times) {
  bindings_ = &bindings;
  times_ = times;
  within_run(bindings, queueing, variant_.findings, [&] {
    zero_fresh_states();
    if (!is_straight_) execute_all();
    submit(batch_);
  });
}

void Interpreter::zero_fresh_states() {
  for (size_t i = 0; i < present_states_.size(); ++i) {
    if (const uint64_t bytes = present_states_[i].bytes; states_[i].fresh && bytes != 0)
      stream_->fill({Space::Arena, states_.buffer_of_state(i), 0, bytes}, 0);
  }
}

void Interpreter::submit(const Batch& batch) {
  if (batch.calls.empty()) return;
  times_ != nullptr ? stream_->time(batch, *times_) : stream_->submit(batch);
}

void Interpreter::flush() {
  submit(batch_);
  batch_.calls.clear();
  batch_.operands.clear();
}

std::string Interpreter::take_failure() {
  std::string message;
  if (finding_count(variant_) == 0) return message;
  volatile int64_t* finding = stream_->findings();
  for (const IndexCheck& check : variant_.checks) {
    for (uint32_t i = 0; i < check.findings; ++i, ++finding) {
      const int64_t index = *finding;
      if (index == kNoFinding) continue;
      *finding = kNoFinding;
      if (message.empty()) message = spell_finding(index, check.rule);
    }
  }
  return message;
}

BufferRef Interpreter::measure_late_output(const LateOutput& late, Dimensions& shape) const {
  const TensorInfo& tensor = variant_.outputs[late.output];
  const uint64_t bytes = registers_.measure(tensor, shape);
  const BufferRef range = locate(late.range);
  if (range.size != bytes) reject_plan("gives the output '" + tensor.name + "' two sizes");
  return range;
}

bool Interpreter::can_replace_arena(const LateOutput& late, uint64_t bytes) const {
  const uint32_t arena = late.range.index;
  const auto holds_state = [&](const State& state) {
    return state.arena == arena || state.next_arena == arena;
  };
  const auto holds_other = [&](const LateOutput& other) {
    return &other != &late && other.range.index == arena;
  };
  const std::vector<LateOutput>& all = variant_.plan->late_outputs;
  return bytes >= arenas_[arena].bytes && std::none_of(all.begin(), all.end(), holds_other) &&
         std::none_of(variant_.states.begin(), variant_.states.end(), holds_state);
}

void Interpreter::advance_states() {
  for (size_t i = 0; i < next_states_.size(); ++i) {
    const State& state = variant_.states[i];
    Measured& next = next_states_[i];
    for (size_t axis = 0; axis < next.shape.size(); ++axis)
      next.shape[axis] = registers_[state.next_shape[axis]];
    next.bytes = byte_size(state.tensor.type, next.shape).value_or(UINT64_MAX);
    if (next.bytes > arenas_[state.next_arena].bytes)
      reject_plan("has no room for the state '" + state.tensor.name + "'");
  }
  for (size_t i = 0; i < next_states_.size(); ++i) {
    states_.replace(i, next_states_[i].shape, next_states_[i].bytes,
                    arenas_[variant_.states[i].next_arena].buffer);
  }
}

void Interpreter::run_launches(const Bindings& bindings, size_t first, size_t end) {
  if (!is_straight_) {
    throw Error(ErrorKind::Unsupported,
                "the model's launches depend on its data, so they cannot be run one by one");
  }
  Batch part = {{}, batch_.operands};
  std::copy_if(batch_.calls.begin(), batch_.calls.end(), std::back_inserter(part.calls),
               [&](const Call& call) { return call.launch >= first && call.launch < end; });
  times_ = nullptr;
  within_run(bindings, {}, {}, [&] {
    if (first == 0) zero_fresh_states();
    submit(part);
  });
}

KernelTimer* Interpreter::timer(const Bindings& bindings) {
  if (!is_straight_) return nullptr;
  stream_->begin(bindings, {});
  zero_fresh_states();
  return stream_->timer(batch_);
}

void Interpreter::fill_writable(const Bindings& bindings, uint8_t value) {
  within_run(bindings, {}, {}, [&] {
    const auto fill = [&](const BufferRef& range) {
      if (range.size != 0) stream_->fill(range, value);
    };
    for (size_t i = 0; i < arenas_.size(); ++i) {
      const auto holds_state = [&](const State& state) { return state.arena == i; };
      if (std::none_of(variant_.states.begin(), variant_.states.end(), holds_state))
        fill({Space::Arena, arenas_[i].buffer, 0, arenas_[i].bytes});
    }
    for (uint32_t i = 0; i < outputs_.size(); ++i) fill({Space::Output, i, 0, outputs_[i].bytes});
  });
  workspace_.fill_scratch(value);
}

void Interpreter::execute_all() {
  map_arenas();
  batch_.calls.clear();
  batch_.operands.clear();
  if (variant_.plan) return execute(variant_.plan->steps);
  for (uint32_t index = 0; index < variant_.launches.size(); ++index) execute(step::Launch{index});
}

void Interpreter::execute(const std::vector<Step>& steps) {
  for (const Step& one : steps)
    std::visit([this](const auto& action) { this->execute(action); }, one.action);
}

void Interpreter::execute(const step::Reserve& reserve) {
  Arena& arena = arenas_[reserve.arena];
  Need need = {Space::Arena, arena.buffer, registers_.count(reserve.bytes),
               registers_.count(reserve.keep)};
  if (need.bytes <= arena.bytes) return;
  for (size_t i = 0; i < present_states_.size(); ++i) {
    if (variant_.states[i].arena == reserve.arena)
      need.keep = std::max(need.keep, present_states_[i].bytes);
  }
  reserver_.approve(*stream_, &need, &need + 1, reserved_bytes_ - arena.bytes);
  if (need.bytes > stream_->capacity(Space::Arena, arena.buffer)) {
    flush();
    Reserver::reserve(*stream_, need, Reserver::Growth::Ahead);
  }
  reserved_bytes_ += need.bytes - arena.bytes;
  arena.bytes = need.bytes;
}

void Interpreter::execute(const step::ReserveScratch& reserve) {
  const uint64_t bytes = registers_.count(reserve.bytes);
  if (bytes <= scratch_bytes_) return;
  check_scratch(bytes);
  reserver_.approve(*stream_, nullptr, nullptr, reserved_bytes_ + bytes * workspace_.threads());
  workspace_.reserve_scratch(bytes);
  scratch_bytes_ = bytes;
}

void Interpreter::execute(const step::Launch& start) {
  const Launch& launch = variant_.launches[start.index];
  Call call = {start.index, {}, 0};
  uint64_t blocks = 1;
  for (size_t axis = 0; axis < call.grid.size(); ++axis) {
    const uint64_t extent = registers_.count(launch.grid[axis]);
    if (extent == 0) return;
    call.grid[axis] = static_cast<uint32_t>(extent);
    if (__builtin_mul_overflow(blocks, extent, &blocks)) blocks = UINT64_MAX;
  }
  if (blocks > workspace_.most_blocks(launch)) {
    throw Error(ErrorKind::InvalidInput,
                "kernel '" + launch.kernel + "' would need " + std::to_string(blocks) +
                    " blocks, more than a launch can have; use smaller inputs");
  }
  if (!launch.repeat) return add_call(call);
  const auto count = static_cast<int64_t>(registers_.count(launch.repeat->count));
  for (int64_t repetition = 0; repetition < count; ++repetition) {
    add_call(call);
    batch_.operands[batch_.calls.back().first_operand + launch.repeat->argument] = repetition;
  }
}

void Interpreter::add_call(Call call) {
  const Launch& launch = variant_.launches[call.launch];
  // Only a loop or a repetition can fill the batch.
  if (!is_straight_ &&
      (batch_.calls.size() == batch_.calls.capacity() ||
       batch_.operands.size() + launch.arguments.size() > batch_.operands.capacity())) {
    flush();
  }
  call.first_operand = batch_.operands.size();
  for (const Argument& argument : launch.arguments) {
    if (const auto* range = std::get_if<ByteRange>(&argument)) {
      batch_.operands.emplace_back(locate(*range));
    } else {
      batch_.operands.emplace_back(registers_[std::get<Size>(argument)]);
    }
  }
  batch_.calls.push_back(call);
}

void Interpreter::execute(const step::Read& read) {
  const BufferRef range = locate(read.from);
  uint8_t bytes[sizeof(int64_t)] = {};
  if (range.space == Space::Input && bindings_->inputs[range.index].location == Location::Host) {
    const auto* input = static_cast<const uint8_t*>(bindings_->inputs[range.index].data);
    std::copy_n(input + range.offset, range.size, bytes);
  } else {
    flush();
    stream_->read(range, bytes);
  }
  int64_t value = 0;
  std::memcpy(&value, bytes, sizeof value);
  registers_.set(read.to, read.type == ReadType::Bool && value != 0 ? 1 : value);
}

void Interpreter::execute(const step::Copy& copy) {
  const BufferRef from = locate(copy.from);
  const BufferRef to = locate(copy.to);
  const bool overlap = from.space == to.space && from.index == to.index &&
                       from.offset < to.offset + to.size && to.offset < from.offset + from.size;
  if (from.size != to.size || overlap)
    reject_plan("copies " + spell_range(from) + " to " + spell_range(to));
  if (from.size == 0) return;
  flush();
  stream_->copy(from, to);
}

void Interpreter::execute(const step::If& branch) {
  execute(registers_[branch.condition] != 0 ? branch.then_steps : branch.else_steps);
}

void Interpreter::execute(const step::While& loop) {
  while (registers_[loop.condition] != 0) execute(loop.body);
}

void Interpreter::execute(const step::Check& check) {
  BufferRef rest = locate(check.findings);
  flush();
  std::array<int64_t, 512> findings = {};
  while (rest.size >= sizeof kNoFinding) {
    const size_t count = std::min<uint64_t>(rest.size / sizeof kNoFinding, findings.size());
    const uint64_t bytes = count * sizeof kNoFinding;
    stream_->read({rest.space, rest.index, rest.offset, bytes}, findings.data());
    for (size_t i = 0; i < count; ++i) {
      if (findings[i] != kNoFinding)
        throw Error(ErrorKind::InvalidInput, spell_finding(findings[i], check.rule));
    }
    rest.offset += bytes;
    rest.size -= bytes;
  }
}

}  // namespace onnxc::runtime
