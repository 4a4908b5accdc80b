#pragma once

#include <optional>
#include <vector>

#include "runtime/driver.h"
#include "runtime/interpreter.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {

/// A TensorView refers to a tensor that someone else owns.
struct TensorView {
  ElementType type;
  const Dimensions& shape;
  ByteView data;
};

/// Ports hold the buffers and shapes that a caller has given an executor, and the memory of the
/// outputs that the executor owns. They check them for every driver. Failures throw `Error`.
class Ports {
 public:
  /// The workspace must outlive the ports.
  Ports(const std::vector<Variant>& variants, Workspace& workspace);

  Bindings& bindings() { return bindings_; }
  bool uses_host_memory() const;

  /// Forgets all buffers and shapes, and takes the variant's numbers of inputs and outputs.
  void unbind_all(const Variant& variant);
  // These take what the executor has checked.
  void set_input_shape(size_t index, const Dimensions& shape);
  void bind_input(size_t index, const Binding<const void*>& buffer, ElementType type);
  void bind_output(size_t index, const Binding<void*>& buffer);
  void own_output(size_t index) { outputs_[index].is_owned = true; }

  /// Tells whether all that is known of the inputs suits the variant.
  bool inputs_fit(const Variant& variant);
  /// Returns each input's shape: the one that was set, or else the one that its size implies.
  const std::vector<Dimensions>& input_shapes(const Variant& variant);
  /// Checks the buffers against the sizes that `interpreter` has prepared, and completes the
  /// bindings.
  void complete(const Interpreter& interpreter);

  /// After a run, notes the outputs' shapes, and fetches those whose size only the run knew. Where
  /// it can, such an output borrows the buffer that it lies in, and leaves its own as a pledge.
  void collect_outputs(Interpreter& interpreter);
  /// Before a run, gives borrowed buffers back, so that the pledges stay untouched and take no
  /// memory.
  void return_buffers();
  TensorView output(size_t index, ElementType type) const;

 private:
  struct Input {
    std::optional<uint64_t> bytes;  ///< The bound buffer has this size.
    bool has_shape = false;
    Dimensions shape;  ///< The caller has set this shape.
  };

  struct Output {
    std::optional<Binding<void*>> buffer;
    bool is_owned = false;
    Pages memory;      ///< An owned or late output lies here.
    Dimensions shape;  ///< The latest run gave this shape, and the bytes in `data`.
    ByteView data;
    std::optional<uint32_t> lender;  ///< `memory` is borrowed from this buffer of the workspace.
  };

  /// Writes the shape of input `index` to `shapes_`. Returns false if nothing tells it.
  bool find_shape(size_t index, const TensorInfo& tensor);
  Binding<void*> buffer_for(size_t index, const Interpreter& interpreter);
  bool holds_input(const Pages& memory) const;

  Workspace& workspace_;
  Bindings bindings_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<Dimensions> shapes_;
};

/// A Port is an input or output, as messages name it.
struct Port {
  const TensorInfo& tensor;
  Space space;
  size_t index;

  std::string name() const;
  /// Refuses a buffer of `bytes`, where the tensor has this shape.
  [[noreturn]] void refuse_size(const Dimensions& shape, uint64_t bytes) const;
};

/// Throws an error of the kind `InvalidArgument`.
[[noreturn]] void refuse_call(const std::string& reason);

}  // namespace onnxc::runtime
