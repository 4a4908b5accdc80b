#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "driver/cli/commands.h"

namespace onnxc {

/// `words` are the arguments after the program's name. Throws UserError for a wrong call.
Command parse_command_line(const std::vector<std::string>& words,
                           const std::filesystem::path& local_runner);

}  // namespace onnxc
