#include "data/preprocess.h"

#include <cmath>

namespace octavo {
namespace data {
namespace {

using Fit = Preprocess::Fit;

constexpr std::array<std::string_view, 4> kFitNames = {"crop", "stretch", "letterbox", "corner"};
constexpr int kMaxSide = 1 << 14;

// What to resample, and where it goes in the target.
struct Framing {
  Resampling resampling;
  std::array<int64_t, 2> offset;
};

Framing frame(const Preprocess& recipe, const Shape& photo) {
  const std::array<int64_t, 2> target = {recipe.height, recipe.width};
  Framing framing{{target, {}, target, recipe.antialias}, {}};
  if (recipe.fit == Fit::Stretch) return framing;
  const auto ratio = [&](int axis) {
    const double wanted = static_cast<double>(target[axis]) / (recipe.fit == Fit::Crop ? recipe.crop : 1);
    return std::floor(wanted + 1e-3) / static_cast<double>(photo[axis]);
  };
  const double scale = recipe.fit == Fit::Crop ? std::max(ratio(0), ratio(1)) : std::min(ratio(0), ratio(1));
  Resampling& how = framing.resampling;
  for (const int axis : {0, 1}) {
    // Ultralytics rounds the size; torchvision and YOLOX cut it.
    const double exact = static_cast<double>(photo[axis]) * scale;
    how.size[axis] = std::max<int64_t>(std::llrint(recipe.fit == Fit::Letterbox ? exact : std::floor(exact + 1e-6)), 1);
    how.count[axis] = std::min(how.size[axis], target[axis]);
    how.first[axis] = std::llrint(static_cast<double>(how.size[axis] - how.count[axis]) / 2);
    if (recipe.fit == Fit::Letterbox) framing.offset[axis] = (target[axis] - how.count[axis]) / 2;
  }
  return framing;
}

// The fewest digits that give the float back.
double readable(float value) { return std::stod(fmt::format("{}", value)); }

Json readable(const std::vector<float>& values) {
  Json list = Json::array();
  for (const float value : values) list.push_back(readable(value));
  return list;
}

}  // namespace

PhotoFormat::PhotoFormat(Preprocess recipe, const TensorInfo& input, const Shape& usual) : recipe_(std::move(recipe)) {
  const Shape shape = input.any_rank ? Shape(4, -1) : input.shape;
  const auto is_colour = [&](int axis) { return shape[axis] == 3 || shape[axis] == 1; };
  if (shape.size() != 4 || !(is_colour(1) || is_colour(3) || shape[1] < 0)) {
    fail("input '{}' has shape {}, which is not a batch of photos; calibrate with arrays instead", input.name,
         format_shape(shape));
  }
  channels_last_ = !is_colour(1) && is_colour(3);
  channels_ = shape[channels_last_ ? 3 : 1] == 1 ? 1 : 3;
  for (auto [size, axis] :
       {std::pair(&recipe_.height, channels_last_ ? 1 : 2), {&recipe_.width, channels_last_ ? 2 : 3}}) {
    if (*size > 0 && shape[axis] >= 0 && *size != shape[axis]) {
      fail("the photos' size is given as {}, but input '{}' has shape {}; leave the size out", *size, input.name,
           format_shape(shape));
    }
    const int64_t chosen = shape[axis] >= 0    ? shape[axis]
                           : *size != 0        ? *size
                           : usual.size() == 4 ? usual[axis]
                                               : recipe_.default_size;
    if (chosen == 0) fail("input '{}' takes any size, so give one for the photos (--size)", input.name);
    if (chosen < 0 || chosen > kMaxSide) fail("a photo size of {} is outside 1 to {}", chosen, kMaxSide);
    *size = static_cast<int>(chosen);
  }
  for (const std::vector<float>* values : {&recipe_.mean, &recipe_.std}) {
    if (values->size() != 1 && count_of(*values) != channels_) {
      fail("input '{}' has {} channel(s), so mean and std need that many values, or one", input.name, channels_);
    }
  }
  if (std::ranges::count(recipe_.std, 0) > 0 || !(recipe_.crop >= 0.01 && recipe_.crop <= 1))
    fail("std must not be 0, and crop must be from 0.01 to 1");
}

Tensor PhotoFormat::apply(const Tensor& photo) const {
  const auto [how, offset] = frame(recipe_, photo.shape());
  const Tensor fitted = resample(photo, how);
  const Tensor result(DType::Float32, {1, channels_, recipe_.height, recipe_.width});
  for (int channel = 0; channel < channels_; ++channel) {
    const float mean = recipe_.mean[channel % recipe_.mean.size()],
                deviation = recipe_.std[channel % recipe_.std.size()];
    const auto normalised = [&](float value) { return (value * recipe_.scale - mean) / deviation; };
    const auto plane =
        elements_of<float>(result).subspan(channel * result.elements() / channels_, result.elements() / channels_);
    std::ranges::fill(plane, normalised(recipe_.pad));
    const std::uint8_t* pixel = fitted.data<std::uint8_t>();
    for (int64_t y = 0; y < how.count[0]; ++y) {
      for (int64_t x = 0; x < how.count[1]; ++x, pixel += 3) {
        const int value = channels_ == 1 ? (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000
                                         : pixel[recipe_.bgr ? 2 - channel : channel];
        plane[(offset[0] + y) * recipe_.width + offset[1] + x] = normalised(static_cast<float>(value));
      }
    }
  }
  return channels_last_ ? transposed(result, {0, 2, 3, 1}) : result;
}

Json to_json(const Preprocess& recipe) {
  return {{"fit", kFitNames.at(static_cast<std::size_t>(recipe.fit))},
          {"height", recipe.height},
          {"width", recipe.width},
          {"crop", readable(recipe.crop)},
          {"antialias", recipe.antialias},
          {"pad", readable(recipe.pad)},
          {"bgr", recipe.bgr},
          {"scale", readable(recipe.scale)},
          {"mean", readable(recipe.mean)},
          {"std", readable(recipe.std)}};
}

Preprocess preprocess_from_json(const Json& json) {
  try {
    return {.fit = Preprocess::fit_named(json.at("fit").get<std::string>()),
            .height = json.at("height"),
            .width = json.at("width"),
            .crop = json.at("crop"),
            .antialias = json.at("antialias"),
            .pad = json.at("pad"),
            .bgr = json.at("bgr"),
            .scale = json.at("scale"),
            .mean = json.at("mean"),
            .std = json.at("std")};
  } catch (const Json::exception& error) {
    fail("the stored preprocessing is damaged ({}); give it again", reason_of(error));
  }
}

}  // namespace data

Preprocess::Fit Preprocess::fit_named(std::string_view name) {
  const auto* const found = std::ranges::find(data::kFitNames, name);
  if (found == data::kFitNames.end())
    fail("'{}' is not a way to resize; use {}", name, fmt::join(data::kFitNames, ", "));
  return static_cast<Fit>(found - data::kFitNames.begin());
}

Preprocess Preprocess::named(std::string_view name) {
  if (name == "imagenet") {
    return {.fit = Fit::Crop,
            .default_size = 224,
            .crop = 0.875,
            .scale = 1.0F / 255,
            .mean = {0.485F, 0.456F, 0.406F},
            .std = {0.229F, 0.224F, 0.225F}};
  }
  if (name == "yolo")
    return {.fit = Fit::Letterbox, .default_size = 640, .antialias = false, .pad = 114, .scale = 1.0F / 255};
  if (name == "yolox") return {.fit = Fit::Corner, .default_size = 640, .antialias = false, .pad = 114, .bgr = true};
  fail("'{}' is not a known preprocessing; use imagenet, yolo or yolox, or give its parts", name);
}

Tensor load_photo(const fs::path& path, const Preprocess& recipe, const TensorInfo& input) {
  const data::PhotoFormat format(recipe, input);
  const std::string bytes = read_file(path);
  return format.apply(within(path.string(), [&] { return data::decode_photo(bytes); }));
}

}  // namespace octavo
