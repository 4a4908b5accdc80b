// The operators in this file move elements to positions that do not depend on the elements.

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

Results transpose(OpContext& op) {
  const ValueId x = op.input(0);
  const int rank = op.b.type(x).rank();
  Axes order = axes_between(0, rank);
  std::ranges::reverse(order);
  if (const auto given = op.optional_attribute<Integers>("perm")) {
    require(std::ssize(*given) == rank, "perm must list all {} axes, but is {}", rank,
            to_string(*given));
    order = resolve_axes(*given, rank);
  }
  return transposed(op.b, x, order);
}

Results concat(OpContext& op) {
  std::vector<ValueId> parts = op.all_inputs(Types::Any);
  // torch.cat skips an empty list beside tensors of any rank, and dynamo exports that as it is.
  const auto is_empty_list = [&](ValueId part) { return op.b.shape(part) == Shape{0}; };
  if (!std::ranges::all_of(parts, is_empty_list)) std::erase_if(parts, is_empty_list);
  return concatenated(op.b, parts,
                      op.opset() < 4 ? op.integer("axis", 1) : op.attribute<int64_t>("axis"));
}

Results slice(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const std::optional<Elements> starts = op.attribute_or_entries("starts", 1, 10);
  const std::optional<Elements> ends = op.attribute_or_entries("ends", 2, 10);
  require(starts && ends, "the starts or the ends are missing");
  const size_t count = starts->size();
  require(count <= shape.size(), "there are {} starts for {} axes", count, shape.size());
  const std::optional<Integers> given_axes = op.attribute_or_input("axes", 3, 10);
  const Axes axes = given_axes ? resolve_axes(*given_axes, std::ssize(shape))
                               : axes_between(0, static_cast<int>(count));
  const Elements steps = op.has_input(4) ? op.entries(4) : Elements(count, formula_of(1));
  require(ends->size() == count && axes.size() == count && steps.size() == count,
          "there are {} starts, but {} ends, {} axes and {} steps", count, ends->size(),
          axes.size(), steps.size());

  std::vector<Slice> slices = whole_axes(shape);
  for (size_t i = 0; i < count; ++i)
    slices[axes[i]] = resolve_slice(op.b, shape[axes[i]], (*starts)[i], (*ends)[i], steps[i]);
  return sliced(op.b, x, slices);
}

/// Returns the lengths of Split's parts. If the node lists none, the parts are equal, except that
/// from opset 18 on the last may be shorter.
Shape split_lengths(OpContext& op, const Extent& extent) {
  const int parts = op.output_count();
  const int64_t declared = op.integer("num_outputs", parts);
  require(declared == parts, "num_outputs is {}, but there are {} outputs", declared, parts);
  Shape lengths;
  for (const Expr& length : op.attribute_or_entries("split", 1, 13).value_or(Elements()))
    lengths.push_back(op.b.size_of(length, {fmt::format("length{}", lengths.size())}));
  if (!lengths.empty()) return lengths;
  lengths.assign(parts, ceil_div(extent, parts));
  if (op.opset() >= 18) lengths.back() = extent - lengths[0] * (parts - 1);
  return lengths;
}

Results split(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  const Shape lengths = split_lengths(op, shape[axis]);
  require(std::ssize(lengths) == op.output_count(), "{} outputs cannot have the lengths {}",
          op.output_count(), to_string(lengths));
  return parts_of(op.b, x, axis, lengths);
}

Results expand(OpContext& op) {
  const Shape shape = op.b.broadcast(op.b.shape(op.input(0)), op.extents(1));
  const ValueId x = op.b.aligned(op.input(0), shape);
  const Shape source = op.b.shape(x);
  if (shape == source) return x;
  return op.b.map(shape, [&](const Coordinates& at) {
    return op.b.read(x, broadcast_coordinates(at, source));
  });
}

/// Before opset 6, Tile repeats along one axis.
Shape read_repeats(OpContext& op, int rank) {
  if (op.opset() >= 6) return op.extents(1);
  const auto number = [&](int position) {
    return cast(op.entry(position, Types::Number), ElementType::Int64);
  };
  Shape repeats(rank, 1);
  repeats[resolve_axis(op.b.size_of(number(2), {"axis"}).fixed(), rank)] =
      op.b.size_of(number(1), {"tiles"});
  return op.b.valid(repeats);
}

