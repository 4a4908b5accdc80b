#include "backends/llvm/dot_emitter.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>
#include <bit>

#include "support/error.h"

namespace onnxc {
namespace {

using namespace llvm::Intrinsic;

/// These are the intrinsics for vectors of 4, 8 and 16 accumulators.
using X86Widths = std::array<ID, 3>;
constexpr X86Widths kAddByteProducts{x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256,
                                     x86_avx512_vpdpbusd_512};
constexpr X86Widths kAddShortProducts{x86_avx512_vpdpwssd_128, x86_avx512_vpdpwssd_256,
                                      x86_avx512_vpdpwssd_512};
constexpr X86Widths kShortProducts{x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512};
constexpr X86Widths kPairSums{x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw,
                              x86_avx512_pmaddubs_w_512};

/// A target file may ask for wider vectors than its x86 features provide.
bool is_x86_vector(const Target& target, int lanes) {
  return lanes == 4 || (lanes == 8 && target.has("avx2")) ||
         (lanes == 16 && target.has("avx512bw"));
}

bool has_vnni(const Target& target, int lanes) {
  if (target.has("avx512vnni") && target.has("avx512vl")) return true;
  return target.has("avxvnni") && lanes <= 8;
}

int lanes_of(llvm::Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

llvm::Value* part_of(llvm::IRBuilder<>& ir, llvm::Value* vector, int first, int count) {
  return ir.CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0));
}

llvm::Value* joined_parts(llvm::IRBuilder<>& ir, const std::vector<llvm::Value*>& parts) {
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir, parts);
}

/// The three operands are vectors of 32-bit lanes, in which factors of type `factors` are packed.
llvm::Value* emit_x86_dot(llvm::IRBuilder<>& ir, const Target& target, ElementType factors,
                          llvm::Value* a, llvm::Value* b, llvm::Value* sum) {
  const int lanes = lanes_of(sum);
  const int width = std::countr_zero(static_cast<unsigned>(lanes / 4));
  if (has_vnni(target, lanes))
    return ir.CreateIntrinsic(
        (factors == ElementType::Int8 ? kAddByteProducts : kAddShortProducts).at(width), {},
        {sum, a, b});
  llvm::Type* shorts = llvm::FixedVectorType::get(ir.getInt16Ty(), 2 * lanes);
  return ir.CreateAdd(
      sum, ir.CreateIntrinsic(kShortProducts.at(width), {},
                              {ir.CreateBitCast(a, shorts), ir.CreateBitCast(b, shorts)}));
}

/// Emits `dp4a` as inline assembly, because LLVM 19 has no intrinsic for it.
llvm::Value* emit_dp4a(llvm::IRBuilder<>& ir, const Expr& dot, llvm::Value* a, llvm::Value* b,
                       llvm::Value* sum) {
  llvm::Type* pack = ir.getInt32Ty();
  llvm::InlineAsm* dp4a =
      llvm::InlineAsm::get(llvm::FunctionType::get(pack, {pack, pack, pack}, false),
                           is_unsigned(dot.operand(0).element()) ? "dp4a.u32.s32 $0, $1, $2, $3;"
                                                                 : "dp4a.s32.s32 $0, $1, $2, $3;",
                           "=r,r,r,r", /*hasSideEffects=*/false);
  if (dot.lanes() == 1) return ir.CreateCall(dp4a, {a, b, sum});
  for (int lane = 0; lane < dot.lanes(); ++lane) {
    const std::array operands{ir.CreateExtractElement(a, lane), ir.CreateExtractElement(b, lane),
                              ir.CreateExtractElement(sum, lane)};
    sum = ir.CreateInsertElement(sum, ir.CreateCall(dp4a, operands), lane);
  }
  return sum;
}

}  // namespace

bool has_dot_instruction(const Target& target, const Expr& dot) {
  const ElementType type = dot.operand(0).element();
  if (target.gpu) return type != ElementType::Int16 && target.byte_dot() != ByteDot::None;
  if (target.isa() != Isa::X86)
    return type == ElementType::Int8 && target.has("dotprod") && dot.lanes() == 4;
  if (!is_x86_vector(target, dot.lanes())) return false;
  return type == ElementType::Int16 ||
         (type == ElementType::UInt8 && has_vnni(target, dot.lanes()));
}

llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const Target& target, const Expr& dot,
                      std::span<llvm::Value* const> operands) {
  llvm::Value* sum = operands[2];
  llvm::Value* b = ir.CreateBitCast(operands[1], sum->getType());
  llvm::Value* a =
      dot.operand(0).lanes() == dot.operand(1).lanes()
          ? ir.CreateBitCast(operands[0], sum->getType())
          : ir.CreateVectorSplat(dot.lanes(), ir.CreateBitCast(operands[0], ir.getInt32Ty()));
  if (target.gpu) return emit_dp4a(ir, dot, a, b, sum);
  if (target.isa() == Isa::X86)
    return emit_x86_dot(ir, target, dot.operand(1).element(), a, b, sum);
  llvm::Type* bytes = operands[1]->getType();
  return ir.CreateIntrinsic(aarch64_neon_sdot, {sum->getType(), bytes},
                            {sum, operands[1], ir.CreateBitCast(a, bytes)});
}

