// A target may throw octavo::Error or run out of memory. Anything else is a finding.
#pragma once

#include "model/model.h"
#include "octavo/octavo.h"

namespace octavo::fuzz {

void try_arrays(std::string_view bytes);
void try_cache(std::string_view bytes);
void try_engine(std::string_view bytes);
void try_flags(std::string_view bytes);
void try_model(std::string_view bytes);

/// Changes one size, value, type, attribute, input or operator, so that the model still parses.
void mutate(onnx::ModelProto& model, unsigned seed);

/// A file with these bytes, until the next call.
fs::path as_file(std::string_view bytes);
inline fs::path stored(const char* name) { return fs::path(OCTAVO_STORED_FORMATS) / name; }

/// One thread of the CPU.
BuildOptions lone_cpu();
Tensors small_inputs(const Engine& engine);
void run(const Engine& engine);

template <class Work>
void unless_refused(const Work& work) {
  try {
    work();
  } catch (const Error&) {           // NOLINT(bugprone-empty-catch)
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace octavo::fuzz
