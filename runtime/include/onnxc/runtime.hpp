// This header wraps the onnxc runtime for C++11 and later. Handles release themselves, and failures
// throw. <onnxc/runtime.h> documents each call; get() gives the handle for those not here.
#ifndef ONNXC_RUNTIME_HPP
#define ONNXC_RUNTIME_HPP

#include <onnxc/runtime.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace onnxc {

class Error : public std::runtime_error {
 public:
  Error(onnxc_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  onnxc_status status() const noexcept { return status_; }

 private:
  onnxc_status status_;
};

/// Throws an Error if a call of the C API has failed.
inline void check(onnxc_status status) {
  if (status != ONNXC_OK) throw Error(status, onnxc_last_error());
}

/// An AxisInfo is a copy of an onnxc_axis_info.
struct AxisInfo {
  std::string label;
  int64_t min;
  int64_t max;
  int64_t typical;
};

/// A TensorInfo is a copy of an onnxc_tensor_info, so it may outlive its module.
struct TensorInfo {
  std::string name;
  onnxc_type type;
  std::vector<int64_t> shape;
  size_t bytes;
  std::vector<AxisInfo> axes;

  /// The count is 0 if an extent is open.
  size_t elements() const {
    size_t count = 1;
    for (const int64_t extent : shape) count *= extent < 0 ? 0 : static_cast<size_t>(extent);
    return count;
  }
};

/// A TensorView refers to data that an executor owns.
struct TensorView {
  onnxc_type type;
  std::vector<int64_t> shape;
  const void* data;
  size_t bytes;

  /// Returns a copy of the elements, and checks their type as `Executor::bind_input` does.
  template <typename Element>
  std::vector<Element> to_vector() const;
};

namespace detail {

template <typename Element>
void check_element(onnxc_type type, const std::string& name) {
  static_assert(std::is_arithmetic<Element>::value, "reach other elements by pointer and size");
  const std::string kind = std::is_floating_point<Element>::value ? "float"
                           : std::is_signed<Element>::value       ? "int"
                                                                  : "uint";
  const std::string given = kind + std::to_string(8 * sizeof(Element));
  const onnxc_type stored = type == ONNXC_BOOL      ? ONNXC_UINT8
                            : type == ONNXC_FLOAT16 ? ONNXC_UINT16
                                                    : type;
  if (given == onnxc_type_name(stored)) return;
  throw Error(ONNXC_INVALID_ARGUMENT,
              name + " is " + onnxc_type_name(type) + ", and the vector holds " + given);
}

}  // namespace detail

template <typename Element>
std::vector<Element> TensorView::to_vector() const {
  detail::check_element<Element>(type, "the tensor");
  const auto* first = static_cast<const Element*>(data);
  return std::vector<Element>(first, first + bytes / sizeof(Element));
}

/// A Module is a loaded artifact. Copies share it, and so can threads.
class Module {
 public:
  static Module load_file(const std::string& path, size_t gpu = 0) {
    return load(gpu, [&](const onnxc_module_options* options, onnxc_module** out) {
      return onnxc_module_load_file(path.c_str(), options, out);
    });
  }
  static Module load_folder(const std::string& path, size_t gpu = 0) {
    return load(gpu, [&](const onnxc_module_options* options, onnxc_module** out) {
      return onnxc_module_load_folder(path.c_str(), options, out);
    });
  }
  /// Maps a .tar or a folder in place of reading it, so it must not be overwritten meanwhile.
  static Module map_file(const std::string& path, size_t gpu = 0) {
    return load(gpu, [&](onnxc_module_options* options, onnxc_module** out) {
      options->map_file = 1;
      return onnxc_module_load_file(path.c_str(), options, out);
    });
  }
  /// Loads the bytes of a .tar, which it copies.
  static Module load_memory(const void* data, size_t bytes, size_t gpu = 0) {
    return load(gpu, [&](const onnxc_module_options* options, onnxc_module** out) {
      return onnxc_module_load_memory(data, bytes, options, out);
    });
  }
  /// Takes over a handle that the C API made.
  explicit Module(onnxc_module* handle) : handle_(handle, onnxc_module_release) {}

  size_t input_count() const noexcept { return onnxc_module_input_count(get()); }
  size_t output_count() const noexcept { return onnxc_module_output_count(get()); }
  size_t state_count() const noexcept { return onnxc_module_state_count(get()); }
  size_t variant_count() const noexcept { return onnxc_module_variant_count(get()); }
  TensorInfo input(size_t index, size_t variant = 0) const {
    return describe(onnxc_module_variant_input_info, index, variant);
  }
  TensorInfo output(size_t index, size_t variant = 0) const {
    return describe(onnxc_module_variant_output_info, index, variant);
  }
  TensorInfo state(size_t index, size_t variant = 0) const {
    return describe(onnxc_module_variant_state_info, index, variant);
  }
  /// Returns a copy of the model's metadata_props.
  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> entries;
    for (size_t index = 0; index < onnxc_module_metadata_count(get()); ++index) {
      onnxc_metadata_entry entry = {};
      check(onnxc_module_metadata_entry(get(), index, &entry));
      entries[std::string(entry.key, entry.key_bytes)].assign(entry.value, entry.value_bytes);
    }
    return entries;
  }
  const onnxc_module* get() const noexcept { return handle_.get(); }

