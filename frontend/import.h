#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// An ExtentRange is what a flag says of one axis: a number, a range, or by default nothing.
struct ExtentRange {
  ExtentRange() = default;
  ExtentRange(int64_t extent) : min(extent), max(extent) {}
  ExtentRange(int64_t least, int64_t most) : min(least), max(most) {}

  int64_t min = 0;
  int64_t max = INT64_MAX;
  bool operator==(const ExtentRange&) const = default;
};
using ShapeRange = std::vector<ExtentRange>;

/// An ImageFormat describes the frames that an input takes under `--image`.
struct ImageFormat {
  /// With this limit, the arithmetic of a resize fits in 32 bits.
  static constexpr int64_t kLongestSide = 1 << 14;

  int64_t width = 0;
  int64_t height = 0;
  /// The model gets `(byte / 255 - mean) / deviation`. Each list has a number for each of the
  /// model's channels, or one for all, or none for 0 and 1.
  std::vector<double> mean;
  std::vector<double> deviation;
  bool is_bgr = false;  ///< The frames have the model's channels in reverse order.
};

struct ImportOptions {
  std::map<std::string, int64_t> dimensions;  ///< The flag `--dim NAME=N` sets these.
  std::map<std::string, ShapeRange> shapes;   ///< The flag `--shape INPUT=1x3x32..960` sets these.
  std::vector<std::string> outputs;  ///< The flag `--outputs` cuts the graph at these values.
  std::map<std::string, ExtentRange> ranges;  ///< The flag `--dim NAME=1..512` sets these.
  /// The flag `--typical` gives a named dimension one extent, or an input a whole shape.
  std::map<std::string, FixedShape> typical;
  /// The flag `--const` gives an input its elements, or one for all of them.
  std::map<std::string, std::vector<std::string>> constants;
  /// The flag `--override` makes these inputs take a caller's values in place of their
  /// initializers.
  std::vector<std::string> overrides;
  std::map<std::string, ImageFormat>
      images;  ///< The flag `--image` makes these inputs take frames.
};

/// Reads an ONNX file into a graph of plain layouts. The dimensions that nothing fixes stay open.
/// Throws UserError, which names the file, for anything that is wrong with the model or the
/// options.
///
/// The graph's inputs are the model's, in order, without the initializers and the constants. Unused
/// ones stay, unless `options.outputs` cuts the graph. Dead nodes may remain, and only small
/// constants are folded. If `metadata` is given, it receives the model's `metadata_props`.
Graph import_onnx(const std::filesystem::path& model, const ImportOptions& options,
                  std::map<std::string, std::string>* metadata = nullptr);

/// Tells whether `import_onnx` threw `error` because something that comes with a run's inputs must
/// be fixed: a rank, an extent or a value. The model may then compile with --shape or --const.
bool asks_to_fix_inputs(const std::exception& error);

}  // namespace onnxc