bool has_pair_sums_instruction(const Target& target, const Expr& sums) {
  // SSE4.2 implies SSSE3.
  return target.isa() == Isa::X86 && target.has("sse4.2") &&
         is_x86_vector(target, sums.lanes() / 2);
}

llvm::Value* emit_pair_sums(llvm::IRBuilder<>& ir, const Expr& sums,
                            std::span<llvm::Value* const> operands) {
  const int packs = sums.lanes() / 2;
  const auto repeated = [&](llvm::Value* bytes) {
    if (lanes_of(bytes) == 4 * packs) return bytes;
    return ir.CreateBitCast(ir.CreateVectorSplat(packs, ir.CreateBitCast(bytes, ir.getInt32Ty())),
                            llvm::FixedVectorType::get(ir.getInt8Ty(), 4 * packs));
  };
  return ir.CreateIntrinsic(kPairSums.at(std::countr_zero(static_cast<unsigned>(packs / 4))), {},
                            {repeated(operands[0]), repeated(operands[1])});
}

llvm::Value* emit_matrix_dot(llvm::IRBuilder<>& ir, const Target& target,
                             std::span<llvm::Value* const> operands) {
  check(target.has("i8mm"), "a MatrixDotAdd is used only where the target has it");
  return ir.CreateIntrinsic(aarch64_neon_smmla, {operands[2]->getType(), operands[0]->getType()},
                            {operands[2], operands[0], operands[1]});
}

bool is_neon_pairwise_add(const Target& target, const Expr& dot) {
  return target.has("neon") && dot.lanes() % 4 == 0 &&
         dot.operand(0).type() == ExprType{ElementType::Int16, 2 * dot.lanes()} &&
         dot.operand(1).is_integer(1);
}

llvm::Value* emit_pairwise_add(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* shorts,
                               llvm::Value* sum) {
  std::vector<llvm::Value*> parts;
  for (int first = 0; first < lanes_of(sum); first += 4) {
    llvm::Value* four = part_of(ir, sum, first, 4);
    llvm::Value* eight = part_of(ir, shorts, 2 * first, 8);
    const std::array types{four->getType(), eight->getType()};
    parts.push_back(
        target.isa() == Isa::Armv7
            ? ir.CreateIntrinsic(arm_neon_vpadals, types, {four, eight})
            : ir.CreateAdd(four, ir.CreateIntrinsic(aarch64_neon_saddlp, types, {eight})));
  }
  return joined_parts(ir, parts);
}

bool is_neon_byte_product(const Target& target, const Expr& expr) {
  return target.has("neon") && expr.is(Op::Mul) && expr.element() == ElementType::Int16 &&
         expr.lanes() % 8 == 0 && std::ranges::all_of(expr.operands(), [](const Expr& factor) {
           return factor.is(Op::Cast) && factor.operand(0).element() == ElementType::Int8;
         });
}

llvm::Value* emit_widening_product(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* a,
                                   llvm::Value* b) {
  const ID multiply = target.isa() == Isa::Armv7 ? ID{arm_neon_vmulls} : ID{aarch64_neon_smull};
  // An instruction takes 64 bits of each factor.
  const unsigned bits = a->getType()->getScalarSizeInBits();
  const auto count = static_cast<int>(64 / bits);
  std::vector<llvm::Value*> parts;
  for (int first = 0; first < lanes_of(a); first += count)
    parts.push_back(
        ir.CreateIntrinsic(multiply, {llvm::FixedVectorType::get(ir.getIntNTy(2 * bits), count)},
                           {part_of(ir, b, first, count), part_of(ir, a, first, count)}));
  return joined_parts(ir, parts);
}

bool has_short_product(const Target& target, int lanes) {
  return target.isa() == Isa::X86 ? is_x86_vector(target, lanes)
                                  : target.has("neon") && lanes % 4 == 0;
}

llvm::Value* emit_short_product(llvm::IRBuilder<>& ir, const Target& target,
                                std::span<llvm::Value* const> operands) {
  llvm::Value* sum = operands[2];
  if (target.isa() == Isa::X86) {
    // The upper half of each 32-bit lane of `a` is zero, so each dot product is a single product.
    llvm::Value* a = ir.CreateZExt(operands[0], sum->getType());
    return emit_x86_dot(ir, target, ElementType::Int16, a,
                        ir.CreateSExt(operands[1], sum->getType()), sum);
  }
  return ir.CreateAdd(sum, emit_widening_product(ir, target, operands[0], operands[1]));
}

}  // namespace onnxc
