// ONNX's own test cases through the reference evaluator, as they are and damaged at random.

#include <gtest/gtest.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <random>
#include <set>

#include "driver/pipeline.h"
#include "frontend/seed_input.h"
#include "frontend/stored_tensor.h"
#include "ir/evaluator.h"
#include "ir/verifier.h"
#include "targets/presets.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> cases_in(const std::string& suite) {
  return {fs::directory_iterator(fs::path(ONNX_TEST_DATA) / suite), fs::directory_iterator()};
}

template <typename Message>
Message read_message(const fs::path& file) {
  Message message;
  std::ifstream stream(file, std::ios::binary);
  if (!message.ParseFromIstream(&stream)) throw std::runtime_error("cannot read " + file.string());
  return message;
}

onnx::TensorProto read_data(const fs::path& folder, std::string_view kind, size_t number) {
  return read_message<onnx::TensorProto>(folder /
                                         fmt::format("test_data_set_0/{}_{}.pb", kind, number));
}

Tensor to_tensor(const onnx::TensorProto& proto) {
  const auto raw = std::as_bytes(std::span(proto.raw_data()));
  return {{element_type_of(proto.data_type()), {proto.dims().begin(), proto.dims().end()}},
          {raw.begin(), raw.end()}};
}

/// The case's model, with its tensor inputs from number `first_frozen` on made initializers: the
/// cases feed at run time what exporters write as constants, such as axes and shapes.
onnx::ModelProto frozen_model(const fs::path& folder, size_t first_frozen) {
  auto model = read_message<onnx::ModelProto>(folder / "model.onnx");
  onnx::GraphProto& graph = *model.mutable_graph();
  std::set<std::string> initialized;
  for (const onnx::TensorProto& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (size_t number = 0; const onnx::ValueInfoProto& input : graph.input()) {
    if (initialized.contains(input.name())) continue;
    if (number >= first_frozen && input.type().has_tensor_type()) {
      onnx::TensorProto& tensor = *graph.add_initializer() = read_data(folder, "input", number);
      tensor.set_name(input.name());
      tensor.set_data_type(input.type().tensor_type().elem_type());  // bfloat16 comes as uint16.
    }
    ++number;
  }
  return model;
}

/// Nothing if the model is refused. Any other exception is the importer's fault.
std::optional<Graph> try_import(const ScratchFolder& scratch, const onnx::ModelProto& model,
                                const ImportOptions& options = {}) {
  std::optional<Graph> graph;
  const fs::path file = scratch.write("model.onnx", model.SerializeAsString());
  try {
    graph = import_onnx(file, options);
  } catch (const UserError&) {
    graph.reset();
  }
  fs::remove(file);
  if (graph) verify(*graph);
  return graph;
}

/// With the tolerances of ONNX's own test runner.
::testing::AssertionResult is_near(const Tensor& found, const Tensor& expected) {
  if (found.type() != expected.type())
    return ::testing::AssertionFailure()
           << to_string(found.type()) << " is not " << to_string(expected.type());
  for (int64_t i = 0; i < found.size(); ++i) {
    const double x = found.float_at(i);
    const double y = expected.float_at(i);
    const bool is_close = is_float(found.type().element) && std::isfinite(y) &&
                          std::abs(x - y) <= 1e-7 + 1e-3 * std::abs(y);
    if (!is_close && found.at(i) != expected.at(i) && !(std::isnan(x) && std::isnan(y)))
      return ::testing::AssertionFailure() << "element " << i << " is " << x << ", not " << y;
  }
  return ::testing::AssertionSuccess();
}

/// ONNX has since corrected the expected outputs of these cases, so a match would be a fault.
/// revisions_test.cpp has the right values for their operators.
bool has_wrong_expectation(const fs::path& folder) {
  const std::string name = folder.filename().string();
  return name == "test_maxunpool_export_with_output_shape" ||
         name == "test_resize_downsample_scales_cubic_align_corners" ||
         name == "test_resize_downsample_scales_linear_align_corners";
}

Tensor input_of_case(const Graph& graph, const fs::path& folder, size_t number) {
  if (!has_seed_input(graph) || number + 1 < graph.inputs.size())
    return to_tensor(read_data(folder, "input", number));
  return Tensor::generate(graph.type(graph.inputs.back().value), [](int64_t) { return Scalar(); });
}

/// ONNX leaves the generator open, so random outputs can match only in their types. Their
/// distributions are tested in random_test.cpp.
void expect_outputs_of_case(const Graph& graph, const fs::path& folder) {
  std::vector<Tensor> inputs;
  while (inputs.size() < graph.inputs.size())
    inputs.push_back(input_of_case(graph, folder, inputs.size()));
  for (size_t number = 0; const Tensor& output : evaluate(graph, inputs)) {
    const Tensor expected = to_tensor(read_data(folder, "output", number++));
    EXPECT_EQ(output.type(), expected.type());
    if (has_seed_input(graph)) continue;
    const auto match = is_near(output, expected);
    EXPECT_EQ(static_cast<bool>(match), !has_wrong_expectation(folder)) << match.message();
  }
}

/// False if the case is refused, however many of its inputs are frozen.
bool check_case(const ScratchFolder& scratch, const fs::path& folder) {
  SCOPED_TRACE(folder.filename().string());
  for (const size_t first_frozen : {SIZE_MAX, size_t{1}, size_t{0}}) {
    const std::optional<Graph> graph = try_import(scratch, frozen_model(folder, first_frozen));
    if (!graph) continue;
    expect_outputs_of_case(*graph, folder);
    // The passes for fp16 look into every operator's expressions.
    StepLog steps;
    EXPECT_NO_THROW(optimize(*graph, *find_target("x86-64"), steps, {Precision::Fp16}));
    return true;
  }
  return false;
}

/// Every case must match or be refused. Returns how many were not refused.
int64_t check_suite(const std::string& suite) {
  const ScratchFolder scratch;
  return std::ranges::count_if(cases_in(suite),
                               [&](const fs::path& folder) { return check_case(scratch, folder); });
}

// The minimums are of ONNX 1.12's 932, 82 and 35 cases.
TEST(Conformance, NodeCases) { EXPECT_GE(check_suite("node"), 859); }
TEST(Conformance, PyTorchLayers) { EXPECT_GE(check_suite("pytorch-converted"), 82); }
TEST(Conformance, PyTorchOperators) { EXPECT_GE(check_suite("pytorch-operator"), 35); }

/// Takes the extents and their labels from the model's first `count` inputs.
onnx::ModelProto with_open_inputs(onnx::ModelProto model, int count) {
  for (onnx::ValueInfoProto& input : *model.mutable_graph()->mutable_input())
    if (count-- > 0 && input.type().has_tensor_type())
      for (auto& dimension :
           *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
        dimension.Clear();
  return model;
}

/// False if the case is refused, however few of its inputs are opened and however many frozen. A
/// case that imports must take its data.
bool check_opened_case(const ScratchFolder& scratch, const fs::path& folder) {
  SCOPED_TRACE(folder.filename().string());
  for (const size_t first_frozen : {SIZE_MAX, size_t{1}}) {
    for (const int opened : {INT32_MAX, 1}) {
      const std::optional<Graph> graph =
          try_import(scratch, with_open_inputs(frozen_model(folder, first_frozen), opened));
      if (!graph) continue;
      EXPECT_NO_THROW(expect_outputs_of_case(*graph, folder));
      return true;
    }
  }
  return false;
}

TEST(Conformance, CasesWithOpenAxes) {
  const ScratchFolder scratch;
  int imported = 0;
  for (const char* suite : {"node", "pytorch-converted", "pytorch-operator"})
    for (const fs::path& folder : cases_in(suite))
      imported += check_opened_case(scratch, folder) ? 1 : 0;
  EXPECT_GE(imported, 944);
}

/// Returns the outputs, or the reason why the run is refused.
std::variant<std::vector<Tensor>, std::string> try_run(const Graph& graph,
                                                       const std::vector<Tensor>& inputs) {
  try {
    return evaluate(graph, inputs);
  } catch (const UserError& error) {
    return error.what();
  }
}

/// Gives the case's inputs another extent wherever they have `from`, and repeats their elements.
std::vector<Tensor> resized_inputs(const fs::path& folder, const Graph& graph, int64_t from,
                                   int64_t to) {
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs) {
    const Tensor given = input_of_case(graph, folder, inputs.size());
    TensorType type = given.type();
    for (int axis = 0; axis < type.rank(); ++axis)
      if (type.shape[axis] == from && graph.shape(port.value)[axis].is_open())
        type.shape[axis] = to;
    inputs.push_back(Tensor::generate(
        type, [&](int64_t i) { return given.size() > 0 ? given.at(i % given.size()) : Scalar(); }));
  }
  return inputs;
}

/// An open graph must do what the graph for that very size does. Returns whether they ran.
bool check_against_fixed(const ScratchFolder& scratch, const onnx::ModelProto& model,
                         const Graph& open, const std::vector<Tensor>& inputs) {
  ImportOptions options;
  std::string shapes;
  for (size_t i = 0; i + (has_seed_input(open) ? 1 : 0) < inputs.size(); ++i) {
    options.shapes[open.inputs[i].name] = {inputs[i].shape().begin(), inputs[i].shape().end()};
    shapes += to_string(inputs[i].shape());
  }
  SCOPED_TRACE(shapes);
  const std::optional<Graph> fixed = try_import(scratch, model, options);
  const auto expected = fixed ? try_run(*fixed, inputs) : std::string("it does not import");
  const auto found = try_run(open, inputs);
  if (const auto* reason = std::get_if<std::string>(&found)) {
    EXPECT_NE(expected.index(), 0) << *reason;
  } else if (expected.index() != 0) {
    // Formulas such as `n * 4 / n` have a value where the numbers do not.
    EXPECT_TRUE(std::ranges::count(inputs, 0, &Tensor::size) > 0) << "only the open graph runs";
  }
  if (found.index() != 0 || expected.index() != 0) return false;
  for (size_t i = 0; i < open.outputs.size(); ++i)
    EXPECT_TRUE(is_near(std::get<0>(found)[i], std::get<0>(expected)[i]));
  return true;
}

TEST(Conformance, OpenAxesAtOtherSizes) {
  const ScratchFolder scratch;
  int compared = 0;
  for (const fs::path& folder : cases_in("node")) {
    SCOPED_TRACE(folder.filename().string());
    onnx::ModelProto model = with_open_inputs(frozen_model(folder, SIZE_MAX), INT32_MAX);
    std::optional<Graph> open = try_import(scratch, model);
    if (!open) open = try_import(scratch, model = with_open_inputs(frozen_model(folder, 1), 1));
    if (!open || open->inputs.empty()) continue;
    const FixedShape shape = to_tensor(read_data(folder, "input", 0)).shape();
    for (const int64_t from : std::set(shape.begin(), shape.end()))
      for (const int64_t to : {int64_t{0}, int64_t{1}, from + 3})
        compared +=
            check_against_fixed(scratch, model, *open, resized_inputs(folder, *open, from, to)) ? 1
                                                                                                : 0;
  }
  EXPECT_GT(compared, 5000);
}

/// Makes one change of the kind that a faulty exporter or editor makes.
class Damager {
 public:
  void damage(onnx::ModelProto& model) {
    onnx::GraphProto& graph = *model.mutable_graph();
    onnx::NodeProto& node = *graph.mutable_node(below(graph.node_size()));
    switch (below(8)) {
      case 0: return model.mutable_opset_import(0)->set_version(below(31));
      case 1:
        return damage_list(*node.mutable_input(), graph.input().empty() ? "" : input(graph).name());
      case 2: return damage_list(*node.mutable_output(), "");
      case 3:
      case 4: return damage_attribute(node);
      case 5: return damage_initializer(graph);
      default: return damage_input(graph);
    }
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }

  int64_t awkward_integer() {
    constexpr auto kIntegers = std::to_array<int64_t>(
        {0, 0, 1, 1, -1, 2, -2, 3, 7, -7, 1 << 20, 1 << 30, kMaxElements, INT64_MAX, INT64_MIN});
    return kIntegers[below(kIntegers.size())];
  }

  onnx::ValueInfoProto& input(onnx::GraphProto& graph) {
    return *graph.mutable_input(below(graph.input_size()));
  }

  template <typename List>
  void damage_list(List& list, const typename List::value_type& entry) {
    const int change = list.empty() ? 0 : below(4);
    if (change == 0) {
      *list.Add() = entry;
    } else if (change == 1) {
      list.RemoveLast();
    } else {
      list[below(list.size())] = entry;
    }
  }

  void damage_attribute(onnx::NodeProto& node) {
    if (node.attribute().empty()) return;
    onnx::AttributeProto& attribute = *node.mutable_attribute(below(node.attribute_size()));
    attribute.set_i(awkward_integer());
    attribute.set_f(below(2) == 0 ? NAN : static_cast<float>(awkward_integer()));
    damage_list(*attribute.mutable_ints(), awkward_integer());
  }

  void damage_initializer(onnx::GraphProto& graph) {
    if (graph.initializer().empty()) return;
    onnx::TensorProto& tensor = *graph.mutable_initializer(below(graph.initializer_size()));
    std::string& raw = *tensor.mutable_raw_data();
    const int64_t integer = awkward_integer();
    const int slots = static_cast<int>(raw.size() / sizeof integer);
    if (slots > 0) std::memcpy(&raw[below(slots) * sizeof integer], &integer, sizeof integer);
  }

  void damage_input(onnx::GraphProto& graph) {
    if (graph.input().empty()) return;
    auto& type = *input(graph).mutable_type()->mutable_tensor_type();
    if (below(3) == 0) return type.set_elem_type(below(14));
    onnx::TensorShapeProto::Dimension dimension;
    dimension.set_dim_value(awkward_integer());
    damage_list(*type.mutable_shape()->mutable_dim(), dimension);
  }

  std::mt19937 random_{1};
};

TEST(Conformance, DamagedModelsAreRefusedOrGiveValidGraphs) {
  constexpr int kRounds = 24;
  const ScratchFolder scratch;
  Damager damager;
  int refused = 0;
  int imported = 0;
  for (const fs::path& folder : cases_in("node")) {
    const std::array originals = {frozen_model(folder, 1), frozen_model(folder, SIZE_MAX),
                                  with_open_inputs(frozen_model(folder, 1), 1),
                                  with_open_inputs(frozen_model(folder, SIZE_MAX), INT32_MAX)};
    if (!try_import(scratch, originals[0])) continue;
    for (int round = 0; round < kRounds; ++round) {
      onnx::ModelProto model = originals[round % originals.size()];
      for (int changes = 0; changes <= round % 3; ++changes) damager.damage(model);
      ASSERT_NO_THROW(++(try_import(scratch, model) ? imported : refused))
          << folder.filename() << ", round " << round;
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(imported, 1000);
}

}  // namespace
}  // namespace onnxc::test
