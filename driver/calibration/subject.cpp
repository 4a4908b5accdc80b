#include "driver/calibration/subject.h"

#include "driver/data/data_set.h"

namespace onnxc {

Subject find_subject(const CompileOptions& options, Console& console) {
  std::vector<ImportOptions> imports = options.imports;
  ImportOptions& opened = imports.emplace_back(options.imports.front());
  opened.dimensions.clear();
  opened.ranges.clear();
  opened.typical.clear();
  // The shape of an image input says to what size its frames are scaled.
  std::erase_if(opened.shapes,
                [&](const auto& entry) { return !opened.images.contains(entry.first); });

  std::exception_ptr first_refusal;
  for (const ImportOptions& import : imports) {
    try {
      Graph graph = import_onnx(options.model, import);
      Samples samples = read_data_set(options.calibration_data.value(), graph, import, console);
      return {std::move(graph), std::move(samples)};
    } catch (const SampleShapeError&) {
      if (!first_refusal) first_refusal = std::current_exception();
    } catch (const UserError& error) {
      if (!first_refusal || !asks_to_fix_inputs(error)) throw;
    }
  }
  std::rethrow_exception(first_refusal);
}

}  // namespace onnxc
