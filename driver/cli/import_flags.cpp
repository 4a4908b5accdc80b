#include "driver/cli/import_flags.h"

#include <algorithm>
#include <charconv>
#include <set>

#include <cmath>
#include "driver/cli/flag_values.h"
#include "support/quote.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

constexpr size_t kMostVariants = 64;

/// A Binding is the value of a flag of the form NAME=VALUE.
class Binding {
 public:
  /// Names from a model may hold '=', so the last '=' separates the two.
  Binding(std::string_view flag, std::string_view example, const std::string& text)
      : flag_(flag), example_(example), text_(text), equals_(text.rfind('=')) {
    if (equals_ == std::string::npos || equals_ == 0) refuse();
  }

  std::string name() const { return text_.substr(0, equals_); }

  Words words(char separator) const {
    Words parts;
    for (size_t start = equals_ + 1; equals_ + 1 < text_.size() && start <= text_.size();) {
      const size_t end = std::min(text_.find(separator, start), text_.size());
      parts.push_back(text_.substr(start, end - start));
      start = end + 1;
    }
    return parts;
  }

  /// Reads a list of numbers, ranges such as `1..512`, and `?` for any extent.
  ShapeRange ranges(char separator) const {
    ShapeRange list;
    for (const std::string& word : words(separator)) {
      const size_t dots = word.find("..");
      if (word == "?") {
        list.emplace_back();
      } else if (dots == std::string::npos) {
        list.emplace_back(number(word));
      } else {
        list.emplace_back(number(word.substr(0, dots)), number(word.substr(dots + 2)));
        if (list.back().min > list.back().max)
          throw WrongCall("the range {} of {} is empty; put its smaller end first", word, flag_);
      }
    }
    return list;
  }

  FixedShape numbers(char separator) const {
    FixedShape list;
    for (const std::string& word : words(separator)) list.push_back(number(word));
    return list;
  }

  /// Adds the flag's value to those of the other flags of its kind.
  template <typename List>
  void store(std::map<std::string, List>& values, const List& value) const {
    if (value.empty()) refuse();
    if (values.emplace(name(), value).first->second != value)
      throw WrongCall("{} gives {} two values; keep one", flag_, quote(name()));
  }

  [[noreturn]] void refuse() const {
    throw WrongCall("cannot read {} {}; write it like {} {}", flag_, quote(text_), flag_, example_);
  }

 private:
  int64_t number(std::string_view word) const {
    int64_t extent = 0;
    const auto [rest, error] = std::from_chars(word.begin(), word.end(), extent);
    if (error != std::errc() || rest != word.end() || extent < 0) refuse();
    return extent;
  }

  std::string_view flag_;
  std::string_view example_;
  const std::string& text_;
  size_t equals_;
};

/// Replaces each variant by `count` copies, and lets `change` tell them apart by their numbers.
void multiply_variants(std::vector<ImportOptions>& variants, size_t count,
                       const std::function<void(ImportOptions&, size_t)>& change) {
  if (variants.size() * count > kMostVariants)
    throw WrongCall(
        "the --dim and --shape flags give more than {} combinations, each of which is compiled; "
        "list fewer extents, or give a range such as 1..512",
        kMostVariants);
  for (const ImportOptions& partial : std::exchange(variants, {}))
    for (size_t i = 0; i < count; ++i) change(variants.emplace_back(partial), i);
}

void apply_dim_flags(const Words& flags, std::vector<ImportOptions>& variants) {
  std::map<std::string, ShapeRange> lists;
  for (const std::string& text : flags) {
    const Binding binding("--dim", "batch=1 or --dim batch=1,4,8 or --dim batch=1..8", text);
    const ShapeRange list = binding.ranges(',');
    for (const ExtentRange& range : list) {
      if (list.size() > 1 && range.min != range.max) binding.refuse();
      if (std::ranges::count(list, range) > 1)
        throw WrongCall("--dim gives {} the same extent twice; list each once",
                        quote(binding.name()));
    }
    binding.store(lists, list);
  }
  for (const auto& entry : lists)
    multiply_variants(variants, entry.second.size(), [&](ImportOptions& variant, size_t i) {
      if (const ExtentRange& range = entry.second[i]; range.min == range.max) {
        variant.dimensions[entry.first] = range.min;
      } else {
        variant.ranges[entry.first] = range;
      }
    });
}

/// Inputs whose shapes are listed, such as tokens and their mask, change together.
void apply_shape_flags(const Words& flags, std::vector<ImportOptions>& variants) {
  std::map<std::string, std::vector<ShapeRange>> lists;
  size_t count = 1;
  for (const std::string& text : flags) {
    const Binding binding("--shape", "input=1x3x224x224 or --shape input=1x3x32..960x32..960",
                          text);
    std::vector<ShapeRange>& list = lists[binding.name()];
    list.push_back(binding.ranges('x'));
    count = std::max(count, list.size());
  }
  for (const auto& [name, list] : lists)
    if (list.size() != 1 && list.size() != count)
      throw WrongCall(
          "--shape gives {} {} shapes, but another input {}; give each input one shape, or one for "
          "each variant",
          quote(name), list.size(), count);
  std::vector<std::map<std::string, ShapeRange>> choices;
  for (size_t i = 0; i < count; ++i) {
    std::map<std::string, ShapeRange> shapes;
    for (const auto& [name, list] : lists) shapes[name] = list[i % list.size()];
    if (std::ranges::count(choices, shapes) == 0) choices.push_back(std::move(shapes));
  }
  multiply_variants(variants, choices.size(),
                    [&](ImportOptions& variant, size_t i) { variant.shapes = choices[i]; });
}

