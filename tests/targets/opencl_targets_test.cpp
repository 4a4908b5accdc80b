#include "targets/opencl_targets.h"

#include <gmock/gmock.h>

#include "targets/presets.h"
#include "targets/target_file.h"

namespace onnxc::test {
namespace {

using testing::ElementsAre;

Target mali_named(const std::string& name, int cores) {
  return opencl_target("mali", {.name = name, .compute_units = cores});
}

TEST(MaliTargets, AreKnownByTheNamesThatDriversGive) {
  const std::tuple<const char*, int, const char*> devices[] = {
      {"Mali-T860", 4, "t860"},
      {"Mali-T860 (Panfrost)", 2, "t860x2-mesa"},
      {"Mali-T620 (Panfrost)", 4, "t628-mesa"},
      {"Mali-G52 r1 (Panfrost)", 2, "g52-mesa"},
      {"Mali-G57 MC2 r0p1", 2, "g57x2"},
      {"Mali-G78AE", 8, "g78x8"},
      {"Mali-LODX r0p0", 4, "g610"},
      {"Mali-G610 MC4 (Panfrost)", 4, "g610-mesa"},
      {"Mali-G715-Immortalis MC11", 11, "g715"},
      {"Immortalis-G720 MC12", 12, "g720x12"},
      {"Mali-G925-Immortalis MC12 r0p1", 12, "g925"}};
  for (const auto& [name, cores, model] : devices) {
    EXPECT_EQ(mali_named(name, cores).model, model);
    EXPECT_EQ(find_model("mali", model).value().model, model);
  }
  EXPECT_EQ(opencl_target("mali", {.name = "Mali-G52", .platform = "rusticl"}).model, "g52x1-mesa");
  for (const char* wrong : {"-mesa", "g52-mesa-mesa", "g52-mesax2", "g52x-mesa", "x2", "g99-mesa"})
    EXPECT_FALSE(find_model("mali", wrong)) << wrong;
}

TEST(MaliTargets, AnUnknownOneTakesAfterItsGeneration) {
  const std::pair<const char*, const char*> relatives[] = {{"Mali-T760", "t860"},
                                                           {"Mali-G58", "g78"},
                                                           {"Mali-G410", "g710"},
                                                           {"Mali-G720AE", "g720"},
                                                           {"Mali-G1-Ultra MC12", "g725"}};
  for (const auto& [name, model] : relatives) {
    const Target target = mali_named(name, 3);
    EXPECT_THAT(target.model, testing::StartsWith("mali-"));
    EXPECT_EQ(target.gpu->multiply_adds_per_core,
              find_model("mali", model)->gpu->multiply_adds_per_core)
        << name;
  }
}

TEST(MaliTargets, HaveTheirDriversUsualLimitsUnlessADeviceSaysOtherwise) {
  EXPECT_THAT(find_target("mali:g57")->features, ElementsAre(kHalfExtension, kArmDotExtension));
  EXPECT_THAT(find_target("mali:g72")->features, ElementsAre(kHalfExtension));
  EXPECT_THAT(find_target("mali:g610-mesa")->features, ElementsAre(kKhronosDotExtension));
  EXPECT_THAT(find_target("mali:t860-mesa")->features, ElementsAre());
  EXPECT_EQ(find_target("mali:g610-mesa")->gpu->threads_per_block, 256);
  EXPECT_EQ(find_target("mali:t860-mesa")->gpu->threads_per_block, 128);

  const Target newer =
      opencl_target("mali", {.name = "Mali-G610 (Panfrost)",
                             .compute_units = 4,
                             .largest_work_group = 1024,
                             .extensions = {"cl_khr_icd", kKhronosDotExtension, kHalfExtension}});
  EXPECT_THAT(newer.features, ElementsAre(kHalfExtension, kKhronosDotExtension));
  EXPECT_EQ(newer.gpu->threads_per_block, 1024);
  EXPECT_EQ(to_json(with_driver_of(*find_target(newer.name()), newer)), to_json(newer));
}

}  // namespace
}  // namespace onnxc::test
