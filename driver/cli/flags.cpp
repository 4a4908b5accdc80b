#include "driver/cli/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "driver/cli/flag_values.h"
#include "ir/printer.h"
#include "runtime/version.h"
#include "support/spelling.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

/// Returns a complaint if a value is empty or looks like a flag. A script's unset variable must
/// neither pass for the default, nor turn the next flag into a file name.
std::string find_missing_value(const std::string& value) {
  if (value.empty()) return "its value is empty";
  return value.starts_with("--") ? fmt::format("it needs a value before {}", quote(value)) : "";
}

CLI::Option* describe_option(CLI::Option* option, const Flags::Flag& flag) {
  return option->description(flag.help)
      ->type_name(flag.placeholder)
      ->required(flag.is_required)
      ->check(find_missing_value);
}

/// Throws WrongCall for the first flag that `app` has met and does not know.
void refuse_unknown_flag(const CLI::App& app) {
  Words known;
  for (const CLI::Option* option : app.get_options())
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  for (const std::string& word : app.remaining()) {
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with('-') && flag != "--")
      throw WrongCall("there is no flag {};{} see `{} --help`", quote(flag),
                      did_you_mean(flag, known), app.get_name());
  }
}

}  // namespace

Flags::Flags(const std::string& command, const std::string& about, const Words& examples,
             const std::string& footer)
    : app_(std::make_unique<CLI::App>(about, command)) {
  std::string list;
  for (const std::string& line : examples) list += fmt::format("\n  {} {}", command, line);
  app_->footer(footer + "Examples:" + list);
  app_->set_version_flag("--version", "", "Prints the version");
  app_->set_help_flag("-h,--help", "Prints this help");
}

Flags::~Flags() = default;

void Flags::add(const Flag& flag, std::string& value) {
  describe_option(app_->add_option(flag.names, value), flag);
}

void Flags::add(const Flag& flag, std::optional<std::string>& value) {
  const auto store = [&value](const std::string& text) { value = text; };
  describe_option(app_->add_option_function<std::string>(flag.names, store), flag);
}

void Flags::add(const Flag& flag, std::optional<int>& value, int lowest, int highest) {
  const auto store = [&value, name = flag.names, lowest, highest](const std::string& text) {
    value = parse_count(name, text, lowest, highest);
  };
  describe_option(app_->add_option_function<std::string>(flag.names, store), flag);
}

void Flags::add_list(const Flag& flag, Words& values) {
  describe_option(app_->add_option(flag.names, values), flag);
}

void Flags::add_repeated(const Flag& flag, Words& values) {
  describe_option(app_->add_option(flag.names, values), flag)->allow_extra_args(false);
}

void Flags::add_switch(const std::string& names, const std::string& help, bool& value) {
  app_->add_flag(names, value, help);
}

void Flags::add_threads(const std::string& help, std::optional<int>& value) {
  constexpr int kMostThreads = 1024;
  add({"--threads", "N", help}, value, 1, kMostThreads);
}

bool Flags::parse(const Words& words) {
  // After `--flag=`, CLI11 would take the next word for the value.
  for (const std::string& word : words)
    if (word.starts_with("--") && word.find('=') == word.size() - 1)
      throw WrongCall("{} needs a value; see `{} --help`", quote(word), app_->get_name());
  try {
    app_->parse(Words(words.rbegin(), words.rend()));
    return true;
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
  } catch (const CLI::CallForVersion&) {
    fmt::print("onnxc {}\n", runtime::kVersion);
  } catch (const CLI::ParseError& error) {
    refuse_unknown_flag(*app_);
    throw WrongCall("{}; see `{} --help`", error.what(), app_->get_name());
  }
  return false;
}

DeviceFlags::DeviceFlags(Flags& flags, const Invocation& invocation, const std::string& help)
    : local_runner_(invocation.local_runner) {
  constexpr int kHighestGpu = 255;
  flags.add_repeated({"--device", "D", help}, names_);
  flags.add({"--gpu", "N", "Which of the device's GPUs; 0 is the default"}, gpu_, 0, kHighestGpu);
}

std::vector<DeviceAddress> DeviceFlags::all() const {
  std::vector<DeviceAddress> addresses;
  addresses.reserve(names_.size());
  for (const std::string& name : names_) addresses.push_back(address_of(name));
  return addresses;
}

DeviceAddress DeviceFlags::only() const {
  if (names_.size() > 1) throw WrongCall("this command uses one --device, not {}", names_.size());
  return names_.empty() ? local() : address_of(names_.front());
}

DeviceAddress DeviceFlags::address_of(const std::string& name) const {
  try {
    DeviceAddress address = parse_device_address(name, local_runner_);
    address.gpu = gpu_;
    return address;
  } catch (const UserError& error) {
    throw WrongCall("{}", error.what());
  }
}

}  // namespace onnxc
