#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace octavo {

/// The variable's value; empty if it is unset.
std::string environment(const char* name);

/// The cores that affinity and the container's quota leave to this process.
int usable_cores();
std::string processor_name();
#ifdef __x86_64__
/// Linux gives a process the tile registers only if it asks.
bool request_amx_tiles();
#elif defined(__aarch64__)
bool has_arm_dot_product();
#endif
int process_id();
std::size_t peak_resident_bytes();
/// Advice for memory that has not been written yet.
void prefer_huge_pages(void* memory, std::size_t bytes);

/// Whether the whole text fits a pattern with the shell's `*`, `?` and `[]`.
bool matches_wildcards(const std::string& text, const std::string& pattern);

/// A shared library, which stays loaded until the process ends.
class SharedLibrary {
 public:
  /// The first of `names` that loads.
  static std::optional<SharedLibrary> open(const std::vector<std::string>& names);

  /// Null if the library lacks it.
  void* symbol(const char* name) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* handle_;
};

}  // namespace octavo
