#pragma once

#include <string>

namespace cuda_sim {

/// A module whose kernel `k` runs `body`, which begins on line 9. It has the registers %p0-7,
/// %h0-7, %r0-7, %f0-7, %rd0-7 and %fd0-7, the shared arrays `tile` and `other` of 4096 and 16
/// bytes, and these values: %t is tid.x, %base the one parameter, and %out and %slot point to word
/// %t of %base and of `tile`.
inline std::string test_module(const std::string& body, const std::string& directives = "",
                               const std::string& header = ".version 6.0 .target sm_53") {
  return header + R"( .address_size 64
.shared .align 16 .b8 tile[4096];
.visible .entry k(.param .u64 base) )" +
         directives + R"( {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %t; .reg .f32 %f<8>; .reg .f64 %fd<8>;
  .reg .b64 %rd<8>, %base, %out, %slot; .shared .align 4 .b8 other[16];
  ld.param.u64 %base, [base]; cvta.to.global.u64 %base, %base; mov.u32 %t, %tid.x;
  mad.wide.u32 %out, %t, 4, %base;
  mov.u64 %slot, tile; mad.wide.u32 %slot, %t, 4, %slot;
)" + body +
         "\nret;\n}\n";
}

}  // namespace cuda_sim
