#pragma once

// A table of small models with their results. A file lists its own with INSTANTIATE_TEST_SUITE_P.

#include <gmock/gmock.h>

#include "text_model.h"

namespace onnxc::test {

struct Example {
  std::string name;
  int opset;
  std::string graph;
  FixedShape shape;  ///< Of the last output.
  Numbers expected;
  std::vector<Numbers> inputs;  ///< By default 1, 2, 3, ...
};

inline void PrintTo(const Example& example, std::ostream* out) { *out << example.name; }

class Operators : public ::testing::TestWithParam<Example> {};

}  // namespace onnxc::test
