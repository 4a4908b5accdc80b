#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "ir/scalar.h"
#include "ir/type.h"
#include "support/error.h"

namespace onnxc {

using Bytes = std::vector<std::byte>;

/// A Tensor is an immutable row-major array. Copies share the data. Its shape is fixed, except that
/// a tensor without elements may have open extents beside its 0.
class Tensor {
 public:
  Tensor(TensorType type, Bytes bytes);

  /// Makes a tensor of elements whose C++ type `T` is the one that stores `type.element`.
  template <typename T>
  static Tensor from(TensorType type, const std::vector<T>& elements) {
    const auto bytes = std::as_bytes(std::span(elements));
    return {std::move(type), Bytes(bytes.begin(), bytes.end())};
  }

  /// Makes a tensor by calling `element(offset)`, which returns a Scalar, in ascending order.
  template <typename Function>
  static Tensor generate(TensorType type, Function element) {
    Bytes bytes(type.bytes().fixed());
    for (int64_t offset = 0, size = type.size().fixed(); offset < size; ++offset)
      write(bytes, type.element, offset, element(offset));
    return {std::move(type), std::move(bytes)};
  }

  const TensorType& type() const { return type_; }
  const FixedShape& shape() const { return shape_; }
  int64_t size() const { return std::ssize(*bytes_) / byte_size(type_.element); }
  std::span<const std::byte> bytes() const { return *bytes_; }

  /// Returns the elements. `T` must be the C++ type that stores this tensor's element type.
  template <typename T>
  std::span<const T> elements() const {
    check(static_cast<int>(sizeof(T)) == byte_size(type_.element),
          "elements are read in their own type");
    return {reinterpret_cast<const T*>(bytes_->data()), bytes_->size() / sizeof(T)};
  }

  Scalar at(int64_t offset) const;
  /// Returns an element converted to double, whatever its type.
  double float_at(int64_t offset) const;

  Tensor reshaped(Shape shape) const;

  /// Two tensors are equal if their types and their bytes are.
  bool operator==(const Tensor& other) const;

 private:
  static void write(Bytes& bytes, ElementType type, int64_t offset, Scalar value);

  TensorType type_;
  FixedShape shape_;
  std::shared_ptr<const Bytes> bytes_;
};

/// Rearranges `tensor` into `layout`, and returns it as a tensor of its `stored_type`.
Tensor to_layout(const Tensor& tensor, Layout layout);
/// Undoes `to_layout`, and returns a row-major tensor of `type`.
Tensor from_layout(const Tensor& stored, const TensorType& type, Layout layout);

}  // namespace onnxc
