#pragma once

#include <future>

#include "base/thread_pool.h"
#include "data/preprocess.h"
#include "octavo/engine.h"

namespace octavo::data {

/// The photos under a folder, in the order of their paths. The next few are decoded while the caller works.
class PhotoFolder {
 public:
  struct Photos {
    Tensor batch;
    std::vector<std::string> names;
  };

  /// Fails if there are no photos. `limit`, unless 0, picks that many evenly, since subfolders are often classes.
  PhotoFolder(const fs::path& folder, PhotoFormat format, int64_t limit, int threads, Log log);

  int64_t size() const { return std::ssize(paths_); }
  /// Skips and names damaged photos, and fails once they are over 1% of all.
  std::optional<Photos> next();

 private:
  struct Decoded {
    fs::path path;
    Tensor tensor;
    std::string fault;
  };

  void decode_ahead();

  fs::path folder_;
  PhotoFormat format_;
  Log log_;
  ThreadPool pool_;
  std::vector<fs::path> paths_;
  int64_t started_ = 0, damaged_ = 0, others_ = 0;
  std::future<std::vector<Decoded>> ahead_;  // last, so that it ends before what it uses
};

}  // namespace octavo::data
