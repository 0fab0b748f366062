#pragma once

#include "base/json.h"
#include "data/image.h"
#include "octavo/data.h"

namespace octavo::data {

/// A recipe, checked against a model's input and with its size settled.
class PhotoFormat {
 public:
  /// `usual` is the input's usual shape, if a profile gives one.
  PhotoFormat(Preprocess recipe, const TensorInfo& input, const Shape& usual = {});

  const Preprocess& recipe() const { return recipe_; }
  bool channels_last() const { return channels_last_; }
  /// A float32 batch of one.
  Tensor apply(const Tensor& photo) const;

 private:
  Preprocess recipe_;
  bool channels_last_ = false;
  int channels_ = 3;
};

Json to_json(const Preprocess& recipe);
Preprocess preprocess_from_json(const Json& json);

}  // namespace octavo::data
