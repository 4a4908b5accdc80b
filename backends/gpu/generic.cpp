// This template takes any regular task. Each thread computes one unit of the output by itself.

#include <array>

#include "backends/common/reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/threads.h"

namespace onnxc::gpu {
namespace {

class Generic {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    return task.anchor() == nullptr || !task.anchor()->is_irregular();
  }

  Generic(const Task& task, const Target& target)
      : task_(task), threads_(usual_block(target)), units_(task) {}

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  LoweredTask lower(const Knobs&) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    for_each_thread(b, units_.shape(), threads_, [&](const Coordinates& point) {
      const Coordinates at = units_.at(point);
      if (task_.anchor() == nullptr) return access.store(at);
      access.store(at, reduce_each_lane(access, as_reduction(task_), at));
    });
    return {{access.finish()}};
  }

 private:
  const Task& task_;
  int64_t threads_;
  OutputUnits units_;
};

}  // namespace

KernelTemplate generic() { return make_gpu_template<Generic>("gpu_generic", 1); }

}  // namespace onnxc::gpu
