#pragma once

#include <set>
#include <string>
#include <vector>

namespace onnxc {

/// Every tensor has one rank, so of two branches whose results differ in rank only one can be kept.
/// PyTorch writes such an If for `squeeze`. The importer guesses the lower rank. If a later node
/// then fails, it revises its guesses, the latest first, and imports the model again.
///
/// Results that differ only by leading axes of extent 1, as a scalar and a list of one do, need no
/// such guess as long as they are only broadcast. The importer pads the lower rank and keeps both
/// branches. If a node then depends on a padded result's rank, it starts again without padding.
class BranchGuesses {
 public:
  /// Returns whether the If of this name should keep its branch of the lower rank.
  bool keeps_lower_rank(const std::string& name);

  bool may_pad_ranks() const { return may_pad_ranks_; }
  void note_padded_rank_matters() { padded_rank_matters_ = true; }

  /// Notes that the guesses within the node of this path, or all if it is empty, may be the cause
  /// of an error.
  void blame_within(const std::string& path);

  void begin_round() { blamed_.clear(); }
  /// Changes a guess that the round has blamed. Returns false if there is none to change. When no
  /// combination helps, the first one comes back, and so does its error.
  bool revise();

 private:
  /// A guess stays listed in later rounds, in which what it taught may decide the If's condition.
  std::vector<std::string> made_;
  std::vector<std::string> blamed_;
  std::set<std::string> reversed_;
  std::set<std::string> cleared_;  ///< Changing these guesses has not helped.
  int revisions_ = 0;
  bool may_pad_ranks_ = true;
  bool padded_rank_matters_ = false;
};

}  // namespace onnxc
