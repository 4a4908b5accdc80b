#include <deque>

// An ONNX file, through the importer and the passes to its fallback kernels.

#include <onnx/onnx_pb.h>

#include <fstream>
#include <sstream>

#include "backends/templates.h"
#include "driver/artifact/write_variant.h"
#include "driver/pipeline.h"
#include "ir/verifier.h"
#include "support/temporary_folder.h"
#include "targets/presets.h"
#include "tests/fuzz/fuzz_target.h"

namespace onnxc::fuzz {
namespace {

namespace fs = std::filesystem;

void lower_fallbacks(Graph graph, const Target& target) {
  StepLog steps;
  const TaskGraph program = optimize(std::move(graph), target, steps);
  std::vector<TaskCode> codes(program.kernel_tasks().size());
  std::deque<LoweredTask> lowered;
  const Selection selection;
  for (const Workload& workload : find_workloads(program, target, 1)) {
    lowered.push_back(lower(*workload.task, target, workload.fallback().config, "kernel"));
    for (const size_t position : workload.positions)
      codes[position] = {&lowered.back(), &selection};
  }
  WeightFile weights;
  write_variant(program, codes, target, weights, steps);
}

bool run_onnx(const std::string& input) {
  constexpr std::array kTargets = {"aarch64", "x86-64:x86-64-v3", "cuda:sm_62", "mali:t860"};
  constexpr size_t kMostLoweredNodes = 30;  // More would only make fewer runs.
  static const TemporaryFolder folder;
  try {
    Graph graph = import_onnx(folder.write("model.onnx", input), {});
    verify(graph);
    if (graph.nodes.size() <= kMostLoweredNodes)
      lower_fallbacks(std::move(graph), find_target(kTargets[input.size() % 4]).value());
    return true;
  } catch (const UserError&) {
    return false;
  }
}

template <typename Message>
Message read_message(const fs::path& file) {
  Message message;
  std::ifstream stream(file, std::ios::binary);
  message.ParseFromIstream(&stream);
  return message;
}

/// ONNX's cases of one operator. Their short inputs, such as axes and shapes, become initializers,
/// as the importer needs them to be.
std::vector<std::string> onnx_seeds() {
  constexpr size_t kLongestSeed = 4096;
  constexpr size_t kLongestStoredInput = 64;
  std::vector<std::string> seeds;
  for (const fs::path folder : fs::directory_iterator(ONNX_TEST_DATA "/node")) {
    auto model = read_message<onnx::ModelProto>(folder / "model.onnx");
    onnx::GraphProto& graph = *model.mutable_graph();
    for (int i = 1; i < graph.input_size(); ++i) {
      auto tensor = read_message<onnx::TensorProto>(folder / "test_data_set_0" /
                                                    fmt::format("input_{}.pb", i));
      tensor.set_name(graph.input(i).name());
      if (graph.input(i).type().has_tensor_type() &&
          tensor.raw_data().size() <= kLongestStoredInput)
        *graph.add_initializer() = tensor;
    }
    if (model.ByteSizeLong() <= kLongestSeed) seeds.push_back(model.SerializeAsString());
  }
  std::ranges::sort(seeds);
  return seeds;
}

/// Changes the parts of a model that the importer computes with.
class ModelMutator {
 public:
  explicit ModelMutator(std::mt19937& random) : random_(random) {}

  void change(onnx::ModelProto& model) {
    if (one_in(12) && !model.opset_import().empty()) {
      any(*model.mutable_opset_import()).set_version(static_cast<int64_t>(random_() % 26));
    } else {
      change(*model.mutable_graph());
    }
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }

  template <typename Items>
  Items::value_type& any(Items& items) {
    return items[static_cast<int>(random_() % items.size())];
  }

  int64_t integer() {
    constexpr std::array<int64_t, 10> kLarge = {
        1000,      65536,     1 << 20,   INT32_MAX,       INT32_MIN, int64_t{1} << 32,
        1LL << 40, INT64_MAX, INT64_MIN, int64_t{1} << 62};
    return one_in(4) ? pick(kLarge, random_) : static_cast<int64_t>(random_() % 11) - 3;
  }

  float real() {
    constexpr std::array<float, 8> kOdd = {0, -1, 0.5, 3, 1e-30F, 1e30F, INFINITY, NAN};
    return pick(kOdd, random_);
  }

