#pragma once

#include <string>
#include <string_view>

namespace octavo {

/// XXH3-128 as 32 hexadecimal digits. Stored files hold these, so the function never changes.
std::string digest(std::string_view bytes);

}  // namespace octavo
