#pragma once

// This file reads the value of --target, without asking a device or a tuning log.

#include <optional>
#include <string>

#include "ir/target.h"

namespace onnxc {

/// Returns the target that a preset's name or a target file describes. Throws UserError for a bad
/// file, and WrongCall if `text` is neither.
Target named_target(const std::string& text);

/// Throws WrongCall, which says that no target has this name and suggests some that exist.
[[noreturn]] void refuse_target_name(const std::string& text);

/// If `text` is a `KIND:MODEL` that no preset has, returns the baseline of that kind. A log or a
/// device may still know the model.
std::optional<Target> kind_of_unknown_model(const std::string& text);

/// The way in which the user named a target decides which devices may stand for it.
enum class Naming {
  Kind,   ///< The user gave a bare kind, so any model will do.
  Model,  ///< The user gave a name that stands for certain hardware.
  Mali,   ///< The user gave a built-in name of a Mali, whose driver decides some of the target.
  File,   ///< The user described hardware of their own in a file.
};

/// Tells in which way `text` names `target`.
Naming naming_of(const std::string& text, const Target& target);

/// Tells whether the target that suits the device best replaces the one that the user named.
inline bool is_left_to_device(Naming naming) {
  return naming == Naming::Kind || naming == Naming::Mali;
}

}  // namespace onnxc
