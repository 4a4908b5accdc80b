// A tuning log, from its lines to the kernels that its configs give.

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "backends/templates.h"
#include "driver/pipeline.h"
#include "support/temporary_folder.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/fuzz/fuzz_target.h"
#include "tuner/logged_choice.h"
#include "tuner/record_json.h"
#include "tuner/select_configs.h"

namespace onnxc::fuzz {
namespace {

constexpr const char* kLoggedModel = R"(
  (float[1,16,9,9] x, float[5,24] rows) => (float[] y, float[] z)
  <int64[4] dense = {16, 16, 3, 3}, int64[4] single = {16, 1, 3, 3}, int64[2] matrix = {24, 40}> {
    w = ConstantOfShape(dense)
    d = ConstantOfShape(single)
    m = ConstantOfShape(matrix)
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    y = Conv<group = 16>(a, d)
    b = MatMul(rows, m)
    z = Softmax(b)
  })";

/// This record is for the model's product and softmax, which a CPU fuses.
constexpr const char* kLineInFormat1 =
    R"({"format_version":1,"record":"choice","target":"aarch64:generic","device":"","threads":1,)"
    R"("task":"matmul_softmax","template":"separate_stages","template_version":1,)"
    R"("config":{"main_config":1,"registers":32,"threads":1},"seconds":1,"timing":"measured",)"
    R"("key":"%0: float32[5, 24]; %1: const float32[24, 40]; %2: float32[5, 40] = matmul(%0, %1); )"
    R"(%3: float32[5, 1] = max over [40] of %2[i0, i2]; )"
    R"(%4: float32[5, 40] = map exp(%2[i0, i1] - %3[i0, 0]); )"
    R"(%5: float32[5, 1] = sum over [40] of %4[i0, i2]; )"
    R"(%6: float32[5, 40] = map %4[i0, i1] / %5[i0, 0]"})";

/// The model as one target builds it.
struct Build {
  explicit Build(std::string_view name) : target(find_target(name).value()) {
    StepLog steps;
    program = optimize(test::import_text(13, kLoggedModel), target, steps);
    workloads = find_workloads(program, target, 1);
  }

  Target target;
  TaskGraph program;
  std::vector<Workload> workloads;
};

const std::array<Build, 3>& builds() {
  static const std::array all{Build("aarch64"), Build("cuda:sm_62"), Build("mali:t860")};
  return all;
}

bool run_log(const std::string& input) {
  static const TemporaryFolder folder;
  std::ostringstream messages;
  Console console(messages);
  try {
    const TuningLog log(folder.write("log.jsonl", input), console);
    for (const Record& record : log.records())
      check(std::holds_alternative<Record>(RecordParser().parse(to_line(record))),
            "a record survives writing");
    for (const auto& [target, program, workloads] : builds()) {
      const auto selections = select_configs(workloads, target, log, {.threads = 1}, console);
      for (size_t i = 0; i < workloads.size(); ++i) {
        nearest_choice(*workloads[i].task, target, log, 1);
        if (selections[i].config != workloads[i].fallback().config)
          lower(*workloads[i].task, target, selections[i].config, "kernel");
      }
    }
    return !log.records().empty();
  } catch (const UserError&) {
    return false;
  }
}

std::vector<std::string> log_seeds() {
  std::vector<std::string> seeds;
  for (const auto& [target, program, workloads] : builds()) {
    for (const Workload& workload : workloads) {
      std::map<std::string, Config> by_template;
      for (const Candidate& candidate : workload.candidates)
        by_template.emplace(candidate.config.template_name, candidate.config);
      for (const auto& [name, config] : by_template)
        seeds.push_back(
            to_line(make_record({.seconds = 1e-3, .timing = Timing::Measured, .ratio = 1},
                                RecordKind::Choice, target, *workload.task, config)));
    }
  }
  const Build& first = builds()[0];
  seeds.push_back(
      to_line(make_record({.message = "it hung"}, RecordKind::Failure, first.target,
                          *first.workloads[0].task, first.workloads[0].fallback().config)) +
      seeds[0]);
  seeds.emplace_back(kLineInFormat1);
  return seeds;
}

/// Gives a knob a new value. Now and then it changes another field, which may be part of the
/// problem or of a stage.
std::string mutate_log(const std::string& input, std::mt19937& random) {
  using Json = nlohmann::json;
  Json record = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  if (!record.is_object() || record.empty()) return input;
  const bool has_knobs = record["config"].is_object() && !record["config"].empty();
  Json& fields = has_knobs && random() % 4 != 0 ? record["config"] : record;
  const std::array<Json, 10> odd = {-1,    0.5,  1e300,         UINT64_MAX,     INT64_MIN,
                                    "a\n", true, Json::array(), Json::object(), nullptr};
  Json* value = &fields;
  do {
    value = &*std::next(value->begin(), static_cast<int>(random() % value->size()));
  } while (value->is_structured() && !value->empty() && random() % 8 != 0);
  *value = random() % 4 == 0 ? pick(odd, random) : Json(random() % (2 << random() % 8));
  return record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

FuzzTarget log_target() { return {"log", run_log, log_seeds, mutate_log}; }

}  // namespace onnxc::fuzz
