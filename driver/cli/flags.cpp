#include "driver/cli/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "driver/wrong_call.h"
#include "runtime/version.h"

namespace onnxc {
namespace {

CLI::Option* describe_option(CLI::Option* option, const Flags::Flag& flag) {
  return option->description(flag.help)->type_name(flag.placeholder)->required(flag.is_required);
}

}  // namespace

Flags::Flags(const std::string& command, const std::string& about, const std::string& footer)
    : app_(std::make_unique<CLI::App>(about, command)) {
  app_->footer(footer);
  if (command == "onnxc") app_->set_version_flag("--version", "");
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
  const auto store = [&value](const int& number) { value = number; };
  describe_option(app_->add_option_function<int>(flag.names, store), flag)
      ->check(CLI::Range(lowest, highest).description(""));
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
  try {
    app_->parse(Words(words.rbegin(), words.rend()));
    return true;
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
  } catch (const CLI::CallForVersion&) {
    fmt::print("onnxc {}\n", runtime::kVersion);
  } catch (const CLI::ParseError& error) {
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
