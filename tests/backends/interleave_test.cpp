#include "backends/llvm/interleave.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/kernel_builder.h"

namespace onnxc::test {
namespace {

class Interleave : public testing::Test {
 protected:
  static Expr chain(Expr x, int links) {
    for (int link = 0; link < links; ++link) x = mul_add(x, x, link);
    return x;
  }

  void order() {
    kernel_ = b_.finish();
    steps_ = interleave_chains(kernel_.body);
  }
  int64_t place(const EmissionStep& step) const {
    return std::ranges::find(steps_, step) - steps_.begin();
  }
  int64_t place_of_statement(size_t number) const { return place(&kernel_.body.at(number)); }

  KernelBuilder b_;
  const BufferId input_ = b_.add_buffer({"input", ElementType::Float32, 8});
  const BufferId output_ =
      b_.add_buffer({"output", ElementType::Float32, 8, MemorySpace::Argument, true});
  Kernel kernel_;
  std::vector<EmissionStep> steps_;
};

TEST_F(Interleave, StartsALongChainBeforeTheLastOneEnds) {
  const Expr first = b_.load(input_, 0);
  b_.store(output_, 0, chain(first, 20));
  const Expr second = b_.load(input_, 1);
  b_.store(output_, 1, chain(second, 20));
  order();
  EXPECT_LT(place_of_statement(2), place(chain(second, 1)));
  EXPECT_LT(place(chain(second, 1)), place(chain(first, 3)));
  EXPECT_LT(place_of_statement(1), place_of_statement(3));
}

TEST_F(Interleave, LeavesShortChainsAsWritten) {
  for (int i = 0; i < 3; ++i) b_.store(output_, i, chain(b_.load(input_, i), 4));
  order();
  ASSERT_EQ(steps_.size(), kernel_.body.size());
  for (size_t i = 0; i < steps_.size(); ++i) EXPECT_EQ(place_of_statement(i), i);
}

TEST_F(Interleave, ReadsNothingBeforeItIsWritten) {
  const VariableId total = b_.variable("total", literal(ElementType::Float32, 0));
  b_.store(output_, 0, chain(b_.load(input_, 0), 20));
  const Expr stored = b_.load(output_, 0);
  b_.assign(total, chain(stored, 20));
  const Expr assigned = b_.read(total);
  b_.store(output_, 1, chain(assigned, 20));
  order();
  for (size_t i = 1; i < kernel_.body.size(); ++i)
    EXPECT_LT(place_of_statement(i - 1), place_of_statement(i));
  EXPECT_EQ(place(chain(stored, 1)), std::ssize(steps_));
  EXPECT_EQ(place(chain(assigned, 1)), std::ssize(steps_));
}

}  // namespace
}  // namespace onnxc::test
