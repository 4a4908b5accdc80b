#pragma once

// These functions read the values of flags. Each throws WrongCall.

#include <map>
#include <string>
#include <vector>

#include "driver/artifact/variants.h"
#include "ir/type.h"
#include "passes/store_halves.h"
#include "support/shell_words.h"
#include "tuner/workload.h"

namespace onnxc {

/// Returns the seconds in a text such as "90", "90s", "1.5m", "2h" or "500ms".
double parse_duration(std::string_view flag, const std::string& text);

/// Reads a decimal number, even if it has leading zeros. `lowest` must not be negative.
int parse_count(std::string_view flag, const std::string& text, int lowest, int highest);

/// Reads `--dim NAME=N` flags.
Dimensions parse_dimensions(const std::vector<std::string>& flags);

/// Reads `--shape INPUT=1x3x224x224` flags.
std::map<std::string, FixedShape> parse_shapes(const std::vector<std::string>& flags);

/// Reads the value of `--tolerance`.
double parse_tolerance(const std::string& text);
double parse_max_error(const std::string& text);

/// Reads the value of `--max-size`, such as 1.5 or 1.5x.
double parse_size_ratio(const std::string& text);

/// Reads the value of `--precision`, such as fp16.
Precision parse_precision(const std::string& text);

/// Reads the value of `--shard K/N`.
Shard parse_shard(const std::string& text);

/// Returns the names in flags such as `--outputs A,B`.
std::vector<std::string> split_at_commas(const std::vector<std::string>& flags);

}  // namespace onnxc