Results tile(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape source = op.b.shape(x);
  Shape shape = read_repeats(op, std::ssize(source));
  require(shape.size() == source.size(), "there are {} repeats for {} axes", shape.size(),
          source.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= source[axis];
  return op.b.map(shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      if (shape[axis] != source[axis]) at[axis] = at[axis] % max(source[axis], 1);
    return op.b.read(x, at);
  });
}

/// This limit keeps coordinates in the padding within a target's 32-bit indices.
constexpr int64_t kMaxPad = int64_t{1} << 28;

/// Pad adds these amounts to the two ends of an axis. A negative amount removes elements.
struct Padding {
  Extent before = 0;
  Extent after = 0;
  bool operator==(const Padding&) const = default;
};

std::vector<Padding> read_paddings(OpContext& op, int rank) {
  const std::optional<Elements> given =
      op.attribute_or_entries(op.opset() < 2 ? "paddings" : "pads", 1, 11);
  require(given.has_value(), "the pads are missing");
  Shape pads;
  for (const Expr& amount : *given)
    pads.push_back(
        op.b.size_of(amount, {fmt::format("pad{}", pads.size()), {-kMaxPad, kMaxPad}, 1}));
  const Axes axes =
      op.has_input(3) ? resolve_axes(op.known_integers(3), rank) : axes_between(0, rank);
  require(pads.size() == 2 * axes.size(),
          "pads must have two entries for each of {} axes, but is {}", axes.size(),
          to_string(pads));
  for (const Extent& amount : pads)
    require(-kMaxPad <= amount.bounds().max && amount.bounds().min <= kMaxPad,
            "a pad may add or remove {} elements, but one is {}", kMaxPad, amount);
  std::vector<Padding> paddings(rank);
  for (size_t i = 0; i < axes.size(); ++i) paddings[axes[i]] = {pads[i], pads[axes.size() + i]};
  return paddings;
}

Expr read_pad_value(OpContext& op, ValueId x) {
  const ElementType type = op.b.type(x).element;
  if (op.opset() < 11) return literal(type, op.floating("value", 0));
  return op.has_input(2) ? op.b.read(op.scalar_like(2, x), {}) : literal(type, 0);
}

/// Returns the input coordinate that a padded coordinate reads in the edge, reflect and wrap modes.
/// These modes repeat what is left of the input after negative pads are applied.
Expr repeated_source(OpBuilder& b, std::string_view mode, const Expr& at, const Extent& extent,
                     const Padding& padding) {
  const Extent adds_nothing = is_at_most(max(padding.before, padding.after), 0);
  if (adds_nothing == 1) return at - padding.before;
  const Extent first = max(-padding.before, 0);
  const Extent kept = extent - first + min(padding.after, 0);
  b.require(max(adds_nothing, is_less(0, kept)),
            {"mode {} needs elements to repeat, but an axis has none", quote(mode)});
  const Expr offset = at - (padding.before + first);
  if (mode == "edge" || kept == 1) return clamp(offset, 0, kept - 1) + first;
  if (mode == "wrap") return (offset + round_up(padding.before + first, kept)) % kept + first;
  const Extent last = kept - 1;
  return last - abs(abs(offset) % max(2 * last, 1) - last) + first;
}

Results pad(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, op.opset() < 11 ? Types::Float : Types::Any);
  const Shape source = b.shape(x);
  const std::vector<Padding> paddings = read_paddings(op, std::ssize(source));
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Expr value = read_pad_value(op, x);
  if (paddings == std::vector<Padding>(source.size())) return x;

  Shape shape = source;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] += paddings[axis].before + paddings[axis].after;
  return b.map(b.valid(shape), [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = mode == "constant"
                     ? at[axis] - paddings[axis].before
                     : repeated_source(b, mode, at[axis], source[axis], paddings[axis]);
    // A read outside a tensor gives zero, so padding with zeros needs no select.
    if (mode != "constant" || value == literal(value.element(), 0)) return b.read(x, at);
    return select(is_inside(at, source), b.read(x, at), value);
  });
}

