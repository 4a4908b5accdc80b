#include "backends/llvm/expr_emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "backends/llvm/dot_emitter.h"
#include "backends/llvm/narrowing_emitter.h"
#include "backends/math/expansions.h"
#include "ir/match.h"
#include "support/error.h"

namespace onnxc {
namespace {

bool converts_halves(const Target& target) {
  return target.gpu || target.has("neon") || target.has("f16c");
}

/// See MathExpander::leave_exp_to_hardware.
llvm::Value* approximate_exp(llvm::IRBuilder<>& ir, llvm::Value* x) {
  llvm::Value* result = ir.CreateFMul(x, llvm::ConstantFP::get(x->getType(), std::numbers::log2e));
  const auto power_of_two = [&](llvm::Value* exponent) {
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_ex2_approx_ftz_f, {}, {exponent});
  };
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  if (vector == nullptr) return power_of_two(result);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane)
    result =
        ir.CreateInsertElement(result, power_of_two(ir.CreateExtractElement(result, lane)), lane);
  return result;
}

/// Converts Float32 to Int32 with only instructions that take vectors on every x86.
llvm::Value* saturated_int32(llvm::IRBuilder<>& ir, llvm::Value* x, llvm::Type* type) {
  const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  // These selects are a maximum and a minimum. The upper limit is the last float below 2^31.
  llvm::Value* low = number(-0x1p31);
  llvm::Value* high = number(0x1p31 - 128);
  llvm::Value* inside = ir.CreateSelect(ir.CreateFCmpOGT(x, low), x, low);
  inside = ir.CreateSelect(ir.CreateFCmpOLT(inside, high), inside, high);
  llvm::Value* excess = ir.CreateLShr(ir.CreateSExt(ir.CreateFCmpOGT(x, high), type), 1);
  return ir.CreateAnd(ir.CreateOr(ir.CreateFPToSI(inside, type), excess),
                      ir.CreateSExt(ir.CreateFCmpORD(x, x), type));
}

/// Returns the packs of `size` bytes that a shuffle of bytes picks, or nothing if it takes any
/// apart.
std::vector<int> whole_packs_of(const std::vector<int>& lanes, int size) {
  if (lanes.size() % size != 0) return {};
  std::vector<int> packs;
  for (int i = 0; i < std::ssize(lanes); ++i) {
    if (i % size == 0) packs.push_back(lanes[i] / size);
    if (lanes[i] != size * packs.back() + i % size) return {};
  }
  return packs;
}

}  // namespace

llvm::Value* ExprEmitter::emit(const Expr& expr) {
  if (const auto* known = values_.find(expr)) return *known;
  llvm::Value* value = match(
      expr.kind(),
      [&](const Literal& literal) { return emit_literal(literal.value, expr.element()); },
      [&](const Operation& operation) { return emit_operation(operation.op, expr); },
      [&](const Shuffle& picks) { return emit_shuffle(expr, picks.lanes); },
      [](const auto&) -> llvm::Value* {
        throw InternalError("a verified kernel has no unbound symbol and no Element");
      });
  bind(expr, value);
  return value;
}

llvm::Type* ExprEmitter::type_of(ExprType type) const {
  llvm::Type* scalar = nullptr;
  switch (type.element) {
    case ElementType::Bool: scalar = ir_.getInt1Ty(); break;
    case ElementType::Float32: scalar = ir_.getFloatTy(); break;
    case ElementType::Float64: scalar = ir_.getDoubleTy(); break;
    case ElementType::Index: scalar = index_type_; break;
    default: scalar = ir_.getIntNTy(8 * byte_size(type.element));
  }
  return type.lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, type.lanes);
}

llvm::Value* ExprEmitter::emit_literal(Scalar value, ElementType type) const {
  if (type == ElementType::Float16) return ir_.getInt16(to_half_bits(value.floating()));
  if (is_float(type)) return llvm::ConstantFP::get(type_of({type}), value.floating());
  return llvm::ConstantInt::get(type_of({type}), value.integer(), !is_unsigned(type));
}

