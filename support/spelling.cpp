#include "support/spelling.h"

#include <algorithm>
#include <cctype>

#include "support/error.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Drops case and punctuation, in which people's spellings differ most.
std::string letters_and_digits(std::string_view text) {
  std::string kept;
  for (const unsigned char character : text)
    if (std::isalnum(character) != 0) kept += static_cast<char>(std::tolower(character));
  return kept;
}

/// Counts how many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<std::vector<size_t>> costs(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& cost = costs[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      cost = std::min({costs[i - 1][j] + 1, costs[i][j - 1] + 1,
                       costs[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost = std::min(cost, costs[i - 2][j - 2] + 1);
    }
  }
  return costs.back().back();
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  constexpr size_t kLettersPerSlip = 3;
  const std::string given = letters_and_digits(typed);
  size_t least = given.size() / kLettersPerSlip + 1;
  std::string question;
  for (const std::string& name : known) {
    const std::string candidate = letters_and_digits(name);
    // Leaving out one end, as in "cortex-a72" or "prof", counts as one slip.
    const bool is_part = candidate.starts_with(given) || candidate.ends_with(given);
    const size_t slips = std::min(edit_distance(given, candidate), is_part ? 1 : SIZE_MAX);
    if (slips >= least) continue;
    least = slips;
    question = fmt::format(" did you mean {}?", quote(name));
  }
  return question;
}

}  // namespace onnxc
