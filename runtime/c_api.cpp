#include <onnxc/runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>
#include <stdexcept>

#include "runtime/cuda/precompiled.h"
#include "runtime/executor.h"
#include "runtime/module.h"
#include "runtime/support/memory.h"
#include "runtime/support/random_seed.h"
#include "runtime/version.h"

using namespace onnxc::runtime;

struct onnxc_module {
  /// A Tensor's info points into its axes, which stay in place when it is moved.
  struct Tensor {
    std::vector<onnxc_axis_info> axes;
    onnxc_tensor_info info;
  };

  struct Tensors {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Tensor> states;
  };

  std::shared_ptr<const Module> module;
  std::vector<Tensors> variants;
};

struct onnxc_executor {
  /// Returns the executor, unless `input` is that of the seed, which no caller may replace.
  Executor& for_input(size_t input) {
    check_index("input", input, input_count);
    return executor;
  }

  Executor executor;
  size_t input_count = 0;
  /// This is bound as the last input if the module draws random numbers.
  RandomSeed seed = {};
};

namespace {

static_assert(ONNXC_FLOAT64 == static_cast<int>(ElementType::Float64));
static_assert(ONNXC_OPEN_EXTENT == kOpenExtent);

/// The buffer has a fixed size, so that reporting a failed allocation cannot fail.
thread_local char last_error[4096];

onnxc_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument: return ONNXC_INVALID_ARGUMENT;
    case ErrorKind::Io: return ONNXC_IO_ERROR;
    case ErrorKind::InvalidArtifact: return ONNXC_INVALID_ARTIFACT;
    case ErrorKind::Unsupported: return ONNXC_UNSUPPORTED;
    case ErrorKind::OutOfMemory: return ONNXC_OUT_OF_MEMORY;
    case ErrorKind::Device: return ONNXC_DEVICE_ERROR;
    case ErrorKind::DeviceLost: return ONNXC_DEVICE_LOST;
    case ErrorKind::InvalidInput: return ONNXC_INVALID_INPUT;
  }
  return ONNXC_INTERNAL_ERROR;
}

