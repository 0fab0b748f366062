#pragma once

#include <deque>

#include "base/thread_pool.h"
#include "data/preprocess.h"
#include "octavo/engine.h"

namespace octavo::data {

/// The photos under a folder, in the order of their paths, decoded a few at a time on all threads.
class PhotoFolder {
 public:
  struct Photo {
    fs::path path;
    Tensor tensor;
  };

  /// Fails if there are no photos. `limit`, unless 0, picks that many evenly, since subfolders are often classes.
  PhotoFolder(const fs::path& folder, PhotoFormat format, int64_t limit, int threads, Log log);

  int64_t size() const { return std::ssize(paths_); }
  /// Skips and names damaged photos, and fails once they are over 1% of all.
  std::optional<Photo> next();

 private:
  void decode_more();

  fs::path folder_;
  PhotoFormat format_;
  Log log_;
  ThreadPool pool_;
  std::vector<fs::path> paths_;
  int64_t decoded_ = 0, damaged_ = 0;
  std::deque<Photo> ready_;
};

}  // namespace octavo::data
