// Files that hold arrays.
#pragma once

#include "base/files.h"
#include "octavo/data.h"

namespace octavo::data {

/// The bytes of a .npz by name, or of a .npy under the empty name.
Tensors parse_numpy(std::string_view bytes);

/// The bytes of a .npy.
std::string format_array(const Tensor& tensor);

/// Polygraphy's JSON: a list of batches, each mapping names to arrays that are base64 of .npy.
std::vector<Tensors> parse_polygraphy(std::string_view text);

/// The batches of a .npz, .npy or .json file.
std::vector<Tensors> load_batches(const fs::path& path);

/// By its name or its first bytes.
bool is_numpy(const fs::path& path, std::string_view bytes);

}  // namespace octavo::data