/// Reads the value of `--mean` or `--std`.
std::vector<double> parse_channels(std::string_view flag, const std::optional<std::string>& text,
                                   std::string_view example) {
  if (!text) return {};
  std::vector<double> numbers;
  bool is_valid = true;
  for (const std::string& word : split_at_commas({*text})) {
    const char* end = word.data() + word.size();
    const auto [rest, error] = std::from_chars(word.data(), end, numbers.emplace_back());
    is_valid &= error == std::errc() && rest == end && std::abs(numbers.back()) <= 256;
  }
  if (!is_valid || (numbers.size() != 1 && numbers.size() != 3))
    throw WrongCall("cannot read {0} {1}; write it like {0} {2}, or give one number for all", flag,
                    quote(*text), example);
  return numbers;
}

/// Brings a mean and a deviation that are in levels of 0 to 255 to the scale of 0 to 1.
void to_unit_scale(ImageFormat& format) {
  const auto has = [&](const auto& is_such) {
    return std::ranges::any_of(format.mean, is_such) ||
           std::ranges::any_of(format.deviation, is_such);
  };
  if (!has([](double x) { return std::abs(x) > 1; })) return;
  if (has([](double x) { return x != 0 && std::abs(x) < 1; }))
    throw WrongCall(
        "--mean and --std mix two scales; give all numbers from 0 to 1, as in --mean 0.5 --std "
        "0.25, or all from 0 to 255, as in --mean 127.5 --std 63.75");
  if (format.deviation.empty()) format.deviation = {1};
  for (double& x : format.mean) x /= 255;
  for (double& x : format.deviation) x /= 255;
}

}  // namespace

ImportFlags::ImportFlags(Flags& flags) {
  flags.add_repeated({"--dim", "NAME=N[,N...]|MIN..MAX",
                      "Fixes or limits a named dimension; a list gives one variant each"},
                     dimensions_);
  flags.add_repeated(
      {"--shape", "INPUT=1x3x32..960x?", "The same by position; repeat it for one variant each"},
      shapes_);
  flags.add_repeated({"--typical", "NAME=N|INPUT=SHAPE", "The size to choose and tune kernels for"},
                     typical_);
  flags.add_repeated({"--const", "INPUT=N[,N...]", "Makes an input a constant"}, constants_);
  flags.add_repeated(
      {"--override", "INPUT", "Takes that input from the caller, and not from its initializer"},
      overrides_);
  flags.add_repeated({"--outputs", "NAME,...", "Cuts the graph at these values"}, outputs_);
  flags.add_repeated({"--image", "INPUT=1280x720",
                      "That input takes uint8 frames of this width and height, and resizes them"},
                     images_);
  flags.add({"--mean", "R,G,B", "Is taken from the frames' levels of 0 to 1; by default 0"}, mean_);
  flags.add({"--std", "R,G,B", "Then divides them; by default 1"}, deviation_);
  flags.add_switch("--bgr", "The frames are blue, green, red, as OpenCV's are", is_bgr_);
}

std::map<std::string, ImageFormat> ImportFlags::image_formats() const {
  if (images_.empty() && (mean_ || deviation_ || is_bgr_))
    throw WrongCall("{} requires --image, as in --image input=1280x720", mean_        ? "--mean"
                                                                         : deviation_ ? "--std"
                                                                                      : "--bgr");
  ImageFormat format{.mean = parse_channels("--mean", mean_, "0.485,0.456,0.406"),
                     .deviation = parse_channels("--std", deviation_, "0.229,0.224,0.225"),
                     .is_bgr = is_bgr_};
  if (std::ranges::any_of(format.deviation, [](double x) { return x < 1e-6; }))
    throw WrongCall("--std divides the levels, so its numbers must be above 0");
  to_unit_scale(format);

  std::map<std::string, FixedShape> sizes;
  std::map<std::string, ImageFormat> formats;
  for (const std::string& text : images_) {
    const Binding binding("--image", "input=1280x720, with the width first", text);
    const FixedShape size = binding.numbers('x');
    if (size.size() != 2 || size[0] == 0 || size[1] == 0) binding.refuse();
    binding.store(sizes, size);
    format.width = size[0];
    format.height = size[1];
    formats[binding.name()] = format;
  }
  return formats;
}

std::vector<ImportOptions> ImportFlags::all() const {
  ImportOptions common{
      .outputs = split_at_commas(outputs_), .overrides = overrides_, .images = image_formats()};
  for (const std::string& text : typical_) {
    const Binding binding("--typical", "seq=64 or --typical input=1x3x640x640", text);
    binding.store(common.typical, binding.numbers('x'));
  }
  for (const std::string& text : constants_) {
    const Binding binding("--const", "rate=16000 or --const size=480,640", text);
    binding.store(common.constants, binding.words(','));
  }
  std::vector variants{common};
  apply_dim_flags(dimensions_, variants);
  apply_shape_flags(shapes_, variants);
  return variants;
}

ImportOptions ImportFlags::only() const {
  std::vector<ImportOptions> variants = all();
  if (variants.size() > 1)
    throw WrongCall(
        "this command looks at one variant; give each --dim one value, and each input one --shape");
  return std::move(variants.front());
}

}  // namespace onnxc