  /// Adds, drops or changes one item.
  template <typename Items, typename Change>
  void change_list(Items& items, Change change_item) {
    if (!items.empty() && one_in(6)) return items.RemoveLast();
    change_item(items.empty() || one_in(6) ? *items.Add() : any(items));
  }

  void change(onnx::GraphProto& graph) {
    if (one_in(3) && !graph.input().empty()) return change(any(*graph.mutable_input()));
    if (one_in(3) && !graph.initializer().empty()) return change(any(*graph.mutable_initializer()));
    if (graph.node().empty()) return;
    onnx::NodeProto& node = any(*graph.mutable_node());
    if (one_in(8)) return repeat(node, graph);
    if (one_in(5) && !graph.input().empty()) {
      const std::string name = one_in(4) ? "" : any(*graph.mutable_input()).name();
      return change_list(*node.mutable_input(), [&](std::string& input) { input = name; });
    }
    change(attribute_of(node));
  }

  /// Makes the node's operator run once more, on its own result.
  static void repeat(const onnx::NodeProto& node, onnx::GraphProto& graph) {
    if (node.input().empty() || node.output().empty()) return;
    onnx::NodeProto again = node;
    again.set_input(0, node.output(0));
    for (std::string& output : *again.mutable_output()) output += "'";
    graph.add_output()->set_name(again.output(0));
    *graph.add_node() = again;
  }

  /// One that it has, or a common one that it may have left at its default.
  onnx::AttributeProto& attribute_of(onnx::NodeProto& node) {
    if (!node.attribute().empty() && !one_in(5)) return any(*node.mutable_attribute());
    constexpr std::array kSingle = {"axis", "group", "keepdims", "ceil_mode", "batch_dims"};
    constexpr std::array kLists = {"axes", "pads", "strides", "dilations", "output_padding"};
    const bool is_list = one_in(2);
    onnx::AttributeProto& added = *node.add_attribute();
    added.set_name(pick(is_list ? kLists : kSingle, random_));
    added.set_type(is_list ? onnx::AttributeProto::INTS : onnx::AttributeProto::INT);
    if (is_list) added.mutable_ints()->Resize(1 << random_() % 3, 1);
    return added;
  }

  void change(onnx::AttributeProto& attribute) {
    switch (attribute.type()) {
      case onnx::AttributeProto::FLOAT: return attribute.set_f(real());
      case onnx::AttributeProto::INTS:
        return change_list(*attribute.mutable_ints(), [&](int64_t& item) { item = integer(); });
      case onnx::AttributeProto::FLOATS:
        return change_list(*attribute.mutable_floats(), [&](float& item) { item = real(); });
      case onnx::AttributeProto::TENSOR: return change(*attribute.mutable_t());
      case onnx::AttributeProto::GRAPH: return change(*attribute.mutable_g());
      default: return attribute.set_i(integer());
    }
  }

  void change(onnx::ValueInfoProto& input) {
    auto& type = *input.mutable_type()->mutable_tensor_type();
    if (one_in(4)) return type.set_elem_type(static_cast<int>(random_() % 14));
    change_list(*type.mutable_shape()->mutable_dim(),
                [&](auto& dimension) { dimension.set_dim_value(integer()); });
  }

  void change(onnx::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const auto set_element = [&](auto value) {
      if (one_in(4) && tensor.dims_size() == 1) {
        bytes.resize(random_() % 7 * sizeof value);
        tensor.set_dims(0, static_cast<int64_t>(bytes.size() / sizeof value));
      }
      if (const size_t count = bytes.size() / sizeof value; count > 0)
        std::memcpy(&bytes[random_() % count * sizeof value], &value, sizeof value);
    };
    if (tensor.data_type() == onnx::TensorProto::INT64) return set_element(integer());
    if (tensor.data_type() == onnx::TensorProto::FLOAT) return set_element(real());
    change_list(*tensor.mutable_dims(), [&](int64_t& extent) { extent = one_in(2) ? 1 : 0; });
  }

  std::mt19937& random_;
};

std::string mutate_onnx(const std::string& input, std::mt19937& random) {
  onnx::ModelProto model;
  if (!model.ParseFromString(input)) return input;
  ModelMutator(random).change(model);
  return model.SerializeAsString();
}

}  // namespace

FuzzTarget onnx_target() { return {"onnx", run_onnx, onnx_seeds, mutate_onnx}; }

}  // namespace onnxc::fuzz
