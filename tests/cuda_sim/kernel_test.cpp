// Results, checks and counters, without the driver API, where a fault would outlast its test.
#include <gmock/gmock.h>

#include "tests/cuda_sim/error.h"
#include "tests/cuda_sim/launch.h"
#include "tests/cuda_sim/parser.h"
#include "tests/cuda_sim/test_runs.h"

namespace cuda_sim {
namespace {

using testing::HasSubstr;

/// `body` leaves each thread's result in %r0.
void expect_threads(const std::string& body, uint32_t threads, uint32_t (*expected)(uint32_t)) {
  const Outcome outcome = run(body + "st.global.u32 [%out], %r0;", threads);
  for (uint32_t t = 0; t < threads; ++t)
    ASSERT_EQ(outcome.words[t], expected(t)) << "thread " << t << ": " << body;
}

TEST(SimulatedInstructions, IntegerArithmetic) {
  expect_results({
      {"add.s32 %r0, 0x7fffffff, 2", 0x80000001},
      {"sub.s64 %rd0, 1, 2", UINT64_MAX},
      {"add.u16 %h1, 0xffff, 3; min.u16 %h0, %h1, 5", 2},
      {"mul.lo.s32 %r0, -3, 5", 0xfffffff1},
      {"mul.hi.s32 %r0, -3, 5", 0xffffffff},
      {"mul.hi.u32 %r0, -3, 5", 4},
      {"mul.hi.u16 %h0, 0xffff, 0xffff", 0xfffe},
      {"mul.hi.u64 %rd0, -1, 16", 15},
      {"mul.hi.s64 %rd0, -1, 16", UINT64_MAX},
      {"mul.wide.s32 %rd0, -2, 0x40000001", 0xffffffff7ffffffe},
      {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
      {"mad.lo.s32 %r0, 3, 4, 5", 17},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"div.s32 %r0, 0x80000000, -1", 0x80000000},
      {"div.u32 %r0, 7, -1", 0},
      {"rem.s64 %rd0, -7, 2", UINT64_MAX},
      {"rem.u16 %h0, -7, 10", 9},
      {"min.s32 %r0, -1, 1", 0xffffffff},
      {"max.u64 %rd0, -1, 1", UINT64_MAX},
      {"abs.s16 %h0, -5", 5},
      {"neg.s32 %r0, 1", 0xffffffff},
  });
}

TEST(SimulatedInstructions, BitsAndPredicates) {
  expect_results({
      {"and.b32 %r0, 12, 10", 8},
      {"or.b64 %rd0, 0x100000000, 10", 0x10000000a},
      {"xor.b16 %h0, 12, 10", 6},
      {"not.b64 %rd0, 1", 0xfffffffffffffffe},
      {"shl.b32 %r0, 3, 31", 0x80000000},
      {"shl.b32 %r0, 3, 32", 0},
      {"shr.s32 %r0, -8, 40", 0xffffffff},
      {"shr.u32 %r0, -8, 40", 0},
      {"shr.u16 %h0, -8, 4", 0x0fff},
      {"shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 36", 0xabcdef01},
      {"shf.r.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 36", 0x9abcdef0},
      {"bfe.u32 %r0, 0x1234f678, 8, 8", 0xf6},
      {"bfe.s32 %r0, 0x1234f678, 8, 8", 0xfffffff6},
      {"bfe.s32 %r0, 0x80000000, 28, 8", 0xfffffff8},
      {"bfi.b32 %r0, 0xfab, 0x12345678, 8, 8", 0x1234ab78},
      {"prmt.b32 %r0, 0x33221100, 0xf7665544, 0xf741", 0xfff74411},
      {"clz.b64 %r0, 1", 63},
      {"popc.b32 %r0, 0xf0f", 8},
      {"mov.pred %p1, -1; not.pred %p0, %p1", 0},
      {"mov.pred %p1, -1; mov.pred %p2, 0; xor.pred %p0, %p1, %p2", 1},
  });
}

TEST(SimulatedInstructions, FloatArithmetic) {
  expect_results({
      {"add.rn.f32 %f0, 0f3F800000, 0f40000000", 0x40400000},
      {"sub.f64 %fd0, 0d3FF0000000000000, 0d4000000000000000", 0xbff0000000000000},
      {"mul.f32 %f0, 0f00000001, 0f4B800000", 0x01000000},
      {"mul.ftz.f32 %f0, 0f00000001, 0f4B800000", 0},
      {"add.sat.f32 %f0, 0f3F800000, 0f40000000", 0x3f800000},
      // (1 + 2^-12)^2 - (1 + 2^-11) is 2^-24 only if the product is not rounded.
      {"fma.rn.f32 %f0, 0f3F800800, 0f3F800800, 0fBF801000", 0x33800000},
      {"div.rn.f32 %f0, 0f3F800000, 0f40400000", 0x3eaaaaab},
      {"rcp.rn.f64 %fd0, 0d4000000000000000", 0x3fe0000000000000},
      {"sqrt.rn.f32 %f0, 0f40000000", 0x3fb504f3},
      {"ex2.approx.f32 %f0, 0f40400000", 0x41000000},
      {"max.f32 %f0, 0f7FFFFFFF, 0f3F800000", 0x3f800000},
      {"max.NaN.f32 %f0, 0f3F800000, 0f7FFFFFFF", 0x7fffffff},
      {"max.f32 %f0, 0f3F800000, 0f40000000", 0x40000000},
      {"min.f32 %f0, 0f00000000, 0f80000000", 0x80000000},
      {"abs.f32 %f1, 0fBF800000; neg.f32 %f0, %f1", 0xbf800000},
      {"testp.infinite.f32 %p0, 0fFF800000", 1},
      {"testp.infinite.f32 %p0, 0f7FC00000", 0},
      {"copysign.f32 %f0, 0f80000000, 0f40000000", 0xc0000000},
  });
}

TEST(SimulatedInstructions, Conversions) {
  expect_results({
      {"cvt.s64.s32 %rd0, -2", 0xfffffffffffffffe},
      {"cvt.u64.u32 %rd0, -2", 0xfffffffe},
      {"cvt.u32.u64 %r0, 0x100000002", 2},
      {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1", 0xffffff80},
      {"mov.b64 %rd1, 0x180000000; cvt.s64.s32 %rd0, %rd1", 0xffffffff80000000},
      {"cvt.sat.s8.s32 %r0, -300", 0xffffff80},
      {"cvt.sat.u8.s32 %r0, 300", 255},
      {"cvt.rni.s32.f32 %r0, 0f40200000", 2},
      {"cvt.rzi.s32.f32 %r0, 0fC0200000", 0xfffffffe},
      {"cvt.rmi.s32.f32 %r0, 0fC0200000", 0xfffffffd},
      {"cvt.rpi.f32.f32 %f0, 0f40200000", 0x40400000},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7fffffff},
      {"cvt.rzi.u32.f32 %r0, 0fC0200000", 0},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rn.f32.s32 %f0, 16777219", 0x4b800002},
      {"cvt.rz.f32.s32 %f0, 16777219", 0x4b800001},
      {"cvt.rm.f32.s32 %f0, -16777217", 0xcb800001},
      {"cvt.rn.f64.u64 %fd0, -1", 0x43f0000000000000},
      {"cvt.f64.f32 %fd0, 0f80000000", 0x8000000000000000},
      {"cvt.rn.f32.f64 %f0, 0d3FD5555555555555", 0x3eaaaaab},
      {"cvt.sat.f32.f32 %f0, 0fBF800000", 0},
      {"cvt.rn.f16.f32 %h0, 0f3EAAAAAB", 0x3555},
      {"cvt.rn.f16.f32 %h0, 0f477FF000", 0x7c00},
      {"cvt.rz.f16.f32 %h0, 0f4F000000", 0x7bff},
      {"cvt.rn.f16.f32 %h0, 0f33C00000", 2},
      {"mov.b16 %h1, 0x8001; cvt.f32.f16 %f0, %h1", 0xb3800000},
  });
}

TEST(SimulatedInstructions, ComparisonsAndMoves) {
  expect_results({
      {"setp.lt.s32 %p0, -1, 0", 1},
      {"setp.lt.u32 %p0, -1, 0", 0},
      {"setp.hs.u64 %p0, 2, 2", 1},
      {"setp.eq.b16 %p0, 0x10001, 1", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 0f00000000", 1},
      {"setp.nan.f64 %p0, 0d0000000000000000, 0d0000000000000000", 0},
      {"mov.pred %p1, 0; setp.gt.and.s32 %p0, 2, 1, %p1", 0},
      {"mov.pred %p1, 0; setp.gt.or.s32 %p0, 1, 2, !%p1", 1},
      {"set.le.u32.s32 %r0, 1, 1", 0xffffffff},
      {"set.ge.f32.s32 %f0, 1, 1", 0x3f800000},
      {"mov.pred %p1, 0; selp.b64 %rd0, 1, -1, %p1", UINT64_MAX},
      {"mov.b32 %r1, 1; mov.b32 %r2, 2; mov.b64 %rd0, {%r1, %r2}", 0x200000001},
      {"mov.b32 %r1, 0x12345678; mov.b32 {_, %h0}, %r1", 0x1234},
      {"mov.b32 %r1, 1; { .reg .b32 %r1; mov.b32 %r1, 2; } mov.b32 %r0, %r1", 1},
  });
}

TEST(SimulatedInstructions, LoadsAndStores) {
  expect_results({
      {"ld.global.nc.v4.u32 {%r1, %r2, %r3, %r0}, [%base+16]", 7},
      {"ld.global.v2.u64 {%rd1, %rd0}, [%base+16]", 0x700000006},
      {"add.s64 %rd1, %base, 1024; ld.global.s8 %rd0, [%rd1+-4]", UINT64_MAX},
      {"ld.u8 %h0, [%base+1020]", 255},
      {"st.shared.v4.u8 [other+4], {1, 2, 3, 4}; ld.shared.u32 %r0, [other+4]", 0x04030201},
      {"cvta.shared.u64 %rd1, %slot; st.u16 [%rd1], 9; mov.u32 %r1, tile; ld.shared.u16 %r0, [%r1]",
       9},
  });
  expect_threads(
      ".local .align 4 .b8 depot[8]; mov.u64 %rd1, depot; cvta.local.u64 %rd2, %rd1;"
      "st.u32 [%rd2+4], %t; ld.local.u32 %r0, [%rd1+4];",
      40, [](uint32_t t) { return t; });
}

TEST(SimulatedInstructions, Shuffles) {
  expect_threads("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", 64, [](uint32_t t) { return t ^ 5; });
  expect_threads("shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1;", 32,
                 [](uint32_t t) { return t % 8 < 5 ? t + 3 : t; });
  expect_threads("shfl.sync.idx.b32 %r0, %t, 2, 0x101f, -1;", 32,
                 [](uint32_t t) { return t / 16 * 16 + 2; });
  expect_threads("shfl.sync.up.b32 %r1|%p1, %t, 2, 0, -1; selp.u32 %r0, %r1, 99, %p1;", 32,
                 [](uint32_t t) { return t < 2 ? 99 : t - 2; });
}

TEST(SimulatedInstructions, ThreadsAndBlocksKnowTheirPlaces) {
  const std::string body = R"(
      mad.lo.u32 %r1, %ctaid.z, %nctaid.y, %ctaid.y; mad.lo.u32 %r1, %r1, %nctaid.x, %ctaid.x;
      mad.lo.u32 %r1, %r1, %ntid.z, %tid.z; mad.lo.u32 %r1, %r1, %ntid.y, %tid.y;
      mad.lo.u32 %r1, %r1, %ntid.x, %t; mad.wide.u32 %rd1, %r1, 4, %base;
      st.global.u32 [%rd1], %laneid;)";
  const Outcome outcome = run_module(test_module(body), {{2, 3, 4}, {7, 3, 2}});
  for (uint32_t i = 0; i < 24 * 42; ++i) ASSERT_EQ(outcome.words[i], i % 42 % 32);
}

TEST(SimulatedInstructions, LanesMeetAgainWhereverTheBlocksLie) {
  // Each lane loops %t times, and the odd ones leave through a block that lies after the barrier.
  const std::string body = R"(
        mov.u32 %r1, 0; mov.u32 %r2, 0; bra.uni test;
      join:
        st.shared.u32 [%slot], %r1; bar.sync 0;
        xor.b64 %rd1, %slot, 132; ld.shared.u32 %r0, [%rd1]; bra.uni done;
      odd:
        add.u32 %r1, %r1, 1000; bra.uni join;
      step:
        .pragma "nounroll";
        add.u32 %r1, %r1, 3; add.u32 %r2, %r2, 1;
      test:
        setp.lt.u32 %p1, %r2, %t; @%p1 bra step;
        and.b32 %r3, %t, 1; setp.eq.u32 %p2, %r3, 0; @!%p2 bra odd; bra.uni join;
      done:)";
  expect_threads(body, 64, [](uint32_t t) { return 3 * (t ^ 33) + (t % 2 == 0 ? 1000 : 0); });
  expect_threads("setp.lt.u32 %p1, %t, 5; @%p1 ret; mov.u32 %r0, 77;", 32,
                 [](uint32_t t) { return t < 5 ? t : 77; });
}

struct Violation {
  const char* body;
  int status;
  const char* message;
};

/// In two blocks of 64 threads.
void expect_errors(std::initializer_list<Violation> violations) {
  for (const Violation& violation : violations) {
    const std::string error = error_of([&] { run(violation.body, 64, 2); });
    EXPECT_THAT(error, HasSubstr(fmt::format("{}: kernel k, PTX line ", violation.status)))
        << violation.body;
    EXPECT_THAT(error, HasSubstr(violation.message)) << violation.body;
  }
}

TEST(SimulatorChecks, Addresses) {
  expect_errors({
      {"st.global.u32 [%out+3900], 0;", 700,
       "line 9, block (0, 0, 0), thread (49, 0, 0): out-of-bounds global store: 4 bytes at offset "
       "4096"},
      {"ld.global.u32 %r0, [%out+-4];", 700, "offset -4 of an allocation of 4096"},
      {"ld.global.u32 %r0, [%slot];", 700, "not a device address"},
      {"st.shared.u32 [other], 0; st.shared.u32 [tile+4096], 0;", 700, "offset 4096 of tile"},
      {"st.shared.u32 [%slot+-4], 0;", 700, "offset -4 of tile"},
      {"st.shared.u32 [%out], 0;", 700, "in no variable"},
      {"ld.global.v2.u32 {%r0, %r1}, [%out];", 716, "thread (1, 0, 0): misaligned"},
      {"st.shared.u32 [tile+2], 0;", 716, "misaligned"},
  });
}

TEST(SimulatorChecks, UninitialisedValues) {
  expect_errors({
      {"ld.global.u32 %r0, [%out+2000];", 719, "thread (12, 0, 0): uninitialised global"},
      {"st.shared.u16 [%slot], 0; bar.sync 0; ld.shared.u32 %r0, [%slot];", 719,
       "uninitialised shared"},
      {"setp.eq.u32 %p1, %ctaid.x, 0; @%p1 st.shared.u32 [%slot], 0; ld.shared.u32 %r0, [%slot];",
       719, "block (1, 0, 0), thread (0, 0, 0): uninitialised shared"},
      {"setp.ne.u32 %p1, %t, 7; selp.b32 %r1, 0, %r2, %p1; add.u32 %r1, %r1, 1; st.global.u32 "
       "[%out], %r1;",
       719, "thread (7, 0, 0): a stored value depends on an undefined register"},
      {"div.u32 %r1, 5, %t; st.global.u32 [%out], %r1;", 719, "division by zero"},
      {"ld.global.u32 %r0, [%rd1];", 719, "an address depends"},
      {"@%p1 ret;", 719, "a guard depends"},
  });
  expect_results({
      {"mov.b32 %r1, %r2; mov.pred %p1, 1; selp.b32 %r0, 5, %r1, %p1", 5},
      {"mov.pred %p1, 0; and.pred %p0, %p1, %p2", 0},
  });
}

TEST(SimulatorChecks, Races) {
  expect_errors({
      {"st.shared.u32 [%slot], 0; xor.b64 %rd1, %slot, 4; ld.shared.u32 %r0, [%rd1];", 719,
       "race: shared load at offset 4 of tile, which thread 1 wrote"},
      {"st.shared.u32 [%slot], 0; bar.sync 0; xor.b64 %rd1, %slot, 128; ld.shared.u32 %r0, [%rd1];"
       "st.shared.u32 [%slot], 1;",
       719, "race: shared"},
      {"st.shared.u32 [%slot], 0; bar.sync 0; ld.shared.u32 %r0, [tile]; st.shared.u32 [%slot], 1;",
       719, "which several threads read"},
      {"st.shared.u32 [tile], %t;", 719, "race: shared store"},
      {"st.global.u32 [%base], %t;", 719, "another thread stored a different value"},
      {"st.global.u32 [%out], %ctaid.x;", 719, "another block stored a different value"},
      {"ld.global.u32 %r0, [%out]; st.global.u32 [%out], 0;", 719, "global race: load"},
      {"st.global.u32 [%out], 0; ld.global.nc.u32 %r0, [%out];", 719, "which this launch wrote"},
  });
  EXPECT_EQ(run("st.global.u32 [%base], 5; st.shared.u32 [tile], 5;", 64, 2).words[0], 5U);
  EXPECT_EQ(
      run("cvt.u64.u32 %rd1, %t; add.u64 %rd1, %rd1, %base; st.global.u8 [%rd1], %t;").words[0],
      0x03020100U);
  expect_threads("st.global.u32 [%out+2048], %t; bar.sync 0; ld.global.u32 %r0, [%base+2200];", 64,
                 [](uint32_t) { return 38U; });
}

TEST(SimulatorChecks, Divergence) {
  expect_errors({
      {"setp.eq.u32 %p1, %t, 3; @%p1 bra end; bar.sync 0; end:", 719,
       "thread (3, 0, 0): divergent barrier"},
      {"setp.ge.u32 %p1, %t, 32; @%p1 ret; bar.sync 0;", 719,
       "thread (32, 0, 0): divergent barrier"},
      {"setp.ge.u32 %p1, %t, 32; @%p1 bar.sync 0; @!%p1 bar.sync 0;", 719, "divergent barrier"},
      {"setp.eq.u32 %p1, %t, 3; @%p1 bra.uni end; end:", 719, "bra.uni diverges"},
      {"setp.eq.u32 %p1, %t, 3; @%p1 ret; shfl.sync.idx.b32 %r0, %t, 0, 31, -1;", 719,
       "lane 3, which is absent"},
      {"again: bra.uni again;", 702, "loop forever"},
  });
  EXPECT_THAT(error_of([] { run("shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;", 16); }),
              HasSubstr("lane 16"));
}

TEST(SimulatorChecks, Instructions) {
  expect_errors({
      {"\nfrob.u32 %r0;", 218, "line 10: frob.u32: unknown instruction"},
      {"add.cc.u32 %r0, 1, 2;", 218, "unknown modifier .cc"},
      {"add.u8 %r0, 1, 2;", 218, "expected one of the types"},
      {"add.u32 %r0, %rd1, 2;", 218, "'%rd1' is not an operand of 32 bits"},
      {"add.u32 %r0, %r8, 2;", 218, "%r8 is not declared"},
      {"add.u32 %r0, 1;", 218, "too few operands"},
      {"add.u32 %r0, 1, 2, 3;", 218, "too many operands"},
      {"cvt.f32.s32 %f0, 1;", 218, "rounding modifier"},
      {"ld.param.u64 %rd0, [base+8];", 218, "outside the parameter"},
      {"bra nowhere;", 218, "nowhere is not defined"},
      {".shared .b8 big[45057]; mov.u64 %rd0, big;", 218, "too much shared data"},
  });
}

TEST(SimulatorChecks, VersionsAndTargets) {
  const auto load = [](const char* device, const char* header, const char* body = "") {
    return error_of([&] { parse_module(test_module(body, "", header), find_device(device)); });
  };
  EXPECT_EQ(load("jetson-nano", ".version 6.5 .target sm_53"), "no error");
  EXPECT_THAT(load("jetson-nano", ".version 7.0 .target sm_53"),
              HasSubstr("218: PTX line 1: Unsupported .version"));
  EXPECT_THAT(load("jetson-xavier-nx", ".version 7.5 .target sm_72"), HasSubstr("222: "));
  EXPECT_THAT(load("jetson-nano", ".version 6.0 .target sm_62"),
              HasSubstr("higher than the device's sm_53"));
  EXPECT_THAT(load("h100", ".version 7.0 .target sm_90"), HasSubstr("has no .target sm_90"));
  EXPECT_THAT(load("h100", ".version 7.0 .target sm_75", "max.NaN.f32 %f0, %f1, %f2;"),
              HasSubstr("requires .target sm_80"));
  EXPECT_THAT(load("h100", ".version 5.0 .target sm_53", "shfl.sync.up.b32 %r0, %t, 1, 0, -1;"),
              HasSubstr("requires .version 6.0"));
  EXPECT_THAT(error_of([] { run_module(test_module("") + "\x7f", {}); }),
              HasSubstr("must end with a NUL"));
}

TEST(SimulatorChecks, LaunchLimits) {
  const auto launch = [](LaunchShape shape, const char* directives = "",
                         const char* device = "jetson-nano") {
    return error_of([&] { run_module(test_module("", directives), shape, device); });
  };
  EXPECT_THAT(launch({{1, 65536}, {}}), HasSubstr("1: kernel k, grid (1, 65536, 1)"));
  EXPECT_THAT(launch({{0}, {}}), HasSubstr("grid is empty"));
  EXPECT_THAT(launch({{}, {64, 17}}), HasSubstr("over 1024 threads"));
  EXPECT_THAT(launch({{}, {1, 1, 65}}), HasSubstr("deeper than 64"));
  EXPECT_THAT(launch({{}, {}, 1}), HasSubstr("too much shared memory"));
  EXPECT_THAT(launch({{}, {65}}, ".maxntid 64, 1, 1 .minnctapersm 2"), HasSubstr(".maxntid"));
  EXPECT_THAT(launch({{}, {32}}, ".reqntid 64"), HasSubstr(".reqntid"));
  // 65 registers round up to 72, and 13 warps to 16.
  EXPECT_EQ(launch({{}, {384}}, ".maxnreg 65"), "no error");
  EXPECT_THAT(launch({{}, {385}}, ".maxnreg 65"), HasSubstr("701: "));
  EXPECT_EQ(launch({{}, {385}}, ".maxnreg 65", "t4"), "no error");
}

TEST(SimulatorCounters, SharedPasses) {
  const auto passes = [](int stride, const char* type, const char* value) {
    const Statistics counts =
        run(fmt::format(
                "mov.u64 %rd1, tile; mad.wide.u32 %rd1, %t, {}, %rd1; st.shared.{} [%rd1], {};",
                stride, type, value))
            .statistics;
    EXPECT_EQ(counts.shared_accesses, 1U);
    return fmt::format("{}/{}", counts.shared_passes, counts.shared_ideal_passes);
  };
  EXPECT_EQ(passes(4, "u32", "0"), "1/1");
  EXPECT_EQ(passes(0, "u32", "0"), "1/1");
  EXPECT_EQ(passes(1, "u8", "0"), "1/1");
  EXPECT_EQ(passes(8, "u32", "0"), "2/1");
  EXPECT_EQ(passes(128, "u32", "0"), "32/1");
  EXPECT_EQ(passes(132, "u32", "0"), "1/1");
  EXPECT_EQ(passes(8, "u64", "0"), "2/2");
  EXPECT_EQ(passes(16, "v4.u32", "{0, 0, 0, 0}"), "4/4");
  EXPECT_EQ(passes(32, "v4.u32", "{0, 0, 0, 0}"), "8/4");
}

TEST(SimulatorCounters, GlobalSectors) {
  const Statistics counts = run("ld.global.u32 %r0, [%out+4]; ld.global.u32 %r1, [%base];"
                                "mad.wide.u32 %rd1, %t, 64, %base; st.global.u32 [%rd1+2048], %r0;")
                                .statistics;
  EXPECT_EQ(counts.loads.requests, 2U);
  EXPECT_EQ(counts.loads.sectors, 5U + 1);
  EXPECT_EQ(counts.loads.bytes, 128U + 4);
  EXPECT_EQ(counts.stores.requests, 1U);
  EXPECT_EQ(counts.stores.sectors, 32U);
  EXPECT_EQ(counts.stores.bytes, 128U);
  EXPECT_EQ(counts.distinct_sectors, 5U + 32);
}

TEST(SimulatorCounters, MainLoop) {
  // The main loop has five instructions, and its latch lies before its header.
  const Statistics counts = run(R"(
        mov.u32 %r1, 0; mov.f32 %f1, 0f00000000;
      idle:
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 20; @%p1 bra idle;
        bra.uni main;
      end:
        fma.rn.f32 %f1, %f1, %f1, %f1; ret;
      latch:
        bar.sync 0;
      main:
        fma.rn.f32 %f1, %f1, %f1, %f1; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 30; @%p1 bra latch;
        bra.uni end;)",
                                64)
                                .statistics;
  EXPECT_EQ(counts.main_loop_fmas, 2U * 10);
  EXPECT_EQ(counts.main_loop_instructions, 2U * (4 * 10 + 9));
  EXPECT_EQ(counts.fmas, 2U * 11);
  EXPECT_EQ(counts.barriers, 2U * 9);
  EXPECT_EQ(counts.instructions, 2U * (6 + 2 + 60 + 1 + 49 + 1 + 2));
}

