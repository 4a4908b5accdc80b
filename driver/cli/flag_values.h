#pragma once

// Readers for the values of flags. Each throws WrongCall.

#include <map>
#include <string>
#include <vector>

#include "driver/artifact/variants.h"
#include "ir/type.h"
#include "passes/store_halves.h"
#include "support/shell_words.h"
#include "tuner/workload.h"

namespace onnxc {

/// Seconds from "90", "90s", "1.5m", "2h" or "500ms".
double parse_duration(std::string_view flag, const std::string& text);

/// In decimal, whatever zeros lead it. `lowest` is not negative.
int parse_count(std::string_view flag, const std::string& text, int lowest, int highest);

/// From `--dim NAME=N` flags.
Dimensions parse_dimensions(const std::vector<std::string>& flags);

/// From `--dim NAME=N,...` flags: every combination, starting with that of the first extents.
std::vector<Dimensions> parse_dimension_lists(const std::vector<std::string>& flags);

/// From `--shape INPUT=1x3x224x224` flags.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& flags);

/// From `--tolerance X`.
double parse_tolerance(const std::string& text);

/// From `--max-size 1.5` or `1.5x`.
double parse_size_ratio(const std::string& text);

/// From `--precision fp16`.
Precision parse_precision(const std::string& text);

/// From `--shard K/N`.
Shard parse_shard(const std::string& text);

/// The names in flags such as `--outputs A,B`.
std::vector<std::string> split_at_commas(const std::vector<std::string>& flags);

}  // namespace onnxc
