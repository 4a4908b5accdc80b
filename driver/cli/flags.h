#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/device_address.h"
#include "support/console.h"

// NOLINTNEXTLINE(readability-identifier-naming)
namespace CLI {
class App;
}

namespace onnxc {

using Words = std::vector<std::string>;

/// An Invocation is everything that a command receives from `main`.
struct Invocation {
  Words words;  ///< These are the arguments after the command's name.
  std::filesystem::path local_runner;
  Console& console;
};

/// Flags binds each of a command's flags to a variable, which keeps its value if the flag is left
/// out. The class keeps CLI11, which is slow to compile, in one file.
class Flags {
 public:
  /// `command` is what users type, such as "onnxc run", and each example is what follows that.
  Flags(const std::string& command, const std::string& about, const Words& examples,
        const std::string& footer = "");
  ~Flags();

  struct Flag {
    /// A positional argument has a name without dashes.
    std::string names;
    /// The help shows this text for the flag's value.
    std::string placeholder;
    std::string help;
    bool is_required = false;
  };
  void add(const Flag& flag, std::string& value);
  void add(const Flag& flag, std::optional<std::string>& value);
  void add(const Flag& flag, std::optional<int>& value, int lowest, int highest);
  /// Adds a flag that takes any number of values.
  void add_list(const Flag& flag, Words& values);
  /// Adds a flag that may be repeated, with one value each time.
  void add_repeated(const Flag& flag, Words& values);
  void add_switch(const std::string& names, const std::string& help, bool& value);
  void add_threads(const std::string& help, std::optional<int>& value);

  /// Returns false after answering `--help` or `--version`. Throws WrongCall.
  bool parse(const Words& words);

 private:
  std::unique_ptr<CLI::App> app_;
};

/// DeviceFlags adds `--device` and `--gpu` to a command. The functions throw WrongCall.
class DeviceFlags {
 public:
  DeviceFlags(Flags& flags, const Invocation& invocation,
              const std::string& help =
                  "local (the default), ssh://[USER@]HOST[:PORT][/FOLDER] or exec:COMMAND");

  /// Returns the devices that the user named, which may be none.
  std::vector<DeviceAddress> all() const;
  /// Returns the one device that the user named, or else this machine.
  DeviceAddress only() const;
  DeviceAddress local() const { return address_of("local"); }

 private:
  DeviceAddress address_of(const std::string& name) const;

  std::filesystem::path local_runner_;
  Words names_;
  std::optional<int> gpu_;
};

}  // namespace onnxc
