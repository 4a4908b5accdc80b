#include "runtime/opencl/working_memory.h"

#include "runtime/support/memory.h"

namespace onnxc::runtime::opencl {

void add_used_spans(const Variant& variant, const BufferRef& whole, std::vector<Span>& spans) {
  const auto add = [&](const ByteRange* range) {
    if (range == nullptr || range->space != whole.space || range->index != whole.index) return;
    const uint64_t begin = range->offset.is_register() ? 0 : range->offset.constant();
    const bool is_fixed = !range->offset.is_register() && !range->size.is_register();
    spans.push_back({begin, is_fixed ? begin + range->size.constant() : whole.size});
  };
  for (const Launch& launch : variant.launches) {
    for (const Argument& argument : launch.arguments) add(std::get_if<ByteRange>(&argument));
  }
  const ByteRange findings = variant.findings;
  add(&findings);
  if (!variant.plan) return;
  for_each_step(variant.plan->steps, [&](const Step& one) {
    if (const auto* read = std::get_if<step::Read>(&one.action)) add(&read->from);
    if (const auto* copy = std::get_if<step::Copy>(&one.action)) add(&copy->from);
    if (const auto* check = std::get_if<step::Check>(&one.action)) add(&check->findings);
  });
}

WorkingMemory::WorkingMemory(const Resident& resident, const Variant& variant, Storages& storages)
    : resident_(resident), variant_(variant), storages_(storages) {
  if (variant.plan) return;
  for (const TensorInfo& input : variant.inputs) add(Space::Input, byte_size(input));
  for (const TensorInfo& output : variant.outputs) add(Space::Output, byte_size(output));
  for (const uint64_t bytes : variant.arena_bytes) add(Space::Arena, bytes);
}

void WorkingMemory::add(Space space, std::optional<uint64_t> fixed_bytes) {
  constexpr std::array kFlags = {kBufferReadOnly | kBufferHostVisible,
                                 kBufferReadWrite | kBufferHostVisible, kBufferReadWrite};
  std::vector<SplitBuffer>& buffers = spaces_[size_t(space)];
  const auto index = static_cast<uint32_t>(buffers.size());
  Storage& storage = storages_.of[{space, index}];
  const std::string name = runtime::name_of(space) + (" " + std::to_string(index));
  if (!fixed_bytes) {
    buffers.emplace_back(resident_.device, storage, kFlags[size_t(space)], name);
    return;
  }
  std::vector<Span> used;
  add_used_spans(variant_, {space, index, 0, *fixed_bytes}, used);
  buffers.emplace_back(resident_.device, storage, kFlags[size_t(space)], *fixed_bytes,
                       std::move(used), name);
}

uint64_t WorkingMemory::capacity(Space space, uint32_t index) {
  while (spaces_[size_t(space)].size() <= index) add(space, std::nullopt);
  return at(space, index).capacity();
}

void WorkingMemory::grow(QueueHandle queue, const Need& need) {
  ++storages_.generation;
  at(need.space, need.index).grow(queue, need.bytes, need.keep);
}

BufferOffset WorkingMemory::locate(const BufferRef& range) const {
  if (range.size != 0) return at(range.space, range.index).locate(range);
  return {resident_.placeholder, static_cast<uint32_t>(range.offset % kBufferAlignment)};
}

void WorkingMemory::fill(QueueHandle queue, uint8_t value) const {
  for (const std::vector<SplitBuffer>& buffers : spaces_) {
    for (const SplitBuffer& buffer : buffers) buffer.fill(queue, {0, buffer.capacity()}, value);
  }
}

}  // namespace onnxc::runtime::opencl
