#include "tests/support/random_layers.h"

#include <map>

#include "backends/templates.h"

namespace onnxc::test {

Window random_window(Random& random) {
  Window window(random.pick<size_t>({1, 2, 2, 2, 3}));
  for (WindowAxis& axis : window) {
    axis = {random.pick<int64_t>({1, 2, 3, 3, 5}), random.pick<int64_t>({1, 1, 2, 3}),
            random.pick<int64_t>({1, 1, 1, 2})};
    if (window.size() == 1 && random.one_in(3)) axis.taps = 23;
    axis.padding = random.between(0, axis.taps - 1);
  }
  return window;
}

Window overlapping_window(Random& random) {
  Window window(random.between(1, 2));
  for (WindowAxis& axis : window) {
    axis = random.pick<WindowAxis>({{2}, {3}, {5}, {3, 2}, {3, 2}, {4, 2}, {4, 3}, {5, 3}});
    if (window.size() == 1 && random.one_in(3)) axis = {random.between(6, 17)};
    axis.dilation = random.pick<int64_t>({1, 1, 2, 3});
    axis.padding = random.between(0, (axis.taps - 1) * axis.dilation);
  }
  return window;
}

Config random_config(Random& random, const Workload& workload, const Target& target,
                     const std::string& wanted) {
  std::map<std::string, std::vector<Config>> by_template;
  for (const Candidate& candidate : workload.candidates)
    by_template[candidate.config.template_name].push_back(candidate.config);
  const auto any = std::next(by_template.begin(), random.between(0, std::ssize(by_template) - 1));
  Config config = random.pick(by_template.contains(wanted) ? by_template[wanted] : any->second);
  if (random.one_in(2)) return config;
  for (const KnobLimits& knob : find_template(target, config.template_name)->knobs)
    config.knobs[std::string(knob.name)] =
        random.between(knob.min, std::min(knob.max, knob.min + 6));
  return config;
}

}  // namespace onnxc::test