llvm::Value* ExprEmitter::emit_shuffle(const Expr& expr, const std::vector<int>& lanes) {
  const int width = expr.operand(0).lanes();
  if (width > 1 && lanes.size() > 1 && expr.operands().size() <= 2) {
    llvm::Value* first = emit(expr.operands().front());
    llvm::Value* last = emit(expr.operands().back());
    // On a GPU, LLVM would store joined bytes four at a time, and so with conflicts in shared
    // memory's banks. On NEON it would not see that repeating a pair of bytes is a `dup`.
    const int size = target_.gpu ? 4 : 2;
    const bool moves_bytes = target_.isa() != Isa::X86 && width % size == 0 &&
                             byte_size(expr.element()) == 1 && expr.element() != ElementType::Bool;
    const std::vector<int> packs = moves_bytes ? whole_packs_of(lanes, size) : std::vector<int>();
    if (packs.empty()) return ir_.CreateShuffleVector(first, last, lanes);
    llvm::Type* words = llvm::FixedVectorType::get(ir_.getIntNTy(8 * size), width / size);
    return ir_.CreateBitCast(ir_.CreateShuffleVector(ir_.CreateBitCast(first, words),
                                                     ir_.CreateBitCast(last, words), packs),
                             type_of(expr.type()));
  }
  llvm::Value* result = llvm::PoisonValue::get(type_of(expr.type()));
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    llvm::Value* picked = emit(expr.operand(lanes[lane] / width));
    if (width > 1) picked = ir_.CreateExtractElement(picked, lanes[lane] % width);
    result = lanes.size() == 1 ? picked : ir_.CreateInsertElement(result, picked, lane);
  }
  return result;
}

llvm::Value* ExprEmitter::emit_for_target(Op op, const Expr& expr) {
  if (target_.isa() == Isa::Armv7) {
    if (const std::optional<Expr> expanded = expand_for_armv7(expr)) return emit(*expanded);
  }
  if (op == Op::Cast && !converts_halves(target_)) {
    if (const std::optional<Expr> expanded = expand_half_cast(expr)) return emit(*expanded);
  }
  if (op == Op::Cast && expr.operand(0).element() == ElementType::Float32 &&
      !is_float(expr.element()) && expr.element() != ElementType::Bool &&
      byte_size(expr.element()) <= 2)
    return emit_quantization(expr);
  // On x86, LLVM would saturate each lane by itself.
  if (op == Op::Cast && target_.isa() == Isa::X86 && expr.lanes() > 1 &&
      expr.operand(0).element() == ElementType::Float32) {
    if (expr.element() == ElementType::Int32)
      return saturated_int32(ir_, emit(expr.operand(0)), type_of(expr.type()));
    if (const std::optional<Expr> expanded = expand_wide_integer_cast(expr)) return emit(*expanded);
  }
  if (op == Op::DotAdd && is_neon_pairwise_add(target_, expr))
    return emit_pairwise_add(ir_, target_, emit(expr.operand(0)), emit(expr.operand(2)));
  if (is_neon_byte_product(target_, expr))
    return emit_widening_product(ir_, target_, emit(expr.operand(0).operand(0)),
                                 emit(expr.operand(1).operand(0)));
  if (op == Op::DotAdd && !has_dot_instruction(target_, expr))
    return emit(expr.lanes() % 8 == 0 ? split_dot_add(expr) : expand_dot_add(expr));
  if (op == Op::PairSums && !has_pair_sums_instruction(target_, expr))
    return emit(expand_pair_sums(expr));
  // LLVM selects a widening multiply only if the extensions are its direct operands.
  if (op == Op::MulAdd && has_short_product(target_, expr.lanes())) {
    const std::optional<Expr> a = short_behind(expr.operand(0));
    const std::optional<Expr> b = short_behind(expr.operand(1));
    if (a && b)
      return emit_short_product(ir_, target_,
                                std::array{emit(*a), emit(*b), emit(expr.operand(2))});
  }
  // On armv7, LLVM converts halves one by one unless it is given the intrinsic.
  if (op == Op::Cast && target_.isa() == Isa::Armv7 && expr.lanes() % 4 == 0 &&
      (expr.element() == ElementType::Float16 || expr.operand(0).element() == ElementType::Float16))
    return emit_neon_half_cast(expr);
  // On aarch64, LLVM converts vectors of 64-bit integers through doubles, which rounds twice.
  if (op == Op::Cast && expr.lanes() > 1 && expr.element() == ElementType::Float32 &&
      (expr.operand(0).element() == ElementType::Int64 ||
       expr.operand(0).element() == ElementType::UInt64)) {
    std::vector<Expr> lanes;
    lanes.reserve(expr.lanes());
    for (int lane = 0; lane < expr.lanes(); ++lane)
      lanes.push_back(cast(lane_of(expr.operand(0), lane), expr.element()));
    return emit(pack(lanes));
  }
  return nullptr;
}

