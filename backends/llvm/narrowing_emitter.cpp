#include "backends/llvm/narrowing_emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <vector>

namespace onnxc {
namespace {

using namespace llvm::Intrinsic;

llvm::Value* lowest_of(ElementType integer, llvm::Type* floating) {
  return llvm::ConstantFP::get(floating, static_cast<double>(lowest(integer).integer()));
}

llvm::Value* highest_of(ElementType integer, llvm::Type* floating) {
  return llvm::ConstantFP::get(floating, static_cast<double>(highest(integer).integer()));
}

llvm::Value* without_nan(llvm::IRBuilder<>& ir, llvm::Value* floating) {
  return ir.CreateSelect(ir.CreateFCmpORD(floating, floating), floating,
                         llvm::Constant::getNullValue(floating->getType()));
}

llvm::Value* lanes_from(llvm::IRBuilder<>& ir, llvm::Value* vector, int first, int count) {
  return ir.CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0));
}

/// x86 converts NaN and all that is out of range to the lowest Int32, which its saturating packs
/// take to the type's lowest value. So only the upper end needs a clamp, and that must keep NaN.
llvm::Value* narrow_by_packs(llvm::IRBuilder<>& ir, llvm::Value* floating, ExprType to,
                             bool rounds) {
  if (!is_unsigned(to.element)) floating = without_nan(ir, floating);
  llvm::Value* highest = highest_of(to.element, floating->getType());
  floating = ir.CreateSelect(ir.CreateFCmpOLT(highest, floating), highest, floating);
  const bool is_wide = to.lanes == 8;
  const ID nearest = is_wide ? x86_avx_cvt_ps2dq_256 : x86_sse2_cvtps2dq;
  const ID truncated = is_wide ? x86_avx_cvtt_ps2dq_256 : x86_sse2_cvttps2dq;
  llvm::Value* words = ir.CreateIntrinsic(rounds ? nearest : truncated, {}, {floating});
  llvm::Value* narrow =
      ir.CreateIntrinsic(x86_sse2_packssdw_128, {},
                         {lanes_from(ir, words, 0, 4), lanes_from(ir, words, to.lanes - 4, 4)});
  if (byte_size(to.element) == 1)
    narrow =
        ir.CreateIntrinsic(is_unsigned(to.element) ? x86_sse2_packuswb_128 : x86_sse2_packsswb_128,
                           {}, {narrow, narrow});
  return lanes_from(ir, narrow, 0, to.lanes);
}

/// aarch64's conversions saturate and give 0 for NaN, and its narrowing moves saturate too.
llvm::Value* narrow_by_moves(llvm::IRBuilder<>& ir, llvm::Value* floating, ExprType to,
                             bool rounds) {
  const auto vector_of = [&](unsigned bits, unsigned lanes) {
    return llvm::FixedVectorType::get(ir.getIntNTy(bits), lanes);
  };
  std::vector<llvm::Value*> halves;
  for (int first = 0; first < to.lanes; first += 4) {
    llvm::Value* four = lanes_from(ir, floating, first, 4);
    llvm::Value* words = ir.CreateIntrinsic(rounds ? aarch64_neon_fcvtns : aarch64_neon_fcvtzs,
                                            {vector_of(32, 4), four->getType()}, {four});
    halves.push_back(ir.CreateIntrinsic(aarch64_neon_sqxtn, {vector_of(16, 4)}, {words}));
  }
  llvm::Value* narrow = llvm::concatenateVectors(ir, {halves.front(), halves.back()});
  if (byte_size(to.element) == 1)
    narrow = ir.CreateIntrinsic(is_unsigned(to.element) ? aarch64_neon_sqxtun : aarch64_neon_sqxtn,
                                {vector_of(8, 8)}, {narrow});
  return lanes_from(ir, narrow, 0, to.lanes);
}

llvm::Value* narrow_by_clamping(llvm::IRBuilder<>& ir, llvm::Value* floating, ExprType to,
                                bool rounds) {
  llvm::Type* type = floating->getType();
  llvm::Value* lowest = lowest_of(to.element, type);
  llvm::Value* highest = highest_of(to.element, type);
  // NaN fails the first comparison, and so becomes the lowest value.
  if (!is_unsigned(to.element)) floating = without_nan(ir, floating);
  floating = ir.CreateSelect(ir.CreateFCmpOGT(floating, lowest), floating, lowest);
  floating = ir.CreateSelect(ir.CreateFCmpOLT(floating, highest), floating, highest);
  llvm::Type* words = type->getWithNewType(ir.getInt32Ty());
  // Floats of this size are one apart, so the sum rounds, and has the integer in its low bits.
  llvm::Value* rounder = llvm::ConstantFP::get(type, 0x1.8p23);
  return ir.CreateTrunc(rounds ? ir.CreateBitCast(ir.CreateFAdd(floating, rounder), words)
                               : ir.CreateFPToSI(floating, words),
                        type->getWithNewType(ir.getIntNTy(8 * byte_size(to.element))));
}

}  // namespace

llvm::Value* emit_narrowing(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* floating,
                            ExprType to, bool rounds) {
  // Both ways to saturate pass through Int16.
  const bool saturates = to.element != ElementType::UInt16 && (to.lanes == 4 || to.lanes == 8);
  if (saturates && target.isa() == Isa::X86 && (to.lanes == 4 || target.has("avx")))
    return narrow_by_packs(ir, floating, to, rounds);
  if (saturates && target.isa() == Isa::Aarch64) return narrow_by_moves(ir, floating, to, rounds);
  return narrow_by_clamping(ir, floating, to, rounds);
}

}  // namespace onnxc