 private:
  template <typename Load>
  static Module load(size_t gpu, Load call) {
    onnxc_module_options options = {};
    options.struct_size = sizeof options;
    options.gpu = gpu;
    onnxc_module* handle = nullptr;
    check(call(&options, &handle));
    return Module(handle);
  }

  template <typename Query>
  TensorInfo describe(Query query, size_t index, size_t variant) const {
    const onnxc_tensor_info* info = nullptr;
    check(query(get(), variant, index, &info));
    std::vector<AxisInfo> axes;
    for (const onnxc_axis_info* axis = info->axes; axis != info->axes + info->rank; ++axis)
      axes.push_back({axis->label, axis->min, axis->max, axis->typical});
    return {info->name, info->type, std::vector<int64_t>(info->shape, info->shape + info->rank),
            info->bytes, axes};
  }

  std::shared_ptr<onnxc_module> handle_;
};

/// Runs a module, for one thread at a time. It can be moved but not copied.
class Executor {
 public:
  /// If `threads` is 0, the executor uses one thread for each big core.
  explicit Executor(const Module& module, size_t threads = 0)
      : module_(module), handle_(nullptr, onnxc_executor_release) {
    onnxc_executor_options options = {};
    options.struct_size = sizeof options;
    options.threads = threads;
    onnxc_executor* handle = nullptr;
    check(onnxc_executor_create(module.get(), &options, &handle));
    handle_.reset(handle);
  }

  /// A buffer stays the caller's, and must stay in place while it is bound.
  void bind_input(size_t index, const void* data, size_t bytes) {
    check(onnxc_executor_bind_input(get(), index, data, bytes));
  }
  void bind_output(size_t index, void* data, size_t bytes) {
    check(onnxc_executor_bind_output(get(), index, data, bytes));
  }

  /// The overloads for vectors also check the element's type. For bool and float16, use uint8_t and
  /// uint16_t.
  template <typename Element, typename Allocator>
  void bind_input(size_t index, const std::vector<Element, Allocator>& data) {
    check_element<Element>(module_.input(index));
    bind_input(index, data.data(), data.size() * sizeof(Element));
  }
  template <typename Element, typename Allocator>
  void bind_output(size_t index, std::vector<Element, Allocator>& data) {
    check_element<Element>(module_.output(index));
    bind_output(index, data.data(), data.size() * sizeof(Element));
  }
  /// Binding a temporary is refused, since it would be gone before the run.
  template <typename Element, typename Allocator>
  void bind_input(size_t index, const std::vector<Element, Allocator>&& data) = delete;

  void set_input_shape(size_t index, const std::vector<int64_t>& shape) {
    check(onnxc_executor_set_input_shape(get(), index, shape.data(), shape.size()));
  }
  /// Makes runs write an output to the executor's own memory, where `output` finds it.
  void own_output(size_t index) { check(onnxc_executor_own_output(get(), index)); }
  /// Returns the shape that an output will have. Extents that depend on data stay open.
  std::vector<int64_t> output_shape(size_t index) {
    std::vector<int64_t> shape = module_.output(index, prepare_variant()).shape;
    check(onnxc_executor_get_output_shape(get(), index, shape.data(), shape.size(), nullptr));
    return shape;
  }
  /// Readies the variant that the bound inputs select, and returns its index.
  size_t prepare_variant() {
    size_t variant = 0;
    check(onnxc_executor_prepare_variant(get(), &variant));
    return variant;
  }
  void run() { check(onnxc_executor_run(get())); }
  /// The data is valid until the next run.
  TensorView output(size_t index) { return view(onnxc_executor_get_output, index); }

  void set_seed(uint64_t seed) { check(onnxc_executor_set_seed(get(), seed)); }

  void reset_state() { check(onnxc_executor_reset_state(get())); }
  /// The data is valid until the next call for this state.
  TensorView state(size_t index) { return view(onnxc_executor_get_state, index); }
  void set_state(size_t index, const std::vector<int64_t>& shape, const void* data, size_t bytes) {
    check(onnxc_executor_set_state(get(), index, shape.data(), shape.size(), data, bytes));
  }
  onnxc_executor* get() noexcept { return handle_.get(); }

 private:
  template <typename Element>
  static void check_element(const TensorInfo& tensor) {
    detail::check_element<Element>(tensor.type, "'" + tensor.name + "'");
  }

  template <typename Query>
  TensorView view(Query query, size_t index) {
    onnxc_tensor tensor = {};
    check(query(get(), index, &tensor));
    return {tensor.type, std::vector<int64_t>(tensor.shape, tensor.shape + tensor.rank),
            tensor.data, tensor.bytes};
  }

  Module module_;
  std::unique_ptr<onnxc_executor, void (*)(onnxc_executor*)> handle_;
};

}  // namespace onnxc

#endif  // ONNXC_RUNTIME_HPP
