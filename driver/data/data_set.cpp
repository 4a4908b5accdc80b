#include "driver/data/data_set.h"

#include <algorithm>
#include <cmath>

#include "driver/artifact/loaded_model.h"
#include "driver/artifact/tensor_info.h"
#include "driver/data/list_samples.h"
#include "ir/sizes.h"
#include "runtime/support/error.h"
#include "support/progress_bar.h"
#include "support/quote.h"

namespace onnxc {
namespace {

using runtime::HostTensor;
using runtime::SavedTensor;

/// Returns the graph without its nodes and weights, as a first run sees it: without its states.
Graph interface_of(const Graph& graph) {
  Graph interface{.requirements = graph.requirements};
  SizeValues first_sizes;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorType& type = graph.type(graph.inputs[i].value);
    const auto state = std::ranges::find(graph.states, i, &State::input);
    if (state == graph.states.end()) {
      interface.inputs.push_back({graph.inputs[i].name, interface.values.add({type})});
      continue;
    }
    for (int axis = 0; axis < type.rank(); ++axis)
      if (const SizeSymbol* symbol = type.shape[axis].as_symbol();
          symbol != nullptr && type.shape[axis] != state->first_shape[axis])
        first_sizes[symbol->id] = state->first_shape[axis];
  }
  return substitute(std::move(interface), first_sizes);
}

runtime::Variant variant_with_inputs_of(const Graph& graph) {
  runtime::Variant variant;
  for (const Port& input : graph.inputs)
    variant.inputs.push_back(to_tensor_info(input.name, {graph.type(input.value)}));
  return variant;
}

/// Attention takes a mask that is added to its scores, with minus infinity for what it must not
/// see.
bool is_additive_mask(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i)
    if (const double value = tensor.float_at(i); value != 0 && value != -INFINITY) return false;
  return true;
}

void require_finite(const Tensor& tensor, const std::string& source) {
  const auto refuse = [&](double value, int64_t offset) {
    throw UserError("{} has {} at element {}; mend that sample or remove it", source,
                    std::isnan(value) ? "a NaN" : "an infinity", offset);
  };
  // This loop is many times faster than the general one.
  if (tensor.type().element == ElementType::Float32 &&
      std::ranges::all_of(tensor.elements<float>(), [](float x) { return std::isfinite(x); }))
    return;
  if (!is_float(tensor.type().element) || is_additive_mask(tensor)) return;
  for (int64_t i = 0; i < tensor.size(); ++i)
    if (!std::isfinite(tensor.float_at(i))) refuse(tensor.float_at(i), i);
}

class DataSet {
 public:
  DataSet(const std::filesystem::path& data, const Graph& graph, const ImportOptions& options,
          Console& console)
      : interface_(interface_of(graph)),
        variant_(variant_with_inputs_of(interface_)),
        saved_(list_samples(data, variant_, options, console)) {
    for (size_t i = 0; const Part& part : read_parts(0))
      if (const int64_t batch = batch_to_fill(part.tensor, variant_.inputs[i++]); batch > 1)
        batch_ = batch;
    if (batch_ > 1)
      console.note(fmt::format("the model takes batches of {0}, so {0} samples make one", batch_));
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (size_t first = 0; first < saved_.size(); first += batch_)
      names.push_back(saved_[first].name + (batch_ > 1 ? " and the rest of its batch" : ""));
    return names;
  }

  /// Adds to `notes` what was converted.
  std::vector<Tensor> read(size_t sample, std::vector<std::string>& notes) const {
    const std::vector<Part> parts = read_batch(sample * batch_);
    std::vector<SavedTensor> saved;
    for (const Part& part : parts) {
      const runtime::TensorInfo& input = variant_.inputs[saved.size()];
      if (!runtime::takes_shape(input, part.tensor.info.shape))
        throw SampleShapeError(
            "{} is {}, and the input {} is {}; save the sample in that shape, or remove it",
            part.source, runtime::spell_type(part.tensor.info), quote(input.name),
            runtime::spell_type(input));
      saved.push_back({input.name, part.source, [&part] { return part.tensor; }});
    }
    const runtime::InputFiles bound = bind(std::move(saved));
    std::ranges::copy(bound.notes, std::back_inserter(notes));
    std::vector<Tensor> tensors;
    std::ranges::transform(bound.inputs, std::back_inserter(tensors), to_tensor);
    for (size_t i = 0; i < parts.size(); ++i) require_finite(tensors[i], parts[i].source);
    require_fitting_sizes(tensors, saved_[sample * batch_].name);
    return tensors;
  }