TEST(SimulatorCounters, LiveRegisters) {
  // Four words and the address are live after the load.
  EXPECT_EQ(run("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%base+64];"
                "st.global.v4.u32 [%base], {%r0, %r1, %r2, %r3};")
                .kernel.live_registers,
            6);
}

TEST(SimulatorCounters, ModelledTimeFollowsTheCountsAndTheDevice) {
  const Kernel kernel = run("").kernel;
  const auto time = [&](const char* device, uint32_t blocks, Statistics counts) {
    return modelled_microseconds({find_device(device), kernel, {{blocks}, {256}}, counts, false});
  };
  const Statistics computing{.instructions = 10'000'000, .fmas = 10'000'000};
  const double at_peak = 1e7 * 32 / 128 / 922;
  EXPECT_NEAR(time("jetson-nano", 1024, computing), at_peak, 0.05 * at_peak);
  EXPECT_LT(10 * time("h100", 132, computing), time("h100", 4, computing));
  Statistics conflicted = computing;
  conflicted.shared_passes = 10'000'000;
  EXPECT_GT(time("jetson-nano", 1024, conflicted), 3 * at_peak);
  EXPECT_NEAR(time("jetson-nano", 1024, {.distinct_sectors = 800'000}), 1000 + 20, 1);
}

}  // namespace
}  // namespace cuda_sim
