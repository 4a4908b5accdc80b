#include <gmock/gmock.h>

#include "support/error.h"
#include "targets/presets.h"
#include "targets/target_file.h"

namespace onnxc {
namespace {

TEST(BackendTable, DescribesEveryPreset) {
  for (const Preset& preset : presets()) {
    const BackendTraits& backend = preset.target.backend_traits();
    EXPECT_EQ(backend.is_gpu, preset.target.gpu.has_value()) << preset.target.name();
    EXPECT_EQ(&backend_named(backend.name), &backend);
  }
  EXPECT_THROW(backend_named("vulkan"), UserError);
}

TEST(BackendTable, RegistersAreGrantedByAFieldAndNotByTheirCount) {
  const auto granted = [](const std::string& fields, int64_t wanted) {
    return parse_target(R"({"model": "mine", )" + fields + "}").gpu->registers_granted(wanted);
  };
  EXPECT_EQ(granted(R"("kind": "cuda")", 33), 40);
  EXPECT_EQ(granted(R"("kind": "opencl", "registers_per_thread": 64)", 33), 40);
  EXPECT_EQ(granted(R"("kind": "opencl", "grants_registers_in_powers_of_two": true)", 33), 64);
  EXPECT_EQ(granted(R"("kind": "mali", "registers_per_thread": 128)", 65), 128);
  EXPECT_EQ(granted(R"("kind": "mali")", 3), 16);
  EXPECT_EQ(granted(R"("kind": "mali")", 200), 64);
  for (const Preset& preset : presets()) {
    const Gpu gpu = preset.target.gpu.value_or(Gpu());
    EXPECT_EQ(gpu.grants_registers_in_powers_of_two, preset.target.kind == "mali");
  }
}

}  // namespace
}  // namespace onnxc
