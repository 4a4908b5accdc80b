#include "driver/data/list_samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/data/frames.h"
#include "driver/data/saved_tensors.h"
#include "driver/data/stored_array.h"
#include "runtime/support/error.h"
#include "support/error.h"
#include "support/files.h"
#include "support/quote.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;
using runtime::SavedTensor;
using runtime::TensorPorts;
using StoredArrays = std::vector<std::shared_ptr<StoredArray>>;

constexpr const char* kWhatDataIs =
    "give a folder with a sample in each .npy, .npz, JPEG or PNG file, or one .npz whose arrays "
    "stack the samples";

/// Returns the file's tensor for each input.
std::vector<SavedTensor> in_input_order(const std::string& path, std::vector<SavedTensor> saved,
                                        const runtime::Variant& variant) {
  const TensorPorts ports = TensorPorts::inputs(variant);
  saved = tensors_for_ports(path, std::move(saved), ports);
  const std::vector<runtime::TensorInfo> inputs = runtime::callers_inputs(variant);
  if (saved.size() != inputs.size()) {
    const auto unnamed = std::ranges::find_if(inputs, [&](const runtime::TensorInfo& input) {
      return std::ranges::count(saved, input.name, &SavedTensor::name) == 0;
    });
    const bool lacks_name = saved.size() < inputs.size() && !saved.front().name.empty();
    throw UserError(
        "{} has {}, and {}; save an array for each input, under its name, with numpy.savez", path,
        lacks_name ? "no array " + quote(unnamed->name) : counted(saved.size(), "array"),
        ports.describe());
  }
  try {
    return ports.put_in_order(std::move(saved));
  } catch (const runtime::Error& error) {
    throw UserError("cannot use {}: {}", path, error.what());
  }
}

bool is_sample_file(const fs::path& path) {
  return is_picture_file(path) ||
         ((has_extension(path, ".npy") || has_extension(path, ".npz")) && path.stem() != "labels");
}

SavedSample sample_in_picture(const fs::path& path, const runtime::Variant& variant,
                              const ImportOptions& options) {
  const std::vector<runtime::TensorInfo> inputs = runtime::callers_inputs(variant);
  if (inputs.size() != 1)
    throw UserError(
        "{} is a picture, which serves one input under --image, and {}; fix the others with "
        "--const, or save each sample with numpy.savez",
        path.string(), TensorPorts::inputs(variant).describe());
  return {path,
          [frame = picture_as_frame(path, inputs[0], options)] { return std::vector{frame}; }};
}

struct FolderContent {
  std::vector<fs::path> samples;
  std::vector<fs::path> others;
};

/// A folder that has no samples of its own is searched below, as there may be one for each class.
/// The limit on the levels also ends a loop of links.
void search_folder(const fs::path& folder, FolderContent& found, int levels = 3) {
  std::error_code error;
  std::vector<fs::path> paths(fs::directory_iterator(folder, error), {});
  if (error) throw UserError("cannot read the folder {}: {}", folder.string(), error.message());
  std::erase_if(paths, [](const fs::path& path) { return path.filename().native()[0] == '.'; });
  std::ranges::sort(paths);
  const bool has_samples = std::ranges::any_of(paths, is_sample_file);
  for (const fs::path& path : paths) {
    if (!has_samples && levels > 0 && fs::is_directory(path, error)) {
      search_folder(path, found, levels - 1);
    } else {
      (is_sample_file(path) ? found.samples : found.others).push_back(path);
    }
  }
}

std::vector<SavedSample> samples_in_folder(const fs::path& folder, const runtime::Variant& variant,
                                           const ImportOptions& options, Console& console) {
  FolderContent found;
  search_folder(folder, found);
  const auto others = [&] {
    return found.others.front().string() +
           (found.others.size() > 1 ? fmt::format(" and {} more", found.others.size() - 1) : "");
  };
  // Beside prepared tensors, pictures that the model cannot take are their originals.
  if (options.images.empty() && !std::ranges::all_of(found.samples, is_picture_file)) {
    std::ranges::copy_if(found.samples, std::back_inserter(found.others), is_picture_file);
    std::erase_if(found.samples, is_picture_file);
  }
  if (found.samples.empty())
    throw UserError("the folder {} has no samples{}; {}", folder.string(),
                    found.others.empty() ? "" : ", only " + others(), kWhatDataIs);
  if (!found.others.empty())
    console.note(fmt::format("passing over what is no sample: {}", others()));
  std::vector<SavedSample> samples;
  samples.reserve(found.samples.size());
  const auto shared = std::make_shared<const runtime::Variant>(variant);
  for (const fs::path& path : found.samples) {
    const auto open = [path, shared] {
      return in_input_order(path, open_tensor_file(path), *shared);
    };
    samples.push_back(is_picture_file(path) ? sample_in_picture(path, variant, options)
                                            : SavedSample{path, open});
  }
  return samples;
}