Results trilu(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  require(shape.size() >= 2, "the input must hold matrices, but has {} axes", shape.size());
  Expr diagonal = 0;
  if (op.has_input(1)) {
    const ValueId given = op.input(1, Types::Integer);
    diagonal = index_of(op.b.read(op.scalar_like(1, given), {}));
    diagonal = clamp(diagonal, -shape[shape.size() - 2], shape.back());
  }
  const bool upper = op.flag("upper", true);
  return op.b.map(shape, [&](const Coordinates& at) {
    const Expr offset = at.back() - at[at.size() - 2];
    return select(upper ? offset >= diagonal : offset <= diagonal, op.b.read(x, at), 0);
  });
}

Results center_crop_pad(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape source = op.b.shape(x);
  const int rank = std::ssize(source);
  const std::optional<Integers> given = op.optional_attribute<Integers>("axes");
  const Axes axes = given ? resolve_axes(*given, rank) : axes_between(0, rank);
  const Shape extents = op.extents(1);
  require(extents.size() == axes.size(), "there are {} extents for {} axes", extents.size(),
          axes.size());
  Shape shape = source;
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = extents[i];
  return op.b.map(shape, [&](Coordinates at) {
    for (int axis : axes) at[axis] = at[axis] + Expr(source[axis] - shape[axis]) / 2;
    return op.b.read(x, at);
  });
}

int64_t read_block_size(OpContext& op, const Shape& image) {
  require(image.size() == 4, "the image must have 4 axes, but has {}", image.size());
  const auto block = op.attribute<int64_t>("blocksize");
  require(block > 0 && block <= 1 << 20, "blocksize must lie between 1 and 2^20, but is {}", block);
  return block;
}

Results depth_to_space(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape image = op.b.shape(x);
  const int64_t block = read_block_size(op, image);
  const int64_t area = block * block;
  const Extent channels = image[1] / area;
  op.b.equate(channels * area, image[1],
              {"{} channels do not make whole blocks of {}", image[1], area});
  const bool depth_is_outer = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Shape shape = {image[0], channels, image[2] * block, image[3] * block};
  return op.b.map(shape, [&](const Coordinates& at) {
    const Expr offset = at[2] % block * block + at[3] % block;
    const Expr channel = depth_is_outer ? offset * channels + at[1] : at[1] * area + offset;
    return op.b.read(x, {at[0], channel, at[2] / block, at[3] / block});
  });
}

Results space_to_depth(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape image = op.b.shape(x);
  const int64_t block = read_block_size(op, image);
  const Shape shape = {image[0], image[1] * block * block, image[2] / block, image[3] / block};
  for (const int axis : {2, 3})
    op.b.equate(shape[axis] * block, image[axis],
                {"blocksize must divide the image's {} by {} pixels, but is {}", image[2], image[3],
                 block});
  const Extent channels = max(image[1], 1);
  const int64_t area = block * block;
  const bool depth_is_outer = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  return op.b.map(shape, [&](const Coordinates& at) {
    const Expr offset = depth_is_outer ? at[1] / channels : at[1] % area;
    const Expr channel = depth_is_outer ? at[1] % channels : at[1] / area;
    return op.b.read(
        x, {at[0], channel, at[2] * block + offset / block, at[3] * block + offset % block});
  });
}

}  // namespace

OperatorFamily movement_operators() {
  return {"Data movement",
          {
              {"CenterCropPad", 18, center_crop_pad},
              {"Concat", 1, concat},
              {"DepthToSpace", 1, depth_to_space},
              {"Expand", 8, expand},
              {"Pad", 1, pad, "At most 2^28 at each end"},
              {"Slice", 1, slice},
              {"SpaceToDepth", 1, space_to_depth},
              {"Split", 1, split, "In opset 1, `split` only as an attribute"},
              {"Tile", 1, tile},
              {"Transpose", 1, transpose},
              {"Trilu", 14, trilu},
          }};
}

}  // namespace onnxc
