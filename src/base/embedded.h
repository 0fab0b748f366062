#pragma once

#include <span>

namespace octavo {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

// The build generates these.

/// The files of cuda/kernels, and the headers of ir that they include.
std::span<const EmbeddedFile> kernel_files();
/// python/octavo/_batches.py
std::span<const EmbeddedFile> loader_files();
/// compare/page.html
std::span<const EmbeddedFile> page_files();

}  // namespace octavo
