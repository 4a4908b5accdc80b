#pragma once

#include "frontend/known_values.h"
#include "frontend/op_builder.h"
#include "frontend/size_facts.h"
#include "tests/support/graphs.h"

namespace onnxc::test {

/// A network to which the importer's own functions can add nodes, through `ops`.
class OperatorNetwork : public Network {
 public:
  using Network::Network;

  const std::vector<OpenAxis> open_axes;
  SizeFacts facts{open_axes};
  KnownValues known{graph};
  OpBuilder ops{graph, known, facts};
};

}  // namespace onnxc::test
