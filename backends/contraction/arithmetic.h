#pragma once

#include "ir/target.h"
#include "ir/task.h"
#include "ir/weight_limits.h"

namespace onnxc {

/// The element types in `C += A * B`. A and B may be narrower than C.
struct OperandTypes {
  ElementType a = ElementType::Float32;
  ElementType b = ElementType::Float32;
  ElementType c = ElementType::Float32;
  FactorRounding rounding = FactorRounding::None;
};

/// Returns the types in which the anchor's operands and its result are stored.
OperandTypes operand_types(const Task& task);
OperandTypes operand_types(const Graph& body, const Node& anchor);

/// The ways to multiply Float16, from the one that every device has to the fastest. The knob
/// `half_math` holds one of these, as the fastest that a kernel may use. For bytes and TF32 it
/// decides only whether tensor cores are used.
enum class HalfMath { Widened, Native, TensorCores };

HalfMath fastest_half_math(const OperandTypes& stored, const Target& target);

/// Returns the usual number of products in a partial sum of Float16. A GPU's 32 have a few times
/// the rounding error of storing their result. Ending a sum every 64 products already costs a CPU
/// about 8%, and its convolutions round that up to whole windows, to at most 8 times as many.
inline int64_t longest_partial_sum(const Target& target) { return target.gpu ? 32 : 64; }

/// The instruction with which a kernel multiplies and accumulates.
struct Arithmetic {
  enum class Method {
    MultiplyAdd,       ///< The operands are widened to C's type, and multiplied in that.
    HalfPartialSums,   ///< Short partial sums are made in Float16, and then added up in Float32.
    DotProduct,        ///< One instruction takes 32 bits of K: dp4a, sdot, vpdpbusd or pmaddwd.
    ShortSums,         ///< A few products of bytes are added in Int16: see ir/weight_limits.h.
    MatrixDotProduct,  ///< `smmla` takes eight bytes of K for two rows and two columns.
    TensorCores,       ///< A warp multiplies whole fragments. See Mma in ir/kernel.h.
    QuadPairs,         ///< On Volta's tensor cores, each eight threads multiply by themselves.
    Wmma,              ///< Xavier's tensor cores take bytes straight from shared memory.
  };

  /// Chooses the target's fastest method, but none faster than `at_most`.
  static Arithmetic fastest(const OperandTypes& stored, const Target& target, HalfMath at_most);
  static Arithmetic widened_to(ElementType c) { return {Method::MultiplyAdd, {c, c, c}}; }
  /// Chooses for a kernel that multiplies lane by lane, and ends a partial sum after every
  /// `products` products.
  static Arithmetic lanewise(const OperandTypes& stored, const Target& target, int64_t products);

  bool has_partial_sums() const { return method == Method::HalfPartialSums; }
  bool has_mma() const {
    return method == Method::TensorCores || method == Method::QuadPairs || method == Method::Wmma;
  }
  /// Returns whether a sum can become infinite although it would be finite in Float32.
  bool may_overflow() const { return has_partial_sums() || rounds_to_halves; }
  /// Returns how many elements of an operand fill a 32-bit pack.
  int pack_length() const { return 4 / byte_size(types.a); }
  /// Returns how many steps along K one instruction takes.
  int dot_length() const {
    if (method == Method::ShortSums) return WeightLimits{types.a}.pack();
    if (method == Method::MatrixDotProduct) return 8;
    return method == Method::DotProduct ? pack_length() : 1;
  }

  Method method = Method::MultiplyAdd;
  /// The types in which a kernel holds the operands. A and B are of one size.
  OperandTypes types;
  /// Whether an operand is stored in Float32, and held in Float16.
  bool rounds_to_halves = false;
};

}  // namespace onnxc
