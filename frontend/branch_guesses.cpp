#include "frontend/branch_guesses.h"

#include <algorithm>

namespace onnxc {

bool BranchGuesses::keeps_lower_rank(const std::string& name) {
  if (std::ranges::count(made_, name) == 0) made_.push_back(name);
  return !reversed_.contains(name);
}

void BranchGuesses::blame_within(const std::string& path) {
  if (!blamed_.empty()) return;
  for (const std::string& name : made_)
    if (name.starts_with(path) && !cleared_.contains(name)) blamed_.push_back(name);
}

bool BranchGuesses::revise() {
  if (padded_rank_matters_) {
    *this = {};
    may_pad_ranks_ = false;
    return true;
  }
  // The combinations grow exponentially, and the first guess is nearly always right.
  constexpr int kMostRevisions = 32;
  if (blamed_.empty() || revisions_ > kMostRevisions) return false;
  made_.clear();
  if (++revisions_ > kMostRevisions) {
    reversed_.clear();
    return true;
  }
  // This counts through the combinations in binary.
  for (auto name = blamed_.rbegin(); name != blamed_.rend(); ++name) {
    if (reversed_.insert(*name).second) return true;
    reversed_.erase(*name);
  }
  cleared_.insert(blamed_.begin(), blamed_.end());
  return true;
}

}  // namespace onnxc