llvm::Value* ExprEmitter::emit_operation(Op op, const Expr& expr) {
  if (llvm::Value* value = emit_for_target(op, expr)) return value;
  std::vector<llvm::Value*> x;
  for (const Expr& operand : expr.operands()) x.push_back(emit(operand));
  switch (op) {
    case Op::Select: return ir_.CreateSelect(x[0], x[1], x[2]);
    case Op::Cast: return emit_cast(x[0], expr.operand(0).element(), expr.type());
    case Op::Bitcast: return ir_.CreateBitCast(x[0], type_of(expr.type()));
    case Op::Splat: return ir_.CreateVectorSplat(expr.lanes(), x[0]);
    case Op::DotAdd: return emit_dot(ir_, target_, expr, x);
    case Op::PairSums: return emit_pair_sums(ir_, expr, x);
    case Op::MatrixDotAdd: return emit_matrix_dot(ir_, target_, x);
    case Op::LaneBits:
      return ir_.CreateZExt(ir_.CreateBitCast(x[0], ir_.getIntNTy(expr.operand(0).lanes())),
                            ir_.getInt64Ty());
    case Op::CountOnes:
      return ir_.CreateTrunc(ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, x[0]), index_type_);
    case Op::TrailingZeros:
      return ir_.CreateTrunc(ir_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, x[0], ir_.getFalse()),
                             index_type_);
    case Op::Ramp: {
      std::vector<llvm::Constant*> steps;
      steps.reserve(expr.lanes());
      for (int lane = 0; lane < expr.lanes(); ++lane)
        steps.push_back(
            llvm::ConstantInt::getSigned(index_type_, lane * expr.operand(1).bounds().min));
      return ir_.CreateAdd(ir_.CreateVectorSplat(expr.lanes(), x[0]),
                           llvm::ConstantVector::get(steps));
    }
    default:
      if (expr.element() == ElementType::Float16) return emit_on_halves(op, expr);
      return is_float(expr.operand(0).element()) ? emit_float(op, expr, x)
                                                 : emit_integer(op, expr, x);
  }
}

llvm::Value* ExprEmitter::emit_as_halves(const Expr& expr) {
  // LLVM selects a by-lane multiply only if the lane is extracted from a vector of floats.
  if (expr.is(Op::Splat)) {
    const Expr& scalar = expr.operand(0);
    if (const auto* pick = scalar.as<Shuffle>();
        pick != nullptr && scalar.operands().size() == 1 && scalar.operand(0).lanes() > 1)
      return ir_.CreateShuffleVector(emit_as_halves(scalar.operand(0)),
                                     std::vector(expr.lanes(), pick->lanes[0]));
  }
  llvm::Value* bits = emit(expr);
  return ir_.CreateBitCast(bits, bits->getType()->getWithNewType(ir_.getHalfTy()));
}

llvm::Value* ExprEmitter::emit_on_halves(Op op, const Expr& expr) {
  check(target_.computes_halves(), "Float16 is computed only where the target can");
  std::vector<llvm::Value*> x;
  for (const Expr& operand : expr.operands()) x.push_back(emit_as_halves(operand));
  return ir_.CreateBitCast(emit_float(op, expr, x), type_of(expr.type()));
}

llvm::Value* ExprEmitter::emit_float(Op op, const Expr& expr, const std::vector<llvm::Value*>& x) {
  const auto intrinsic = [&](llvm::Intrinsic::ID id) {
    return ir_.CreateIntrinsic(id, {x[0]->getType()}, x);
  };
  switch (op) {
    case Op::Add: return ir_.CreateFAdd(x[0], x[1]);
    case Op::Sub: return ir_.CreateFSub(x[0], x[1]);
    case Op::Mul: return ir_.CreateFMul(x[0], x[1]);
    case Op::Div: return ir_.CreateFDiv(x[0], x[1]);
    case Op::Min:
    case Op::Max: return emit_float_extreme(op, expr, x[0], x[1]);
    // On ARM, LLVM would split an fmuladd for cores where it expects that to be faster.
    case Op::MulAdd:
      return intrinsic(target_.isa() == Isa::X86 ? llvm::Intrinsic::fmuladd : llvm::Intrinsic::fma);
    case Op::Neg: return ir_.CreateFNeg(x[0]);
    case Op::Abs: return intrinsic(llvm::Intrinsic::fabs);
    case Op::Sqrt: return intrinsic(llvm::Intrinsic::sqrt);
    case Op::Exp:
      check(target_.isa() == Isa::Ptx, "only PTX has an instruction for Exp");
      return approximate_exp(ir_, x[0]);
    case Op::Floor: return intrinsic(llvm::Intrinsic::floor);
    case Op::Round: return intrinsic(llvm::Intrinsic::roundeven);
    case Op::Less: return ir_.CreateFCmpOLT(x[0], x[1]);
    case Op::LessEqual: return ir_.CreateFCmpOLE(x[0], x[1]);
    case Op::Equal: return ir_.CreateFCmpOEQ(x[0], x[1]);
    default: throw InternalError("elementary functions are expanded before they are emitted");
  }
}

