#pragma once

#include <utility>
#include <variant>

namespace onnxc {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Calls the case that accepts the variant's alternative. A forgotten case fails to compile.
template <typename Variant, typename... Cases>
decltype(auto) match(Variant&& variant, Cases... cases) {
  return std::visit(Overloaded{std::move(cases)...}, std::forward<Variant>(variant));
}

}  // namespace onnxc
