#pragma once

// The prelude holds the definitions at the top of a module. They choose by `#ifdef` among what the
// driver offers, so a module requires no extension for Float16, dot products or shuffles.

#include <string>

namespace onnxc::opencl {

/// Returns the definitions that every kernel needs.
std::string common_prelude();

/// Defines the types in which kernels hold Float16, for scalars and each vector length N:
///
///     HalfN                            its type in registers
///     from_bitsN, to_bitsN             between that and ushortN
///     to_halfN(floatN)                 rounds
///     to_stored_halfN(floatN)          the same, but may leave the rounding to a store
///     select_halfN(no, yes, intN)
///     load_halfN, store_halfN          through a pointer to `half`
///     load_whole_halfN, store_whole_halfN
///                                      the same, if the pointer is aligned as halfN must be
///
/// If `with_arithmetic` is set and the device has cl_khr_fp16, HalfN is halfN. Otherwise it is
/// floatN, and the same kernels compute in fp32 and round only at explicit Casts.
std::string half_prelude(bool with_arithmetic);
/// `half_prelude` defines this macro as 1 if HalfN is halfN, and else as 0.
constexpr const char* kComputesHalves = "COMPUTES_HALVES";

/// Defines `kDotAdd(char4, char4, int)`, by an instruction if the driver offers one.
std::string dot_prelude();
constexpr const char* kDotAdd = "dot_add";

/// Defines `kShuffleXor(value, lane_mask)`, and the condition `kHasShuffles` under which it works.
std::string shuffle_prelude(int subgroup_size);
constexpr const char* kShuffleXor = "shuffle_xor";
constexpr const char* kHasShuffles = "HAS_SHUFFLES";

}  // namespace onnxc::opencl