llvm::Value* ExprEmitter::emit_float_extreme(Op op, const Expr& expr, llvm::Value* a,
                                             llvm::Value* b) {
  const bool is_neon =
      target_.isa() == Isa::Aarch64 ||
      (target_.isa() == Isa::Armv7 && expr.lanes() > 1 && expr.element() == ElementType::Float32);
  const bool has_max_nan = target_.isa() == Isa::Ptx && target_.gpu->compute_capability >= 80 &&
                           expr.element() == ElementType::Float32;
  if (is_neon || has_max_nan)
    return ir_.CreateBinaryIntrinsic(
        op == Op::Min ? llvm::Intrinsic::minimum : llvm::Intrinsic::maximum, a, b);

  // This select is one x86 instruction, which propagates a NaN in `a` but not one in `b`.
  llvm::Value* result =
      ir_.CreateSelect(op == Op::Min ? ir_.CreateFCmpOLT(b, a) : ir_.CreateFCmpOGT(b, a), b, a);
  const std::optional<Scalar> bound = expr.operand(1).constant();
  if (bound && !std::isnan(bound->floating())) return result;
  // A float with all bits set is a NaN, and setting the bits costs less than a blend.
  llvm::Type* bits =
      type_of({expr.element() == ElementType::Float32 ? ElementType::Int32 : ElementType::Int64,
               expr.lanes()});
  llvm::Value* nan_mask = ir_.CreateSExt(ir_.CreateFCmpUNO(b, b), bits);
  return ir_.CreateBitCast(ir_.CreateOr(ir_.CreateBitCast(result, bits), nan_mask), a->getType());
}

llvm::Value* ExprEmitter::emit_integer(Op op, const Expr& expr,
                                       const std::vector<llvm::Value*>& x) {
  const bool is_signed = !is_unsigned(expr.operand(0).element());
  switch (op) {
    case Op::Add: return ir_.CreateAdd(x[0], x[1]);
    case Op::Sub: return ir_.CreateSub(x[0], x[1]);
    case Op::Mul: return ir_.CreateMul(x[0], x[1]);
    case Op::Div:
    case Op::Rem: return emit_division(op, expr, x[0], x[1]);
    case Op::Min:
      return ir_.CreateBinaryIntrinsic(is_signed ? llvm::Intrinsic::smin : llvm::Intrinsic::umin,
                                       x[0], x[1]);
    case Op::Max:
      return ir_.CreateBinaryIntrinsic(is_signed ? llvm::Intrinsic::smax : llvm::Intrinsic::umax,
                                       x[0], x[1]);
    case Op::MulAdd: return ir_.CreateAdd(ir_.CreateMul(x[0], x[1]), x[2]);
    case Op::Neg: return ir_.CreateNeg(x[0]);
    case Op::Abs:
      return is_signed ? ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, x[0], ir_.getFalse())
                       : x[0];
    case Op::Less: return is_signed ? ir_.CreateICmpSLT(x[0], x[1]) : ir_.CreateICmpULT(x[0], x[1]);
    case Op::LessEqual:
      return is_signed ? ir_.CreateICmpSLE(x[0], x[1]) : ir_.CreateICmpULE(x[0], x[1]);
    case Op::Equal: return ir_.CreateICmpEQ(x[0], x[1]);
    case Op::And: return ir_.CreateAnd(x[0], x[1]);
    case Op::Or: return ir_.CreateOr(x[0], x[1]);
    case Op::Xor: return ir_.CreateXor(x[0], x[1]);
    case Op::Not: return ir_.CreateNot(x[0]);
    case Op::ShiftLeft: return ir_.CreateShl(x[0], x[1]);
    case Op::ShiftRight: return is_signed ? ir_.CreateAShr(x[0], x[1]) : ir_.CreateLShr(x[0], x[1]);
    default: throw InternalError("not an operation on integers");
  }
}

