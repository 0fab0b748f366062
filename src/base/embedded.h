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
/// _batches.py and _onnx_runtime.py, of python/octavo.
std::span<const EmbeddedFile> loader_files();
/// compare/page.html
std::span<const EmbeddedFile> page_files();

}  // namespace octavo
