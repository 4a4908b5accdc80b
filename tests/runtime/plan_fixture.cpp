#include "tests/runtime/plan_fixture.h"

namespace onnxc::runtime::test {

std::vector<Step> PlanBuilder::block(const std::function<void()>& build) {
  std::vector<Step> inner;
  std::vector<Step>* outer = std::exchange(steps, &inner);
  build();
  steps = outer;
  return inner;
}

Register PlanBuilder::compute(SizeOp op, Size a, Size b) {
  const Register result = new_register();
  add(step::Compute{result, op, a, b});
  return result;
}

Register PlanBuilder::read(const ByteRange& from) {
  const Register result = new_register();
  add(step::Read{result, from, from.size == 1 ? ReadType::Bool : ReadType::Int64});
  return result;
}

uint32_t PlanBuilder::new_arena(uint64_t bytes) {
  variant.arena_bytes.push_back(bytes);
  return variant.arena_bytes.size() - 1;
}

Register PlanBuilder::open_input(const std::string& name, int64_t min, int64_t max) {
  const Register length = new_register();
  variant.inputs.push_back(
      {name, ElementType::Float32, {1, kOpenExtent}, {{1, length, "n", min, max, 30}}});
  return length;
}

ByteRange PlanBuilder::integer_input(const std::string& name) {
  variant.inputs.push_back({name, ElementType::Int64, {}});
  return {Space::Input, static_cast<uint32_t>(variant.inputs.size() - 1), 0, sizeof(int64_t)};
}

void PlanBuilder::open_output(Register length, int64_t max) {
  variant.outputs.push_back(
      {"y", ElementType::Float32, {1, kOpenExtent}, {{1, length, "", 0, max}}});
}

void PlanBuilder::add_to_first(const ByteRange& from, const ByteRange& to, Size addend,
                               Size count) {
  constexpr uint32_t kPerBlock = 20;
  Launch launch;
  launch.kernel = launch.task = "add_to_first";
  launch.grid[0] =
      compute(SizeOp::FloorDivide, compute(SizeOp::Add, count, kPerBlock - 1), kPerBlock);
  launch.block[0] = kPerBlock;
  launch.arguments = {from, to, addend, count};
  add(step::Launch{static_cast<uint32_t>(variant.launches.size())});
  variant.launches.push_back(launch);
}

Artifact artifact_for(const std::string& backend, const std::vector<Variant>& variants) {
  Artifact artifact = sample_artifact();
  artifact.manifest.variants = variants;
  if (backend == "cpu") return artifact;
  const bool is_cuda = backend == "cuda";
  artifact.manifest.device = {backend, is_cuda ? "sm_52" : "opencl-1.1", {}};
  artifact.manifest.module_name = is_cuda ? "module.ptx" : "module.cl";
  artifact.module = read_file(is_cuda ? PTX_PATH : OPENCL_SOURCE_PATH);
  return artifact;
}

Variant open_variant(int64_t min, int64_t max) {
  PlanBuilder b;
  const Register n = b.open_input("x", min, max);
  const Register bytes = b.bytes_of(n);
  const uint32_t arena = b.new_arena(max != kUnbounded ? max * sizeof(float) : 0);
  b.add(step::Reserve{arena, bytes});
  b.open_output(n, max);
  b.end_prologue();
  b.add_to_first({Space::Input, 0, 0, bytes}, {Space::Arena, arena, 0, bytes}, 1, n);
  b.add_to_first({Space::Arena, arena, 0, bytes}, {Space::Output, 0, 0, bytes}, 2, n);
  return b.variant;
}

Variant looping_variant() {
  PlanBuilder b;
  const Register n = b.open_input("x");
  const ByteRange trips_input = b.integer_input("trips");
  const Register bytes = b.bytes_of(n);
  const ByteRange carried = {Space::Arena, b.new_arena(), 0, bytes};
  const ByteRange next = {Space::Arena, b.new_arena(), 0, bytes};
  const ByteRange held = {Space::Arena, b.new_arena(sizeof(int64_t)), 0, sizeof(int64_t)};
  const uint32_t rows = b.new_arena();
  b.add(step::Reserve{carried.index, bytes});
  b.add(step::Reserve{next.index, bytes});
  b.end_prologue();

  b.add(step::Copy{trips_input, held});
  const Register trips = b.read(held);
  b.add(step::Copy{{Space::Input, 0, 0, bytes}, carried});
  const Register trip = b.compute(SizeOp::Add, 0, 0);
  const Register goes_on = b.compute(SizeOp::Less, trip, trips);
  b.add(step::While{goes_on, b.block([&] {
                      const Register written = b.compute(SizeOp::Multiply, trip, bytes);
                      b.add_to_first(carried, next, 1, n);
                      b.add(step::Swap{carried.index, next.index});
                      b.add(step::Reserve{rows, b.compute(SizeOp::Add, written, bytes), written});
                      b.add_to_first(carried, {Space::Arena, rows, written, bytes}, 0, n);
                      b.add(step::Compute{trip, SizeOp::Add, trip, 1});
                      b.add(step::Compute{goes_on, SizeOp::Less, trip, trips});
                    })});
  const Register length = b.compute(SizeOp::Multiply, trip, n);
  b.open_output(length);
  b.variant.plan->late_outputs = {{0, {Space::Arena, rows, 0, b.bytes_of(length)}}};
  return b.variant;
}

Variant stateful_variant() {
  PlanBuilder b;
  const Register n = b.open_input("x");
  const ByteRange finding = b.integer_input("finding");
  const Register past = b.new_register();
  const Register total = b.compute(SizeOp::Add, past, n);
  const Register past_bytes = b.bytes_of(past);
  const Register new_bytes = b.bytes_of(n);
  const ByteRange history = {Space::Arena, b.new_arena(), 0, b.bytes_of(total)};
  const ByteRange sum = {Space::Arena, b.new_arena(), 0, 2 * sizeof(float)};
  const ByteRange next_sum = {Space::Arena, b.new_arena(2 * sizeof(float)), 0, 2 * sizeof(float)};
  b.add(step::Reserve{history.index, history.size, past_bytes});
  b.open_output(total);
  b.variant.states = {
      {{"history", ElementType::Float32, {kOpenExtent}, {{0, past, "past", 0, 5000, 7}}},
       "next_history",
       history.index,
       b.new_register(),
       history.index,
       {total}},
      {{"sum", ElementType::Float32, {2}},
       "next_sum",
       sum.index,
       b.new_register(),
       next_sum.index,
       {2}}};
  b.variant.findings = {Space::Arena, b.new_arena(sizeof(int64_t)), 0, sizeof(int64_t)};
  b.variant.checks = {{"the rule", 1}};
  b.end_prologue();

  b.add_to_first({Space::Input, 0, 0, new_bytes},
                 {Space::Arena, history.index, past_bytes, new_bytes}, 0, n);
  b.add_to_first(history, {Space::Output, 0, 0, history.size}, 0, total);
  b.add_to_first(sum, next_sum, 1, 2);
  b.add(step::Copy{finding, b.variant.findings});
  return b.variant;
}

}  // namespace onnxc::runtime::test