onnxc_status fail(onnxc_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

/// Runs `action`, and turns any exception into a status, since none may cross into C.
template <typename Action>
onnxc_status guarded(Action action) {
  try {
    action();
    return ONNXC_OK;
  } catch (const Error& error) {
    return fail(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return fail(ONNXC_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(ONNXC_INTERNAL_ERROR, error.what());
  }
}

template <typename Pointee>
Pointee* non_null(Pointee* pointer, const char* parameter) {
  if (pointer == nullptr) {
    throw Error(ErrorKind::InvalidArgument,
                std::string("the argument '") + parameter + "' is null");
  }
  return pointer;
}

/// Sets `*out` to what `make` returns, or to null if that fails.
template <typename Result, typename Make>
onnxc_status produce(Result** out, Make make) {
  return guarded([&] {
    *non_null(out, "out") = nullptr;
    *out = make();
  });
}

/// Reads an options struct of any `struct_size`. Fields that the caller's struct lacks take their
/// defaults. Fields that this runtime lacks must be zero, because ignoring a request would be worse
/// than refusing.
template <typename Options>
Options read_options(const Options* given) {
  constexpr size_t kLargestPlausible = 4096;
  Options options = {};
  if (given == nullptr) return options;
  const size_t size = given->struct_size;
  if (size < sizeof(size_t) || size > kLargestPlausible) {
    throw Error(ErrorKind::InvalidArgument, "the options' struct_size is " + std::to_string(size) +
                                                "; set it to the sizeof of the struct");
  }
  const size_t known = std::min(size, sizeof options);
  const ByteView unknown = ByteView(given, size).slice(known, size - known);
  if (std::any_of(unknown.begin(), unknown.end(), [](uint8_t byte) { return byte != 0; })) {
    throw Error(ErrorKind::Unsupported,
                "the options set a field that this runtime lacks; update the onnxc runtime");
  }
  std::memcpy(&options, given, known);
  return options;
}

size_t addressable(uint64_t bytes, const std::string& name) {
  if (bytes <= PTRDIFF_MAX) return bytes;
  throw Error(ErrorKind::OutOfMemory, "tensor '" + name + "' is too large to address");
}

onnxc_module::Tensor describe(const TensorInfo& tensor) {
  onnxc_module::Tensor result = {};
  for (const int64_t extent : tensor.shape) result.axes.push_back({"", extent, extent, extent});
  for (const OpenAxis& open : tensor.open_axes)
    result.axes[open.axis] = {open.label.c_str(), open.min, open.max, open.typical};
  result.info = {tensor.name.c_str(),
                 static_cast<onnxc_type>(tensor.type),
                 tensor.shape.size(),
                 tensor.shape.data(),
                 tensor.open_axes.empty() ? addressable(byte_size(tensor), tensor.name) : 0,
                 result.axes.data()};
  return result;
}

onnxc_tensor to_c(const TensorView& tensor) {
  return {static_cast<onnxc_type>(tensor.type), tensor.shape.size(), tensor.shape.data(),
          tensor.data.data(), tensor.data.size()};
}

bool differ_only_in_shape(const std::vector<TensorInfo>& some,
                          const std::vector<TensorInfo>& others) {
  return std::equal(some.begin(), some.end(), others.begin(), others.end(),
                    [](const TensorInfo& one, const TensorInfo& other) {
                      return one.name == other.name && one.type == other.type;
                    });
}

onnxc_module* new_module(LoadedArtifact artifact, const onnxc_module_options& options,
                         ByteView precompiled = {}) {
  const auto module = std::make_shared<const Module>(
      std::move(artifact), ModuleOptions{options.gpu, /*cache_programs=*/true, precompiled});
  const Variant& first = module->variant(0);
  std::vector<onnxc_module::Tensors> variants;
  for (const Variant& variant : module->variants()) {
    if (!differ_only_in_shape(variant.inputs, first.inputs) ||
        !differ_only_in_shape(variant.outputs, first.outputs)) {
      throw Error(
          ErrorKind::InvalidArtifact,
          "the artifact's variants differ in their tensors' names or types; compile it again");
    }
    onnxc_module::Tensors& tensors = variants.emplace_back();
    // An info points into its tensor, so it must describe the module's own and not a copy.
    for (const TensorInfo& input : variant.inputs) tensors.inputs.push_back(describe(input));
    if (draws_random_numbers(variant)) tensors.inputs.pop_back();
    for (const TensorInfo& output : variant.outputs) tensors.outputs.push_back(describe(output));
    for (const State& state : variant.states) tensors.states.push_back(describe(state.tensor));
  }
  return new onnxc_module{module, std::move(variants)};
}

onnxc_status load_path(LoadedArtifact (*load)(const std::string&, FileAccess), const char* path,
                       const onnxc_module_options* options, onnxc_module** out) {
  return produce(out, [&] {
    const onnxc_module_options settings = read_options(options);
    const FileAccess access = settings.map_file != 0 ? FileAccess::Map : FileAccess::Copy;
    LoadedArtifact artifact = load(non_null(path, "path"), access);
    return new_module(std::move(artifact), settings, cuda::read_precompiled(path).view);
  });
}

onnxc_status tensor_info(const onnxc_module* module, size_t variant, Space space, size_t index,
                         const onnxc_tensor_info** out) {
  return produce(out, [&] {
    non_null(module, "module")->module->variant(variant);
    const onnxc_module::Tensors& tensors = module->variants[variant];
    const auto& listed = space == Space::Input ? tensors.inputs : tensors.outputs;
    check_index(name_of(space), index, listed.size());
    return &listed[index].info;
  });
}

}  // namespace

onnxc_status onnxc_module_load_file(const char* path, const onnxc_module_options* options,
                                    onnxc_module** out) {
  return load_path(load_artifact, path, options, out);
}

onnxc_status onnxc_module_load_folder(const char* path, const onnxc_module_options* options,
                                      onnxc_module** out) {
  return load_path(load_artifact_folder, path, options, out);
}

onnxc_status onnxc_module_load_memory(const void* data, size_t bytes,
                                      const onnxc_module_options* options, onnxc_module** out) {
  return produce(out, [&] {
    const ByteView tar(non_null(data, "data"), bytes);
    const onnxc_module_options settings = read_options(options);
    const bool borrow = settings.borrow_memory != 0;
    return new_module(load_artifact_tar(borrow ? SharedBytes{tar, nullptr} : copy_to_pages(tar)),
                      settings);
  });
}

void onnxc_module_release(onnxc_module* module) { delete module; }

size_t onnxc_module_input_count(const onnxc_module* module) {
  return module != nullptr ? module->variants[0].inputs.size() : 0;
}

size_t onnxc_module_output_count(const onnxc_module* module) {
  return module != nullptr ? module->variants[0].outputs.size() : 0;
}

onnxc_status onnxc_module_input_info(const onnxc_module* module, size_t index,
                                     const onnxc_tensor_info** out) {
  return tensor_info(module, 0, Space::Input, index, out);
}

onnxc_status onnxc_module_output_info(const onnxc_module* module, size_t index,
                                      const onnxc_tensor_info** out) {
  return tensor_info(module, 0, Space::Output, index, out);
}

size_t onnxc_module_variant_count(const onnxc_module* module) {
  return module != nullptr ? module->variants.size() : 0;
}

onnxc_status onnxc_module_variant_input_info(const onnxc_module* module, size_t variant,
                                             size_t index, const onnxc_tensor_info** out) {
  return tensor_info(module, variant, Space::Input, index, out);
}

onnxc_status onnxc_module_variant_output_info(const onnxc_module* module, size_t variant,
                                              size_t index, const onnxc_tensor_info** out) {
  return tensor_info(module, variant, Space::Output, index, out);
}

size_t onnxc_module_state_count(const onnxc_module* module) {
  return module != nullptr ? module->variants[0].states.size() : 0;
}

onnxc_status onnxc_module_state_info(const onnxc_module* module, size_t index,
                                     const onnxc_tensor_info** out) {
  return onnxc_module_variant_state_info(module, 0, index, out);
}

onnxc_status onnxc_module_variant_state_info(const onnxc_module* module, size_t variant,
                                             size_t index, const onnxc_tensor_info** out) {
  return produce(out, [&] {
    state_at(non_null(module, "module")->module->variant(variant), index);
    return &module->variants[variant].states[index].info;
  });
}

size_t onnxc_module_metadata_count(const onnxc_module* module) {
  return module != nullptr ? module->module->metadata().size() : 0;
}

onnxc_status onnxc_module_metadata_entry(const onnxc_module* module, size_t index,
                                         onnxc_metadata_entry* out) {
  return guarded([&] {
    *non_null(out, "out") = {};
    const std::vector<MetadataEntry>& entries = non_null(module, "module")->module->metadata();
    if (index >= entries.size()) {
      refuse_call("there is no metadata entry " + std::to_string(index) + ": the module has " +
                  std::to_string(entries.size()) + ", counted from 0");
    }
    const auto& [key, value] = entries[index];
    *out = {key.c_str(), key.size(), value.c_str(), value.size()};
  });
}

const char* onnxc_module_metadata_value(const onnxc_module* module, const char* key) {
  if (module == nullptr || key == nullptr) return nullptr;
  for (const MetadataEntry& entry : module->module->metadata())
    if (entry.key == key) return entry.value.c_str();
  return nullptr;
}

const char* onnxc_type_name(onnxc_type type) {
  const auto index = static_cast<size_t>(type);
  return index < kElementTypeNames.size() ? kElementTypeNames[index] : "unknown";
}

onnxc_status onnxc_executor_create(const onnxc_module* module,
                                   const onnxc_executor_options* options, onnxc_executor** out) {
  return produce(out, [&] {
    const ExecutorOptions settings = {read_options(options).threads};
    std::unique_ptr<onnxc_executor> made(new onnxc_executor{
        Executor(non_null(module, "module")->module, settings), onnxc_module_input_count(module)});
    if (draws_random_numbers(module->module->variant(0))) {
      made->seed = RandomSeed::fresh();
      made->executor.bind_input(made->input_count, &made->seed, sizeof made->seed);
    }
    return made.release();
  });
}

void onnxc_executor_release(onnxc_executor* executor) { delete executor; }

onnxc_status onnxc_executor_bind_input(onnxc_executor* executor, size_t index, const void* data,
                                       size_t bytes) {
  return guarded(
      [&] { non_null(executor, "executor")->for_input(index).bind_input(index, data, bytes); });
}

onnxc_status onnxc_executor_bind_output(onnxc_executor* executor, size_t index, void* data,
                                        size_t bytes) {
  return guarded([&] { non_null(executor, "executor")->executor.bind_output(index, data, bytes); });
}

onnxc_status onnxc_executor_own_output(onnxc_executor* executor, size_t index) {
  return guarded([&] { non_null(executor, "executor")->executor.own_output(index); });
}

onnxc_status onnxc_executor_bind_device_input(onnxc_executor* executor, size_t index,
                                              const void* data, size_t bytes) {
  return guarded([&] {
    non_null(executor, "executor")
        ->for_input(index)
        .bind_input(index, data, bytes, Location::Device);
  });
}

onnxc_status onnxc_executor_bind_device_output(onnxc_executor* executor, size_t index, void* data,
                                               size_t bytes) {
  return guarded([&] {
    non_null(executor, "executor")->executor.bind_output(index, data, bytes, Location::Device);
  });
}

onnxc_status onnxc_executor_set_input_shape(onnxc_executor* executor, size_t index,
                                            const int64_t* shape, size_t rank) {
  return guarded([&] {
    if (rank != 0) non_null(shape, "shape");
    non_null(executor, "executor")->for_input(index).set_input_shape(index, shape, rank);
  });
}

onnxc_status onnxc_executor_get_output_shape(onnxc_executor* executor, size_t index, int64_t* shape,
                                             size_t rank, size_t* bytes) {
  return guarded([&] {
    if (rank != 0) non_null(shape, "shape");
    Executor& own = non_null(executor, "executor")->executor;
    const Interpreter::Measured& output = own.measure_output(index);
    const std::string& name = own.module().variant(0).outputs[index].name;
    if (rank != output.shape.size()) {
      refuse_call("the output '" + name + "' has the rank " + std::to_string(output.shape.size()) +
                  ", not " + std::to_string(rank));
    }
    if (bytes != nullptr) *bytes = addressable(output.bytes, name);
    std::copy(output.shape.begin(), output.shape.end(), shape);
  });
}

onnxc_status onnxc_executor_prepare_variant(onnxc_executor* executor, size_t* out) {
  return guarded([&] {
    non_null(out, "out");
    *out = non_null(executor, "executor")->executor.prepare_variant();
  });
}

onnxc_status onnxc_executor_run(onnxc_executor* executor) {
  return guarded([&] {
    non_null(executor, "executor")->executor.run();
    ++executor->seed.run;
  });
}

onnxc_status onnxc_executor_get_output(onnxc_executor* executor, size_t index, onnxc_tensor* out) {
  return guarded([&] {
    *non_null(out, "out") = {};
    *out = to_c(non_null(executor, "executor")->executor.output(index));
  });
}

onnxc_status onnxc_executor_set_seed(onnxc_executor* executor, uint64_t seed) {
  return guarded([&] { non_null(executor, "executor")->seed = {seed}; });
}

onnxc_status onnxc_executor_reset_state(onnxc_executor* executor) {
  return guarded([&] { non_null(executor, "executor")->executor.reset_states(); });
}

onnxc_status onnxc_executor_get_state(onnxc_executor* executor, size_t index, onnxc_tensor* out) {
  return guarded([&] {
    *non_null(out, "out") = {};
    *out = to_c(non_null(executor, "executor")->executor.state(index));
  });
}

onnxc_status onnxc_executor_set_state(onnxc_executor* executor, size_t index, const int64_t* shape,
                                      size_t rank, const void* data, size_t bytes) {
  return guarded([&] {
    if (rank != 0) non_null(shape, "shape");
    if (bytes != 0) non_null(data, "data");
    non_null(executor, "executor")->executor.set_state(index, shape, rank, {data, bytes});
  });
}

onnxc_status onnxc_executor_run_on_stream(onnxc_executor* executor, void* stream) {
  return guarded([&] {
    non_null(executor, "executor")->executor.run_in_queue(stream);
    ++executor->seed.run;
  });
}

onnxc_status onnxc_executor_wait(onnxc_executor* executor) {
  return guarded([&] { non_null(executor, "executor")->executor.wait(); });
}

const char* onnxc_last_error(void) { return last_error; }

const char* onnxc_version(void) { return kVersion; }