/// Tells whether the array has a row for each sample. Otherwise it is one value that serves all.
bool is_stack(const std::vector<int64_t>& array, const runtime::TensorInfo& input) {
  if (array.size() != input.shape.size()) return array.size() > input.shape.size();
  if (array.empty()) return false;
  // The array has the input's rank, so its rows are samples if the input's first axis is a batch.
  if (input.shape[0] != runtime::kOpenExtent)
    return input.shape[0] == 1 || input.shape[0] != array[0];
  const runtime::OpenAxis& first = input.open_axes.front();
  return first.typical == 1 || first.label.find("batch") != std::string::npos;
}

SavedTensor whole_array(const std::shared_ptr<StoredArray>& array) {
  return {array->name(), array->source(), [array] { return array->read(); }};
}

/// Returns the array for each input.
StoredArrays arrays_of_inputs(const fs::path& path, const StoredArrays& arrays,
                              const runtime::Variant& variant) {
  std::vector<SavedTensor> saved;
  std::ranges::transform(arrays, std::back_inserter(saved), whole_array);
  StoredArrays ordered;
  for (const SavedTensor& tensor : in_input_order(path, std::move(saved), variant))
    ordered.push_back(*std::ranges::find(arrays, tensor.source, &StoredArray::source));
  return ordered;
}

std::vector<SavedSample> samples_in_stacks(const fs::path& path, const StoredArrays& arrays,
                                           const runtime::Variant& variant) {
  StoredArrays stacks;
  for (size_t i = 0; i < arrays.size(); ++i)
    if (is_stack(arrays[i]->shape(), variant.inputs[i])) stacks.push_back(arrays[i]);
  const int64_t count = stacks.empty() ? 1 : stacks.front()->shape()[0];
  for (const auto& stack : stacks) {
    if (stack->shape()[0] != count)
      throw UserError("{} has {}, but {} has {}; stack as many for each input",
                      stacks.front()->source(), counted(count, "sample"), stack->source(),
                      stack->shape()[0]);
  }
  const auto is_empty = [](const auto& stack) { return std::ranges::count(stack->shape(), 0) > 0; };
  if (!stacks.empty() && std::ranges::all_of(stacks, is_empty))
    throw UserError("{} is empty; {}", stacks.front()->source(), kWhatDataIs);
  std::vector<SavedSample> samples;
  for (int64_t row = 0; row < count; ++row) {
    const auto open = [arrays, stacks, row] {
      std::vector<SavedTensor> saved;
      for (const auto& array : arrays) {
        saved.push_back(whole_array(array));
        if (std::ranges::count(stacks, array) == 0) continue;
        saved.back().source += fmt::format("[{}]", row);
        saved.back().read = [array, row] { return array->read_row(row); };
      }
      return saved;
    };
    samples.push_back(
        {stacks.empty() ? path.string() : fmt::format("{}[{}]", path.string(), row), open});
  }
  return samples;
}

std::vector<SavedSample> samples_in_file(const fs::path& path, const runtime::Variant& variant) {
  StoredArrays arrays = open_arrays(path);
  const std::vector<runtime::TensorInfo> inputs = runtime::callers_inputs(variant);
  if (inputs.size() == 1 && arrays.size() > 1 &&
      std::ranges::count(arrays, inputs[0].name, &StoredArray::name) == 0) {
    std::erase_if(arrays, [](const auto& array) { return array->name() == "labels"; });
    if (arrays.size() > 1) {
      std::vector<SavedSample> samples;
      for (const auto& array : arrays)
        samples.push_back({array->source(), [array] { return std::vector{whole_array(array)}; }});
      return samples;
    }
  }
  return samples_in_stacks(path, arrays_of_inputs(path, arrays, variant), variant);
}

}  // namespace

std::vector<SavedSample> list_samples(const fs::path& data, const runtime::Variant& variant,
                                      const ImportOptions& options, Console& console) {
  std::error_code error;
  const fs::file_status status = fs::status(data, error);
  if (error) throw UserError("cannot read {}: {}; {}", data.string(), error.message(), kWhatDataIs);
  if (fs::is_directory(status)) return samples_in_folder(data, variant, options, console);
  if (!fs::is_regular_file(status))
    throw UserError("{} cannot be read more than once; {}", data.string(), kWhatDataIs);
  if (is_picture_file(data)) return {sample_in_picture(data, variant, options)};
  return samples_in_file(data, variant);
}

}  // namespace onnxc
