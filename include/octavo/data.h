#pragma once

#include <filesystem>
#include <optional>

#include "octavo/tensor.h"

namespace octavo {

/// Reads a .npz by name, a .npy under the empty name, or Polygraphy's JSON with one batch.
OCTAVO_API Tensors load_tensors(const std::filesystem::path& path);
/// Writes a .npz, or a .npy if the path says so and there is one tensor.
OCTAVO_API void save_tensors(const std::filesystem::path& path, const Tensors& tensors);

/// How a photo becomes a model's input: fit it to the size, then (pixel * scale - mean) / std.
struct OCTAVO_API Preprocess {
  enum class Fit : std::uint8_t {
    Crop,       ///< cover the size divided by `crop`, and keep the centre
    Stretch,    ///< ignore the aspect ratio
    Letterbox,  ///< fit inside, centred, and pad
    Corner,     ///< fit inside, at the top left, and pad
  };

  Fit fit = Fit::Stretch;
  /// Used where the model leaves them open; 0 takes the profile's usual size, or else `default_size`.
  int height = 0, width = 0;
  int default_size = 0;
  float crop = 1;
  bool antialias = true;  ///< true shrinks as Pillow does, false as OpenCV does
  float pad = 0;          ///< as a pixel value, 0 to 255
  bool bgr = false;
  float scale = 1;
  std::vector<float> mean = {0}, std = {1};  ///< one value, or one per channel in the model's order

  /// "imagenet", "yolo" or "yolox".
  static Preprocess named(std::string_view name);
  /// "crop", "stretch", "letterbox" or "corner".
  static Fit fit_named(std::string_view name);
};

/// One photo as a batch of one for `input`, which may be NCHW or NHWC with 1 or 3 channels.
OCTAVO_API Tensor load_photo(const std::filesystem::path& path, const Preprocess& recipe, const TensorInfo& input);

}  // namespace octavo
