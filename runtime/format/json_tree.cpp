#include "runtime/format/json_tree.h"

#include <nlohmann/json.hpp>

namespace onnxc::runtime {
namespace {

using Kind = JsonNode::Kind;

/// Receives the events of nlohmann's parser. Each handler returns whether to go on.
class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  JsonNode take_root() { return std::move(top_.children.front()); }

  bool null() override { return add(Kind::Other); }
  bool boolean(bool /*value*/) override { return add(Kind::Other); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return add(Kind::Other);
  }
  bool binary(binary_t& /*value*/) override { return add(Kind::Other); }
  bool number_integer(int64_t value) override { return add(Kind::NegativeInteger, value); }
  bool number_unsigned(uint64_t value) override { return add(Kind::NonNegativeInteger, value); }
  bool string(std::string& value) override { return add(Kind::String, 0, value); }

  bool start_array(size_t /*size*/) override { return open(Kind::Array); }
  bool end_array() override { return close(); }
  bool start_object(size_t /*size*/) override { return open(Kind::Object); }
  bool end_object() override { return close(); }
  bool key(std::string& value) override {
    key_ = value;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  static constexpr size_t kMaxDepth = 64;

  bool add(Kind kind, uint64_t integer = 0, const std::string& text = {}) {
    open_.back()->children.push_back({kind, std::exchange(key_, {}), integer, text, {}});
    return true;
  }

  bool open(Kind kind) {
    add(kind);
    open_.push_back(&open_.back()->children.back());
    return open_.size() <= kMaxDepth;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  JsonNode top_;
  /// Only the innermost open node grows, so these pointers stay valid.
  std::vector<JsonNode*> open_ = {&top_};
  std::string key_;
};

}  // namespace

std::optional<JsonNode> parse_json(std::string_view text) {
  TreeBuilder builder;
  if (!nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder)) return {};
  return builder.take_root();
}

}  // namespace onnxc::runtime
