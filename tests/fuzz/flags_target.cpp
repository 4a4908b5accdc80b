// The flags that say how to import a model, from their words to the model's tasks.

#include <array>
#include <iterator>
#include <span>
#include <sstream>

#include "driver/cli/import_flags.h"
#include "driver/pipeline.h"
#include "frontend/bind_states.h"
#include "support/temporary_folder.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/fuzz/fuzz_target.h"

namespace onnxc::fuzz {
namespace {

constexpr const char* kFlaggedModel = R"(
  (float[batch,3,height,width] x, float[batch,past,4] cache, float[batch,seq,4] more,
   int64[2] size, float rate) => (float[] y, float[] grown, float[] z) {
    pooled = MaxPool<kernel_shape = [2, 2]>(x)
    y = Mul(pooled, rate)
    grown = Concat<axis = 1>(cache, more)
    z = Expand(rate, size)
  })";

Words words_of(const std::string& input) {
  std::istringstream stream(input);
  return {std::istream_iterator<std::string>(stream), {}};
}

bool run_flags(const std::string& input) {
  constexpr size_t kMostVariants = 2;  // More would only make fewer runs.
  static const TemporaryFolder folder;
  static const std::string model = folder.write("model.onnx", test::model_file(13, kFlaggedModel));
  static const Target target = find_target("aarch64").value();
  try {
    Flags flags("onnxc", "", {});
    const ImportFlags imports(flags);
    Words states;
    flags.add_repeated({"--state", "OUTPUT=INPUT", ""}, states);
    if (!flags.parse(words_of(input))) return false;
    std::vector<StateRule> rules;
    for (const std::string& text : states)
      rules.push_back({text.substr(0, text.find('=')), text.substr(text.find('=') + 1)});
    const std::vector<ImportOptions> variants = imports.all();
    for (const ImportOptions& options :
         std::span(variants).first(std::min(variants.size(), kMostVariants))) {
      Graph graph = import_onnx(model, options);
      if (!rules.empty()) bind_states(graph, rules);
      StepLog steps;
      optimize(std::move(graph), target, steps);
    }
    return true;
  } catch (const UserError&) {
    return false;
  }
}

std::vector<std::string> flags_seeds() {
  return {"--dim batch=1,4 --dim seq=1..512 --typical past=64",
          "--shape x=1x3x32..960x? --typical x=1x3x64x64 --const size=2,3",
          "--shape x=1x3x8x8 --shape x=2x3x9x9 --const rate=0.5 --outputs y,z",
          "--shape x=1x3x8x8 --image x=20x12 --mean 0.4,0.5,0.6 --std 0.25 --bgr",
          "--state grown*=cache* --dim batch=1 --const size=7",
          "--state grown=cache --dim past=0..100 --dim seq=1"};
}

/// Gives a number an extreme value, or adds another seed's flags.
std::string mutate_flags(const std::string& input, std::mt19937& random) {
  constexpr std::array kNumbers{
      "0",    "1",   "-1",    "2147483647", "2147483648", "9223372036854775807",
      "1e39", "nan", "16384", "?",          "1..",        ""};
  const size_t start = input.find_first_of("0123456789", random() % (input.size() + 1));
  const std::vector<std::string> seeds = flags_seeds();
  if (start == std::string::npos) return input + " " + pick(seeds, random);
  return std::string(input).replace(start, input.find_first_not_of("0123456789", start) - start,
                                    pick(kNumbers, random));
}

}  // namespace

FuzzTarget flags_target() { return {"flags", run_flags, flags_seeds, mutate_flags}; }

}  // namespace onnxc::fuzz
