#pragma once

#include "base/error.h"

namespace octavo::model {

/// ONNX's library throws standard exceptions with messages of several lines.
template <class Work>
void call_onnx(std::string_view doing, const Work& work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {}", doing, message.substr(0, message.find('\n')));
  }
}

}  // namespace octavo::model
