#pragma once

#include <set>
#include <string>
#include <vector>

namespace onnxc {

/// Every tensor has one rank, so of two branches whose results differ in rank only one can be kept.
/// PyTorch writes such an If for `squeeze`. The importer guesses the lower rank. If a later node
/// then fails, it revises its guesses, the latest first, and imports the model again.
class BranchGuesses {
 public:
  /// Returns whether the If of this name should keep its branch of the lower rank.
  bool keeps_lower_rank(const std::string& name);

  /// Returns a mark for `blame_since`.
  size_t mark() const { return made_.size(); }
  /// Notes that the guesses made since `mark` may be the cause of an error.
  void blame_since(size_t mark);

  void begin_round();
  /// Changes a guess that the round has blamed. Returns false if there is none to change. When no
  /// combination helps, the first one comes back, and so does its error.
  bool revise();

 private:
  std::vector<std::string> made_;
  std::vector<std::string> blamed_;
  std::set<std::string> reversed_;
  std::set<std::string> cleared_;  ///< Changing these guesses has not helped.
  int revisions_ = 0;
};

}  // namespace onnxc
