#pragma once

#include <optional>
#include <vector>

#include "backends/common/config.h"

namespace onnxc {

/// Decides which of one task's candidates to try next.
///
/// A candidate's time is predicted from its estimate, corrected by the errors of the estimates for
/// the configs tried so far. Configs with similar knobs weigh most in that correction. A candidate
/// with few timed neighbours is predicted optimistically. The search therefore starts with the cost
/// model's favourites, moves to the neighbours of what proves fast, and ends when nothing is left
/// that could plausibly win.
class Search {
 public:
  explicit Search(const std::vector<Candidate>& candidates);

  /// Makes `config` a candidate, with the estimate of `like`. Returns false if it is one already,
  /// or `like` is none.
  bool add(const Config& config, const Config& like);

  /// Takes the time of a config, or nothing if it failed. The config will not be proposed again.
  void observe(const Config& config, std::optional<double> seconds);
  /// Takes a failure, and demotes the config's template if it keeps giving wrong outputs.
  /// Winograd's method does so before a discontinuous epilogue, because it rounds differently.
  void observe_wrong_output(const Config& config);

  /// Moves the candidate that is most like `config` forward. The config may be from another
  /// problem, but only candidates are known to fit the device and the weight budget.
  void recommend(const Config& config);

  /// A config is not proposed while its trial is under way.
  void set_in_flight(const Config& config, bool in_flight);

  struct Proposal {
    Config config;
    /// The config would save this share of `best_seconds` if things went well. It is above 0.
    double hoped_gain = 0;
  };
  /// Returns the most promising untried candidate, if any may beat `best_seconds`. Until a time is
  /// known, that is the candidate with the best estimate.
  std::optional<Proposal> propose(std::optional<double> best_seconds) const;

 private:
  struct Entry {
    Candidate candidate;
    bool tried = false;
    bool in_flight = false;
    bool is_recommended = false;
    /// This is the sum of the timed configs' similarities to this candidate.
    double evidence = 0;
    /// This is the sum of the timed configs' errors, each weighted by that similarity.
    double weighted_error = 0;
  };

  struct Timed {
    Config config;
    double seconds = 0;
    double error = 0;
  };

  Entry* find(const Config& config);
  static void learn(Entry& entry, const Timed& timed);
  /// Returns the cost model's time, doubled for each wrong output of the template after the first.
  double estimate(const Entry& entry) const;
  /// Returns the lowest error that `entry` may plausibly have.
  double hoped_error(const Entry& entry) const;

  std::vector<Entry> entries_;
  /// The error of a config is log(measured time / estimated time).
  double total_error_ = 0;
  std::vector<Timed> timed_;
  /// This counts each template's wrong outputs since its last correct one.
  std::map<std::string, int> wrong_outputs_;
  std::optional<Timed> fastest_;
};

}  // namespace onnxc
