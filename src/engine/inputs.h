// Checks what a caller gives against what a model declares.
#pragma once

#include "base/tensor.h"
#include "octavo/build.h"

namespace octavo::engine {

/// Fails unless `given` has exactly the declared names. A lone one may be given under the empty name.
void check_names(const std::vector<TensorInfo>& declared, const std::vector<std::string>& given, std::string_view role);

/// The values in the declared order.
template <class T>
std::vector<T> in_order(const std::vector<TensorInfo>& declared, const std::map<std::string, T>& given,
                        std::string_view role = "input") {
  std::vector<T> ordered;
  for (const TensorInfo& info : declared) {
    const auto found = given.find(declared.size() == 1 && given.contains("") ? "" : info.name);
    if (found != given.end()) ordered.push_back(found->second);
  }
  if (ordered.size() != declared.size() || given.size() > declared.size()) {
    std::vector<std::string> names;
    for (const auto& entry : given) names.push_back(entry.first);
    check_names(declared, names, role);
  }
  return ordered;
}

bool is_fixed(const TensorInfo& info);
bool fits(const TensorInfo& info, const Shape& shape);
/// The declared shapes with this first axis, if nothing else is dynamic; otherwise none.
Shapes declared_shapes(const std::vector<TensorInfo>& inputs, int64_t batch = 1);
void check_shape(const TensorInfo& info, const Shape& shape);

/// The tensor in the declared type. Only float64 to float32 may round; any other loss is refused.
Tensor with_declared_type(const TensorInfo& info, const Tensor& tensor);

/// Checks a profile, and adds the inputs that have only one shape.
Profile completed(const std::vector<TensorInfo>& inputs, const Profile& profile);

/// Fails, with the allowed ranges, unless the shapes lie in one of the profiles or there are none.
void check_profiles(const std::vector<TensorInfo>& inputs, const std::vector<Profile>& profiles,
                    const std::vector<Shape>& shapes);

/// One corner of a profile: `&ShapeRange::smallest`, `usual` or `largest`.
Shapes corner_of(const Profile& profile, Shape ShapeRange::* corner);

}  // namespace octavo::engine
