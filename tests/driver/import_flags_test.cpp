#include "driver/cli/import_flags.h"

#include <gmock/gmock.h>

#include "support/wrong_call.h"

namespace onnxc::test {
namespace {

std::vector<ImportOptions> variants_of(const Words& words) {
  Flags flags("onnxc", "", {});
  const ImportFlags imports(flags);
  flags.parse(words);
  return imports.all();
}

TEST(ImportFlags, TakeNumbersRangesAndOpenAxes) {
  const std::vector<ImportOptions> variants =
      variants_of({"--dim", "a=b=4", "--dim", "seq=1..512", "--shape", "x=1x32..960x?", "--typical",
                   "seq=64", "--typical", "x=1x64x7", "--const", "size=-1,2.5"});
  ASSERT_EQ(variants.size(), 1);
  const ImportOptions& options = variants[0];
  EXPECT_EQ(options.dimensions.at("a=b"), 4);
  EXPECT_EQ(options.ranges.at("seq"), ExtentRange(1, 512));
  EXPECT_EQ(options.shapes.at("x"), (ShapeRange{1, {32, 960}, {}}));
  EXPECT_EQ(options.typical.at("seq"), FixedShape{64});
  EXPECT_EQ(options.typical.at("x"), (FixedShape{1, 64, 7}));
  EXPECT_EQ(options.constants.at("size"), (Words{"-1", "2.5"}));
}

TEST(ImportFlags, ListedShapesGoTogetherAndCombineWithListedDimensions) {
  const std::vector<ImportOptions> variants =
      variants_of({"--dim", "batch=1,4", "--shape", "ids=8", "--shape", "ids=16", "--shape",
                   "mask=8", "--shape", "mask=16", "--shape", "rate="});
  ASSERT_EQ(variants.size(), 4);
  for (size_t i = 0; i < variants.size(); ++i) {
    EXPECT_EQ(variants[i].dimensions.at("batch"), i < 2 ? 1 : 4);
    EXPECT_EQ(variants[i].shapes.at("ids"), ShapeRange{i % 2 == 0 ? 8 : 16});
    EXPECT_EQ(variants[i].shapes.at("mask"), variants[i].shapes.at("ids"));
    EXPECT_TRUE(variants[i].shapes.at("rate").empty());
  }
  EXPECT_EQ(variants_of({"--shape", "x=8", "--shape", "x=8"}).size(), 1);
}

TEST(ImportFlags, RefuseWhatTheyCannotRead) {
  for (const Words& words : std::vector<Words>{{"--dim", "n=9..1"},
                                               {"--dim", "n=1.."},
                                               {"--dim", "n=1,2..3"},
                                               {"--dim", "n=1,1"},
                                               {"--dim", "n=1", "--dim", "n=1..2"},
                                               {"--shape", "x=1xx2"},
                                               {"--shape", "x=1", "--shape", "x=2", "--shape",
                                                "x=3", "--shape", "y=1", "--shape", "y=2"},
                                               {"--typical", "n=1..2"},
                                               {"--const", "n="}})
    EXPECT_THROW(variants_of(words), WrongCall) << words[1];
}

}  // namespace
}  // namespace onnxc::test
