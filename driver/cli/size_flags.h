#pragma once

// These flags choose the variant and the sizes at which a command uses an artifact.

#include "driver/artifact/loaded_model.h"
#include "driver/cli/flags.h"

namespace onnxc {

SizeRequest parse_size_request(const Words& dimensions, const Words& shapes);

/// SizeFlags are `--dim` and `--shape`.
class SizeFlags {
 public:
  /// `by_default` ends the help, and says what happens without the flags.
  SizeFlags(Flags& flags, const std::string& by_default);

  SizeRequest request() const { return parse_size_request(dimensions_, shapes_); }

 private:
  Words dimensions_;
  Words shapes_;
};

/// TimedInputFlags are `--input`, or else the sizes of made-up inputs.
class TimedInputFlags {
 public:
  explicit TimedInputFlags(Flags& flags);

  /// Selects the model's variant and the inputs that it times. Notes what the flags left open.
  void apply_to(LoadedModel& model, Console& console) const;

 private:
  SizeFlags sizes_;
  Words inputs_;
};

}  // namespace onnxc
