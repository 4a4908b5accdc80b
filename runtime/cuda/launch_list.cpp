#include "runtime/cuda/launch_list.h"

#include <algorithm>

namespace onnxc::runtime::cuda {

LaunchList::LaunchList(const Context& context, const Kernels& kernels, DevicePointer weights,
                       const Variant& variant)
    : context_(context), variant_(variant), weights_(weights) {
  size_t most_arguments = 0;
  for (const Launch& launch : variant.launches) {
    functions_.push_back(kernels.function(launch));
    most_arguments = std::max(most_arguments, launch.arguments.size());
  }
  values_.resize(most_arguments);
  for (uint64_t& value : values_) arguments_.push_back(&value);
}

void LaunchList::launch(size_t index, const Addresses& addresses, StreamHandle stream) {
  start(index, call_of(index, addresses, nullptr, 0), stream);
}

void LaunchList::start(size_t index, const KernelCall& call, StreamHandle stream) const {
  if (block_count(variant_.launches[index]) == 0) return;
  const Status status = api().launch_kernel(call.function, call.grid[0], call.grid[1], call.grid[2],
                                            call.block[0], call.block[1], call.block[2],
                                            call.shared_bytes, stream, call.arguments, call.extra);
  if (status != Status::Success)
    throw failure(status, "launch kernel '" + variant_.launches[index].kernel + "'");
}

void LaunchList::launch_all(const Addresses& addresses, StreamHandle stream) {
  for (size_t index = 0; index < functions_.size(); ++index) launch(index, addresses, stream);
}

Recording LaunchList::record(const Addresses& addresses, uint32_t repeats,
                             const ColdWeights* cold_weights) {
  return {build_graph(addresses, repeats, cold_weights), addresses, repeats, cold_weights};
}

void LaunchList::replay(const Recording& recording, StreamHandle stream) {
  if (recording.graph && api().launch_graph(recording.graph.get(), stream) == Status::Success)
    return;
  for (uint32_t run = 0; run < recording.repeats; ++run) {
    for (size_t index = 0; index < functions_.size(); ++index)
      start(index, call_of(index, recording.addresses, recording.cold_weights, run), stream);
  }
}

KernelCall LaunchList::call_of(size_t index, const Addresses& addresses,
                               const ColdWeights* cold_weights, uint32_t run) {
  const Launch& launch = variant_.launches[index];
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const auto* buffer = std::get_if<BufferRef>(&launch.arguments[i]);
    if (buffer == nullptr) {
      values_[i] = std::get<int64_t>(launch.arguments[i]);
    } else if (cold_weights != nullptr && cold_weights->holds(*buffer)) {
      values_[i] = cold_weights->address_of(*buffer, run);
    } else {
      values_[i] = start_of(*buffer, addresses) + buffer->offset;
    }
  }
  return {functions_[index], launch.grid, launch.block, static_cast<unsigned>(launch.shared_bytes),
          arguments_.data(), nullptr};
}

DevicePointer LaunchList::start_of(const BufferRef& buffer, const Addresses& addresses) const {
  switch (buffer.space) {
    case Space::Input: return addresses[buffer.index];
    case Space::Output: return addresses[variant_.inputs.size() + buffer.index];
    case Space::Arena:
      return addresses[variant_.inputs.size() + variant_.outputs.size() + buffer.index];
    case Space::Weights: break;
  }
  return weights_;
}

/// Builds the graph node by node, and not by capturing a stream: while any stream is captured, in
/// whatever mode, cudaDeviceSynchronize fails in all of the caller's threads.
OwnedGraphExec LaunchList::build_graph(const Addresses& addresses, uint32_t repeats,
                                       const ColdWeights* cold_weights) {
  OwnedGraphExec executable(context_);
  OwnedGraph graph(context_);
  if (!api().has_graphs || api().create_graph(graph.out(), 0) != Status::Success) return executable;
  GraphNodeHandle last = nullptr;
  for (size_t i = 0; i < repeats * functions_.size(); ++i) {
    const size_t index = i % functions_.size();
    if (block_count(variant_.launches[index]) == 0) continue;
    const KernelCall call = call_of(index, addresses, cold_weights, i / functions_.size());
    GraphNodeHandle before = last;
    const bool follows = before != nullptr;
    if (api().add_kernel_node(&last, graph.get(), follows ? &before : nullptr, follows ? 1 : 0,
                              &call) != Status::Success) {
      return executable;
    }
  }
  if (last != nullptr) api().instantiate_graph(executable.out(), graph.get(), nullptr, nullptr, 0);
  return executable;
}

}  // namespace onnxc::runtime::cuda
