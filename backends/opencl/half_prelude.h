#pragma once

#include <string>

namespace onnxc::opencl {

/// Source that defines how kernels hold Float16, for scalars and each length N of vector:
///
///     HalfN                       its type in registers; in memory it is ushortN
///     from_bitsN, to_bitsN        between those two
///     to_halfN(floatN)            rounds
///     select_halfN(no, yes, intN)
///
/// `with_arithmetic`, HalfN is halfN on a device that has cl_khr_fp16. Otherwise it is floatN, and
/// the same kernels are their own twins in fp32 arithmetic, which round only where they are told.
std::string half_prelude(bool with_arithmetic);

}  // namespace onnxc::opencl
