#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "driver/reports/profile.h"
#include "driver/reports/tuning_curves.h"

namespace onnxc {

std::string profile_table(const Profile& profile);

std::string profile_json(const Profile& profile);

/// Lays the median times end to end, in Chrome's trace event format.
std::string profile_trace(const Profile& profile);

/// Returns an HTML page that needs no other file. profile_page.js draws it.
std::string profile_page(const Profile& profile, const std::vector<TuningCurve>& curves);

/// Tells whether the file starts like the output of `profile_page` or `profile_trace`.
bool is_profile_report(const std::filesystem::path& path);

}  // namespace onnxc
