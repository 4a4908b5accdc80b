#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/driver.h"
#include "runtime/format/registers.h"
#include "runtime/reserver.h"
#include "runtime/states.h"

namespace onnxc::runtime {

/// An Interpreter runs one variant on any driver. It works out the sizes, reserves the memory,
/// checks each range against its buffer, and hands the launches to the driver in batches. A batch
/// ends where the host must see a result, or memory must move.
///
/// A straight variant has only one batch, which is made once for each set of shapes. Failures throw
/// `Error`.
class Interpreter {
 public:
  /// A Measured tensor has the shape and size that the latest `prepare` or `run` has given it.
  struct Measured {
    Dimensions shape;
    uint64_t bytes = 0;
  };

  /// All the arguments must outlive the interpreter.
  Interpreter(const Variant& variant, Workspace& workspace, Reserver& reserver, States& states);

  const Variant& variant() const { return variant_; }
  Stream& stream() { return *stream_; }
  bool needs_host() const { return needs_host_; }

  /// Reserves the memory that the variant states. Call it before the other functions, after any of
  /// them has failed, and whenever another variant has used the workspace.
  void activate();
  /// Runs the prologue and reserves what it asks for, unless the shapes are the same as last time.
  /// The variant's inputs must take these shapes. The functions below need this call.
  void prepare(const std::vector<Dimensions>& input_shapes);

  const Measured& input(size_t index) const { return inputs_[index]; }
  /// A late output has its open extents and no bytes until `measure_late_output`.
  const Measured& output(size_t index) const { return outputs_[index]; }

  /// Runs the steps. If `times` is not null, each launch's time is added to it.
  void run(const Bindings& bindings, const Queueing& queueing, LaunchTimes* times);
  /// Returns the message for the first index out of range that runs have met, or "" if there is
  /// none. Clears all findings.
  std::string take_failure();
  /// After a run, gives a late output's shape, and returns the range that `stream().read` takes.
  BufferRef measure_late_output(const LateOutput& late, Dimensions& shape) const;
  /// After a run, tells whether a buffer of `bytes` could replace that of the late output's arena.
  bool can_replace_arena(const LateOutput& late, uint64_t bytes) const;
  /// After a run, makes the states' next values their present ones: all of them, or none.
  void advance_states();

  /// Runs only the launches from `first` up to `end` of a straight variant.
  void run_launches(const Bindings& bindings, size_t first, size_t end);
  /// Uploads the inputs, and returns a timer for them. Returns null on a CPU, and unless the
  /// variant is straight.
  KernelTimer* timer(const Bindings& bindings);
  /// Sets every byte that launches may write, but for the states, to expose those that they skip.
  void fill_writable(const Bindings& bindings, uint8_t value);
  /// Returns the driver's name for a range, or nothing if it lies outside its buffer.
  std::optional<BufferRef> find(BufferRef range) const;

 private:
  struct Arena {
    uint32_t buffer = 0;  ///< The driver knows the arena's memory by this index.
    uint64_t bytes = 0;   ///< This much has been reserved. The buffer may be larger.
  };

  void set_shapes(const std::vector<Dimensions>& input_shapes);
  void measure_states();
  void reserve_all(Reserver::Growth growth);
  void map_arenas();
  BufferRef locate(const ByteRange& range) const;
  /// Does `work` between the stream's `begin` and `finish`.
  template <typename Work>
  void within_run(const Bindings& bindings, const Queueing& queueing, const BufferRef& findings,
                  Work work);
  void zero_fresh_states();
  void submit(const Batch& batch);
  void flush();
  void add_call(Call call);

  void execute_all();
  void execute(const std::vector<Step>& steps);
  void execute(const step::Compute& compute) { registers_.execute(compute); }
  void execute(const step::Require& require) { registers_.execute(require); }
  void execute(const step::Reserve& reserve);
  void execute(const step::ReserveScratch& reserve);
  void execute(const step::Launch& start);
  void execute(const step::Read& read);
  void execute(const step::Copy& copy);
  void execute(const step::Swap& swap) { std::swap(arenas_[swap.a], arenas_[swap.b]); }
  void execute(const step::If& branch);
  void execute(const step::While& loop);
  void execute(const step::Check& check);

  const Variant& variant_;
  Workspace& workspace_;
  Reserver& reserver_;
  States& states_;
  std::unique_ptr<Stream> stream_;
  bool is_straight_;
  bool needs_host_;

  /// The members below suit `inputs_` and this version of the states. It is empty if they do not.
  std::optional<uint64_t> prepared_version_;
  Registers registers_;
  Reservations reservations_;
  std::vector<Measured> inputs_;
  std::vector<Measured> outputs_;
  std::vector<Measured> present_states_;
  std::vector<Measured> next_states_;
  std::vector<Need> needs_;  ///< This is kept between calls only so that they need not allocate.

  // Steps change these in the course of a run.
  std::vector<Arena> arenas_;
  uint64_t scratch_bytes_ = 0;
  uint64_t reserved_bytes_ = 0;  ///< All the arenas together have this size.
  Batch batch_;
  const Bindings* bindings_ = nullptr;
  LaunchTimes* times_ = nullptr;
};

}  // namespace onnxc::runtime
