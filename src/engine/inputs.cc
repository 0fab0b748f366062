#include "engine/inputs.h"

#include <cmath>

#include "ir/scalar_math.h"

namespace octavo::engine {
namespace {

bool at_most(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, std::less_equal{}); }

std::string_view layout_hint(const TensorInfo& info, Shape shape) {
  if (shape.size() == 4 && fits(info, {shape[0], shape[3], shape[1], shape[2]}))
    return "; it looks like NHWC, so transpose it to NCHW";
  if (shape.size() == 4 && fits(info, {shape[0], shape[2], shape[3], shape[1]}))
    return "; it looks like NCHW, so transpose it to NHWC";
  shape.insert(shape.begin(), 1);
  return fits(info, shape) ? "; add a batch axis" : "; resize it, or export the model with dynamic axes";
}

}  // namespace

void check_names(const std::vector<TensorInfo>& declared, const std::vector<std::string>& given,
                 std::string_view role) {
  std::vector<std::string> names, problems;
  for (const TensorInfo& info : declared) {
    names.push_back(info.name);
    if (std::ranges::count(given, info.name) == 0) problems.push_back(fmt::format("'{}' is missing", info.name));
  }
  for (const std::string& name : given) {
    if (std::ranges::count(names, name) == 0)
      problems.push_back(name.empty() ? "one array has no name" : fmt::format("'{}' is unknown", name));
  }
  if (!problems.empty())
    fail("the model's {}s are '{}', but {}", role, fmt::join(names, "', '"), fmt::join(problems, ", and "));
}

bool is_fixed(const TensorInfo& info) {
  return !info.any_rank && std::ranges::none_of(info.shape, [](int64_t size) { return size < 0; });
}

bool fits(const TensorInfo& info, const Shape& shape) {
  return info.any_rank || std::ranges::equal(info.shape, shape,
                                             [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; });
}

Shapes declared_shapes(const std::vector<TensorInfo>& inputs, int64_t batch) {
  Shapes shapes;
  for (TensorInfo info : inputs) {
    if (info.shape.size() > 1 && info.shape[0] < 0) info.shape[0] = batch;
    if (!is_fixed(info)) return {};
    shapes[info.name] = info.shape;
  }
  return shapes;
}

void check_shape(const TensorInfo& info, const Shape& shape) {
  if (fits(info, shape)) return;
  fail("input '{}' has shape {}, but the model takes {}{}", info.name, format_shape(shape), format_shape(info.shape),
       layout_hint(info, shape));
}

Tensor with_declared_type(const TensorInfo& info, const Tensor& tensor) {
  if (tensor.dtype() == info.dtype) return tensor;
  const std::string mismatch =
      fmt::format("input '{}' is {}, but the model takes {}", info.name, name_of(tensor.dtype()), name_of(info.dtype));
  if (tensor.device().is_cuda()) fail("{}; convert it first", mismatch);
  Tensor result(info.dtype, tensor.shape());
  visit(tensor.dtype(), [&]<class From>(From) {
    visit(info.dtype, [&]<class To>(To) {
      std::ranges::transform(elements_of<From>(tensor), result.data<To>(), [&](From from) {
        const auto to = static_cast<To>(scalar::cast<decltype(+To{})>(+from));
        const bool kept = is_float(tensor.dtype()) && is_float(info.dtype)
                              ? std::isfinite(static_cast<double>(to)) == std::isfinite(static_cast<double>(from))
                              : static_cast<long double>(to) == static_cast<long double>(from);
        if (!kept || (info.dtype == DType::Bool && to > 1))
          fail("{}, which cannot hold its value {}; convert it first", mismatch, +from);
        return to;
      });
    });
  });
  return result;
}

Profile completed(const std::vector<TensorInfo>& inputs, const Profile& profile) {
  Profile full = profile;
  for (const TensorInfo& info : inputs) {
    if (is_fixed(info) && !profile.contains(""))
      full.try_emplace(info.name, ShapeRange{info.shape, info.shape, info.shape});
  }
  const std::vector<ShapeRange> ranges = in_order(inputs, full);
  full.clear();
  for (int i = 0; i < count_of(inputs); ++i) {
    const auto& [smallest, usual, largest] = full[inputs[i].name] = ranges[i];
    for (const Shape& shape : {smallest, usual, largest}) {
      element_count(shape);
      check_shape(inputs[i], shape);
    }
    if (!at_most(smallest, usual) || !at_most(usual, largest)) {
      fail("input '{}' needs smallest <= usual <= largest on every axis, but has {}, {} and {}", inputs[i].name,
           format_shape(smallest), format_shape(usual), format_shape(largest));
    }
  }
  return full;
}

void check_profiles(const std::vector<TensorInfo>& inputs, const std::vector<Profile>& profiles,
                    const std::vector<Shape>& shapes) {
  std::vector<std::string> misses;
  for (const Profile& profile : profiles) {
    const std::size_t before = misses.size();
    for (int i = 0; i < count_of(inputs) && misses.size() == before; ++i) {
      const ShapeRange& range = profile.at(inputs[i].name);
      if (at_most(range.smallest, shapes[i]) && at_most(shapes[i], range.largest)) continue;
      misses.push_back(fmt::format("input '{}' has shape {}, outside {} to {}", inputs[i].name, format_shape(shapes[i]),
                                   format_shape(range.smallest), format_shape(range.largest)));
    }
    if (misses.size() == before) return;
  }
  if (!misses.empty()) fail("{}; build the engine with a wider profile, or with none", fmt::join(misses, ", and "));
}

Shapes corner_of(const Profile& profile, Shape ShapeRange::* corner) {
  Shapes shapes;
  for (const auto& [name, range] : profile) shapes[name] = range.*corner;
  return shapes;
}

}  // namespace octavo::engine