llvm::Value* ExprEmitter::emit_division(Op op, const Expr& expr, llvm::Value* dividend,
                                        llvm::Value* divisor) {
  const auto divide = [&](bool is_signed, llvm::Value* by) {
    if (op == Op::Div)
      return is_signed ? ir_.CreateSDiv(dividend, by) : ir_.CreateUDiv(dividend, by);
    return is_signed ? ir_.CreateSRem(dividend, by) : ir_.CreateURem(dividend, by);
  };
  const bool is_signed = !is_unsigned(expr.element());
  const std::optional<Scalar> constant = expr.operand(1).constant();
  if (constant && constant->integer() > 0)
    return divide(is_signed && expr.operand(0).bounds().min < 0, divisor);
  const Expr& by = expr.operand(1);
  if (by.is_open() && expr.element() == ElementType::Index && by.bounds().min > 0)
    return divide(expr.operand(0).bounds().min < 0, divisor);

  // A CPU traps on x / 0 and on the lowest integer / -1, so both divide by 1 instead.
  llvm::Type* type = divisor->getType();
  llvm::Value* zero = llvm::Constant::getNullValue(type);
  llvm::Value* is_zero = ir_.CreateICmpEQ(divisor, zero);
  llvm::Value* is_minus_one =
      is_signed ? ir_.CreateICmpEQ(divisor, llvm::Constant::getAllOnesValue(type)) : is_zero;
  llvm::Value* result =
      divide(is_signed, ir_.CreateSelect(ir_.CreateOr(is_zero, is_minus_one),
                                         llvm::ConstantInt::get(type, 1), divisor));
  if (op == Op::Rem) return result;
  return ir_.CreateSelect(is_zero, zero,
                          ir_.CreateSelect(is_minus_one, ir_.CreateNeg(result), result));
}

llvm::Value* ExprEmitter::emit_neon_half_cast(const Expr& expr) {
  const llvm::Intrinsic::ID convert = expr.element() == ElementType::Float16
                                          ? llvm::Intrinsic::arm_neon_vcvtfp2hf
                                          : llvm::Intrinsic::arm_neon_vcvthf2fp;
  std::vector<llvm::Value*> parts;
  for (int first = 0; first < expr.lanes(); first += 4)
    parts.push_back(ir_.CreateIntrinsic(convert, {}, {emit(slice(expr.operand(0), first, 4))}));
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir_, parts);
}

/// The conversion takes in a Round before it. A GPU rounds at an eighth of the speed of an
/// addition, so on tensor cores that alone would take a short product longer than its multiply-adds
/// do.
llvm::Value* ExprEmitter::emit_quantization(const Expr& cast) {
  Expr floating = cast.operand(0);
  const bool rounds = floating.is(Op::Round);
  if (rounds) floating = Expr(floating.operand(0));
  // Saturating to an unsigned type does a ReLU's work.
  if (is_unsigned(cast.element()) && floating.is(Op::Max) &&
      floating.operand(1).constant() == Scalar::from_float(0))
    floating = Expr(floating.operand(0));
  return emit_narrowing(ir_, target_, emit(floating), cast.type(), rounds);
}

llvm::Value* ExprEmitter::emit_cast(llvm::Value* value, ElementType from, ExprType to) {
  llvm::Type* type = type_of(to);
  if (to.element == ElementType::Bool) {
    llvm::Value* zero = llvm::Constant::getNullValue(value->getType());
    return is_float(from) ? ir_.CreateFCmpUNE(value, zero) : ir_.CreateICmpNE(value, zero);
  }
  if (from == ElementType::Float16)
    return ir_.CreateFPExt(ir_.CreateBitCast(value, type->getWithNewType(ir_.getHalfTy())), type);
  if (to.element == ElementType::Float16)
    return ir_.CreateBitCast(ir_.CreateFPTrunc(value, type->getWithNewType(ir_.getHalfTy())), type);
  if (is_float(from) && is_float(to.element)) return ir_.CreateFPCast(value, type);
  if (is_float(from))
    return ir_.CreateIntrinsic(
        is_unsigned(to.element) ? llvm::Intrinsic::fptoui_sat : llvm::Intrinsic::fptosi_sat,
        {type, value->getType()}, {value});
  if (is_float(to.element))
    return is_unsigned(from) ? ir_.CreateUIToFP(value, type) : ir_.CreateSIToFP(value, type);
  return ir_.CreateIntCast(value, type, !is_unsigned(from));
}

}  // namespace onnxc
