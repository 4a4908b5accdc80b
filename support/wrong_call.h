#pragma once

#include "support/error.h"

namespace onnxc {

/// A WrongCall is a fault in the command line itself, which has an exit status of its own.
class WrongCall : public UserError {
 public:
  using UserError::UserError;
};

}  // namespace onnxc
