#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/device_address.h"
#include "runtime/format/manifest.h"
#include "support/console.h"

// NOLINTNEXTLINE(readability-identifier-naming)
namespace CLI {
class App;
}

namespace onnxc {

using Words = std::vector<std::string>;

/// What a command is given.
struct Invocation {
  Words words;  ///< Those after the command's name.
  std::filesystem::path local_runner;
  Console& console;
};

/// A command's flags, each bound to a variable that keeps its value if the flag is left out. This
/// keeps CLI11, which is slow to compile, in one file.
class Flags {
 public:
  /// `command` is what users type, such as "onnxc run", and each example what follows that.
  Flags(const std::string& command, const std::string& about, const Words& examples,
        const std::string& footer = "");
  ~Flags();

  struct Flag {
    /// Without dashes for a positional argument.
    std::string names;
    /// What stands for its value in the help.
    std::string placeholder;
    std::string help;
    bool is_required = false;
  };
  void add(const Flag& flag, std::string& value);
  void add(const Flag& flag, std::optional<std::string>& value);
  void add(const Flag& flag, std::optional<int>& value, int lowest, int highest);
  /// It takes any number of values.
  void add_list(const Flag& flag, Words& values);
  /// It may be repeated, with one value each time.
  void add_repeated(const Flag& flag, Words& values);
  void add_switch(const std::string& names, const std::string& help, bool& value);
  void add_threads(const std::string& help, std::optional<int>& value);

  /// Returns false after answering `--help` or `--version`. Throws WrongCall.
  bool parse(const Words& words);

 private:
  std::unique_ptr<CLI::App> app_;
};

/// `--device` and `--gpu`. The functions throw WrongCall.
class DeviceFlags {
 public:
  DeviceFlags(Flags& flags, const Invocation& invocation,
              const std::string& help =
                  "local (the default), ssh://[USER@]HOST[:PORT][/FOLDER] or exec:COMMAND");

  /// Those that were named, which may be none.
  std::vector<DeviceAddress> all() const;
  /// For a command that uses one device: the one that was named, or else this machine.
  DeviceAddress only() const;
  DeviceAddress local() const { return address_of("local"); }

 private:
  DeviceAddress address_of(const std::string& name) const;

  std::filesystem::path local_runner_;
  Words names_;
  std::optional<int> gpu_;
};

/// `--dim`, for the commands that read an artifact. The functions throw UserError.
class VariantFlags {
 public:
  VariantFlags(Flags& flags, const std::string& help);

  /// Those that the flags allow, which without flags is all.
  std::vector<uint32_t> all(const runtime::Manifest& manifest) const;
  /// The first of those, with a note if there are others.
  uint32_t first(const runtime::Manifest& manifest, Console& console) const;

 private:
  Words dimensions_;
};

}  // namespace onnxc
