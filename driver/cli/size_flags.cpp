#include "driver/cli/size_flags.h"

#include "driver/cli/flag_values.h"
#include "driver/cli/input_files.h"
#include "support/quote.h"
#include "support/wrong_call.h"

namespace onnxc {

SizeRequest parse_size_request(const Words& dimensions, const Words& shapes) {
  return {parse_dimensions(dimensions), parse_shapes(shapes)};
}

SizeFlags::SizeFlags(Flags& flags, const std::string& by_default) {
  flags.add_repeated({"--dim", "NAME=N", "Picks a variant or an open extent; " + by_default},
                     dimensions_);
  flags.add_repeated({"--shape", "INPUT=1x3x224x224", "The same by position"}, shapes_);
}

TimedInputFlags::TimedInputFlags(Flags& flags) : sizes_(flags, "by default the first and typical") {
  flags.add_list({"--input", "[NAME=]FILE", "Times these inputs, as for run, and not made-up ones"},
                 inputs_);
}

void TimedInputFlags::apply_to(LoadedModel& model, Console& console) const {
  const runtime::Manifest& manifest = model.manifest();
  const SizeRequest request = sizes_.request();
  if (!inputs_.empty()) {
    if (!request.empty()) throw WrongCall("--input has its own shapes; drop --dim and --shape");
    GivenInputs given = read_inputs(manifest.variants, inputs_, /*seed=*/0, console);
    model.select(given.variant);
    model.time_on(std::move(given.tensors));
    return;
  }
  const std::vector<uint32_t> allowed = variants_for(manifest, request);
  model.select(allowed.front());
  if (allowed.size() > 1 && model.variant().dimensions.empty()) {
    console.note(
        fmt::format("using the first of {} variants; --shape chooses another", allowed.size()));
  } else if (allowed.size() > 1) {
    console.note(fmt::format("using {}, the first of {} variants; --dim chooses another",
                             quote(describe_dimensions(model.variant())), allowed.size()));
  }
  const RunShapes shapes = shapes_for(model.variant(), request);
  const Dimensions dimensions = dimensions_at(model.variant(), shapes);
  if (!sets_open_extents(request, model.variant()) &&
      dimensions.size() > model.variant().dimensions.size())
    console.note(fmt::format("using the typical sizes {}; --dim, --shape or --input chooses others",
                             quote(describe(dimensions))));
  model.time_on(model.made_up_inputs(shapes));
}

}  // namespace onnxc
