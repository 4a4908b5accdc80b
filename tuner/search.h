#pragma once

#include <optional>
#include <vector>

#include "backends/common/config.h"

namespace onnxc {

/// Decides which of one task's candidates to try next.
///
/// A candidate's time is predicted from its estimate, corrected by how wrong the estimates were for
/// the configs tried so far, the more so the more knobs they share with it. The less is known
/// around a candidate, the more it is given the benefit of the doubt. The search therefore starts
/// with the cost model's favourites, moves to the neighbours of what proves fast, and ends when
/// nothing is left that could plausibly win.
class Search {
 public:
  explicit Search(const std::vector<Candidate>& candidates);

  /// Tells the time of a config, or nothing if it failed. It will not be proposed again.
  void observe(const Config& config, std::optional<double> seconds);
  /// A template that keeps giving wrong outputs for this task falls behind the others. Winograd
  /// does, as it rounds differently, before an epilogue that jumps.
  void observe_wrong_output(const Config& config);

  /// Has a candidate tried soon, because it won for a like task. Any other config is ignored.
  void recommend(const Config& config);

  /// A config is not proposed while its trial is under way.
  void set_in_flight(const Config& config, bool in_flight);

  struct Proposal {
    Config config;
    /// The share of `best_seconds` that it would save if things went well; above 0.
    double hoped_gain = 0;
  };
  /// The most promising untried candidate, if any may beat `best_seconds`. Before the first time is
  /// known, that is the best estimate.
  std::optional<Proposal> propose(std::optional<double> best_seconds) const;

 private:
  struct Entry {
    Candidate candidate;
    bool tried = false;
    bool in_flight = false;
    bool is_recommended = false;
    /// Over the timed configs: the sum of their likeness to this one, and of that times their
    /// error.
    double evidence = 0;
    double weighted_error = 0;
  };

  struct Timed {
    Config config;
    double seconds = 0;
    double error = 0;
  };

  /// The cost model's time, doubled for each wrong output of the template after the first.
  double estimate(const Entry& entry) const;
  /// The lowest error that `entry` may plausibly have.
  double hoped_error(const Entry& entry) const;

  std::vector<Entry> entries_;
  /// Errors are log(measured / estimated).
  double total_error_ = 0;
  int timed_ = 0;
  /// For each template, since its last right one.
  std::map<std::string, int> wrong_outputs_;
  std::optional<Timed> fastest_;
};

}  // namespace onnxc
