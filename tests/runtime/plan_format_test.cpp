// The text of plans, and the part of the interpreter that needs no device.

#include <filesystem>

#include "runtime/format/manifest_json.h"
#include "runtime/format/registers.h"
#include "runtime/support/memory.h"
#include "runtime/support/memory_limits.h"
#include "tests/runtime/plan_fixture.h"

namespace onnxc::runtime::test {
namespace {

std::string text_of(const Variant& variant) { return graph_json(artifact_for("cpu", {variant})); }

TEST(PlanFormat, KeepsEveryField) {
  Variant variant = looping_variant();
  const Register first = {0};
  std::vector<Step>& steps = variant.plan->steps;
  steps.push_back({step::If{
      first, {{step::ReserveScratch{first}}}, {{step::Require{first, {"r0", first, Size(-4)}}}}}});
  steps.push_back({step::Check{{Space::Arena, 2, 0, first}, "a rule"}});
  for (const Variant& written : {variant, stateful_variant(), open_variant(2, 9)}) {
    Artifact artifact = artifact_for("cpu", {written});
    artifact.manifest = parse_manifest(graph_json(artifact)).manifest;
    EXPECT_EQ(graph_json(artifact), text_of(written));
  }
  for (const char* name : kStepNames) EXPECT_THAT(text_of(variant), HasSubstr(name));
  // An older runtime refuses these fields, so only a model that needs them may have them.
  EXPECT_THAT(graph_json(sample_artifact()),
              ::testing::Not(::testing::ContainsRegex("plan|states|open_axes")));
}

TEST(PlanFormat, NamesWhatIsWrong) {
  const std::string cases[][3] = {
      {R"("to": "r2")", R"("to": "r99")", "no register 99"},
      {R"("to": "r2")", R"("to": "r02")", "not an integer or a register"},
      {R"("step": "copy")", R"("step": "jump")", "unknown value 'jump'"},
      {R"("launch", "index": 2)", R"("launch", "index": 3)", "no launch 3"},
      {R"("reserve", "arena": 0)", R"("reserve", "arena": 4)", "no arena 4"},
      {R"("extent": "r1")", R"("extent": "r0")", "share a register"},
      {R"("axis": 1)", R"("axis": 0)", "open axis that does not suit it"},
      {R"("next_arena": 2)", R"("next_arena": 0)", "shares an arena"},
      {R"("outer_axis": 0)", R"("outer_axis": 1)", "wrong axis"},
      {R"("registers": )", R"("registers": 9999999)", "too many registers"}};
  for (const auto& [from, to, complaint] : cases) {
    std::string text = text_of(stateful_variant());
    text = signed_again(text.replace(text.find(from), from.size(), to));
    EXPECT_THAT(error_of([&] { parse_manifest(text); }), HasSubstr(complaint));
  }
}

TEST(PlanFormat, RefusesStepsThatBreakItsRules) {
  const ByteRange input = {Space::Input, 1, 0, 8};
  Step deep = {step::Launch{0}};
  for (size_t depth = 0; depth <= kMaxStepDepth; ++depth) deep = {step::If{1, {deep}, {}}};
  const std::pair<Step, std::string> cases[] = {
      {{step::Compute{{2}, SizeOp::Add, 1, 1}}, "overwrites register 2"},
      {{step::Swap{0, 2}}, "moves a state"},
      {{step::Copy{input, input}}, "overwrites an input"},
      {{step::Read{{0}, input, ReadType::Bool}}, "not the size of its type"},
      {deep, "nested too deeply"}};
  for (const auto& [added, complaint] : cases) {
    Variant variant = stateful_variant();
    variant.plan->steps.push_back(added);
    EXPECT_THAT(error_of([&] { text_of(variant); }), HasSubstr(complaint));
  }
  Variant variant = open_variant();
  variant.plan->steps.push_back(std::get<step::If>(deep.action).then_steps[0]);
  EXPECT_EQ(error_of([&] { parse_manifest(text_of(variant)); }), "no error");
  variant.plan->prologue.push_back({step::Launch{0}});
  EXPECT_THAT(error_of([&] { text_of(variant); }), HasSubstr("a prologue has the step launch"));
  variant.plan.reset();
  EXPECT_THAT(error_of([&] { text_of(variant); }), HasSubstr("no register"));
}

TEST(PlanRegisters, DivideDownwardsAndRefuseOverflow) {
  const Variant variant = open_variant();
  Registers registers(variant);
  const auto compute = [&](SizeOp op, int64_t a, int64_t b) {
    registers.execute(step::Compute{{0}, op, a, b});
    return registers[Register{0}];
  };
  for (int64_t a = -7; a <= 7; ++a) {
    for (int64_t b = -3; b <= 3; ++b) {
      EXPECT_EQ(compute(SizeOp::FloorDivide, a, b),
                b == 0 ? 0 : std::floor(static_cast<double>(a) / static_cast<double>(b)));
      EXPECT_EQ(compute(SizeOp::Min, a, b) + compute(SizeOp::Max, a, b), a + b);
      EXPECT_EQ(compute(SizeOp::Min, a, b), a < b ? a : b);
    }
  }
  for (const SizeOp op : {SizeOp::Add, SizeOp::Multiply, SizeOp::FloorDivide})
    EXPECT_THAT(error_of([&] { compute(op, INT64_MIN, -1); }), HasSubstr("overflows"));
  EXPECT_THAT(error_of([&] { compute(SizeOp::Subtract, INT64_MIN, 1); }), HasSubstr("overflows"));
}

TEST(PlanMemory, KeepsItsContentAsItGrows) {
  Pages pages;
  size_t filled = 0;
  for (const size_t size : {100, 5000, 3 << 20, 100, 9 << 20}) {
    pages.extend_to(size);
    ASSERT_GE(pages.size(), size);
    EXPECT_EQ(std::count(pages.data(), pages.data() + pages.size(), 7), filled);
    pages.fill(7);
    filled = pages.size();
  }
  EXPECT_THAT(error_of([&] { pages.extend_to(uint64_t{1} << 62); }), HasSubstr("cannot allocate"));
  EXPECT_EQ(pages.data()[filled - 1], 7);
}

TEST(PlanMemory, IsLimitedByTheMachineAndItsCgroups) {
  const Folder system;
  for (const char* folder : {"self", "cgroup/pod/app"})
    std::filesystem::create_directories(system.path(folder));
  EXPECT_EQ(host_memory_limits(system.path("")).total, UINT64_MAX);
  system.write("meminfo", std::string("MemTotal: 900 kB\nMemAvailable: 500 kB\nSwapTotal: 0 kB\n"));
  EXPECT_EQ(host_memory_limits(system.path("")).total, 900 << 10);
  EXPECT_EQ(host_memory_limits(system.path("")).available, 500 << 10);

  std::string mount = system.path("cgroup");
  for (size_t at = 0; (at = mount.find(' ')) != std::string::npos;) mount.replace(at, 1, "\\040");
  system.write("self/mountinfo", "1 2 0:3 / " + mount + " rw - cgroup2 cgroup rw");
  system.write("self/cgroup", std::string("0::/pod/app"));
  system.write("cgroup/pod/memory.max", std::string("4096"));
  system.write("cgroup/pod/app/memory.max", std::string("max"));
  EXPECT_EQ(host_memory_limits(system.path("")).total, 4096);
}

}  // namespace
}  // namespace onnxc::runtime::test
