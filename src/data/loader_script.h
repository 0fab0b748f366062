#pragma once

#include "base/files.h"
#include "base/process.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// The batches that a function in a Python file yields, run by the user's own Python.
class LoaderScript {
 public:
  /// `script` is "file.py" or "file.py:function".
  LoaderScript(const std::string& script, const std::vector<std::string>& input_names);

  static fs::path file_of(const std::string& script);
  std::optional<Tensors> next();

 private:
  std::string script_;
  Child child_;
};

}  // namespace octavo::data
