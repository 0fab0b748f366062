// How octavo keeps from losing a file, for programs that write beside it.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "octavo/error.h"

namespace octavo {

/// Replaces the file whole, or leaves it as it was.
OCTAVO_API void write_file(const std::filesystem::path& path, std::string_view bytes);

/// The same, but a different file is first saved as NAME.old or NAME.oldN, which is returned.
OCTAVO_API std::optional<std::filesystem::path> replace_keeping_old(const std::filesystem::path& path,
                                                                    std::string_view bytes);

/// Fails now if an output cannot be written, or is another output or one of `inputs`. Empty paths do not count.
OCTAVO_API void check_outputs(const std::vector<std::filesystem::path>& outputs,
                              std::vector<std::filesystem::path> inputs);

}  // namespace octavo