 private:
  /// A Part is what a sample has for one input.
  struct Part {
    std::string source;
    HostTensor tensor;
  };

  /// Returns how many tensors like this one fill the input's first axis, if that is fixed.
  static int64_t batch_to_fill(const HostTensor& tensor, const runtime::TensorInfo& input) {
    std::vector<int64_t> shape = tensor.info.shape;
    if (shape.size() != input.shape.size() || shape.empty() || shape[0] != 1) return 1;
    shape[0] = input.shape[0];
    return runtime::takes_shape(input, shape) ? shape[0] : 1;
  }

  std::vector<Part> read_parts(size_t index) const {
    std::vector<Part> parts;
    for (const SavedTensor& saved : saved_[index].open()) {
      try {
        parts.push_back({saved.source, saved.read()});
      } catch (const runtime::Error& error) {
        throw UserError("cannot read {}: {}", saved.source, error.what());
      }
      std::vector<int64_t>& shape = parts.back().tensor.info.shape;
      if (shape.size() + 1 == variant_.inputs[parts.size() - 1].shape.size())
        shape.insert(shape.begin(), 1);
    }
    return parts;
  }

  /// Joins the samples from `first` on. The first samples fill up the last batch.
  std::vector<Part> read_batch(size_t first) const {
    std::vector<Part> batch = read_parts(first);
    std::vector<runtime::TensorInfo> rows;
    rows.reserve(batch.size());
    for (const Part& part : batch) rows.push_back(part.tensor.info);
    for (size_t member = 1; member < batch_; ++member) {
      const std::vector<Part> parts = read_parts((first + member) % saved_.size());
      for (size_t i = 0; i < parts.size(); ++i) {
        const auto& [source, tensor] = parts[i];
        HostTensor& joined = batch[i].tensor;
        if (rows[i].shape.empty() || rows[i].shape[0] != 1 ||
            variant_.inputs[i].shape[0] != static_cast<int64_t>(batch_))
          continue;
        if (tensor.info.shape != rows[i].shape || tensor.info.type != rows[i].type)
          throw SampleShapeError("{} is {}, and {} in the same batch is {}; save them alike",
                                 source, runtime::spell_type(tensor.info), batch[i].source,
                                 runtime::spell_type(rows[i]));
        require_finite(to_tensor(tensor), source);
        joined.data.insert(joined.data.end(), tensor.data.begin(), tensor.data.end());
        ++joined.info.shape[0];
      }
    }
    return batch;
  }

  runtime::InputFiles bind(std::vector<SavedTensor> saved) const try {
    return runtime::bind_inputs({variant_}, std::move(saved), /*seed=*/0);
  } catch (const runtime::Error& error) {
    throw UserError("{}; convert it with astype", error.what());
  }

  void require_fitting_sizes(const std::vector<Tensor>& tensors, const std::string& name) const
      try {
    const SizeValues sizes = bind_sizes(interface_, shapes_of(tensors));
    for (const Requirement& requirement : interface_.requirements)
      if (substitute(requirement.condition, sizes) == 0)
        throw UserError("{}", message_of(requirement, sizes));
  } catch (const UserError& error) {
    throw SampleShapeError("the model does not take the shapes of {}: {}; mend or remove it", name,
                           error.what());
  }

  Graph interface_;
  runtime::Variant variant_;
  std::vector<SavedSample> saved_;
  size_t batch_ = 1;  ///< This many of the saved samples make one of ours.
};

}  // namespace

Samples read_data_set(const std::filesystem::path& data, const Graph& graph,
                      const ImportOptions& options, Console& console) {
  const auto set = std::make_shared<const DataSet>(data, graph, options, console);
  Samples samples{set->names(), [set](size_t sample) {
                    std::vector<std::string> notes;
                    return set->read(sample, notes);
                  }};
  std::vector<std::string> notes;
  ProgressBar progress(console, "checking samples", samples.size());
  for (size_t i = 0; i < samples.size(); ++i, progress.advance()) set->read(i, notes);
  if (!notes.empty())
    console.note(notes.front() +
                 (notes.size() > 1 ? fmt::format(", and {} more", notes.size() - 1) : ""));
  return samples;
}

std::vector<Tensor> run_on_sample(const Program& program, const Samples& samples, size_t sample) {
  const std::vector<Tensor> inputs = samples.read(sample);
  try {
    return program(inputs);
  } catch (const UserError& error) {
    throw UserError("cannot run the model on {}: {}", samples.names[sample], error.what());
  }
}

}  // namespace onnxc
