#pragma once

// `verify --data` compares an artifact with its float model, which runs as compiled code on this
// machine, over a data set.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "driver/artifact/loaded_model.h"
#include "driver/reports/output_accuracy.h"
#include "quantizer/layer_cost.h"
#include "support/console.h"

namespace onnxc {

struct DataVerifyOptions {
  std::filesystem::path model;
  std::filesystem::path data;
  DeviceAddress local_device;
  std::optional<double> tolerance;
};

struct DataVerification {
  Dimensions dimensions;
  std::string precision;
  size_t samples = 0;
  double tolerance = 0;
  std::vector<OutputAccuracy> outputs;
  /// Our quantiser has recorded these. The costliest comes first.
  std::vector<LayerCost> costs;
  std::string diagnosis;  ///< This is empty if all outputs pass.
};

/// Checks the selected variant of `artifact`, which is loaded on `device`. Throws SampleShapeError
/// if that variant does not take the samples, or another UserError.
DataVerification verify_on_data(LoadedModel& artifact, Device& device,
                                const DataVerifyOptions& options, Console& console);

std::string data_verification_text(const DataVerification& result);
std::string data_verification_json(const std::vector<DataVerification>& results);

}  // namespace onnxc
