#include "data/photo_folder.h"

#include <cctype>
#include <set>

namespace octavo::data {
namespace {

bool is_photo_name(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return extension == ".jpg" || extension == ".jpeg" || extension == ".jpe" || extension == ".jfif" ||
         extension == ".png";
}

// Hidden files and folders hold thumbnails and resource forks. Each linked folder is entered once.
void list_photos(const fs::path& folder, std::set<fs::path>& entered, std::vector<fs::path>& photos, int64_t& others) {
  if (!entered.insert(fs::canonical(folder)).second) return;
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    const bool hidden = path.filename().string().starts_with('.');
    if (!hidden && fs::is_directory(path)) {
      list_photos(path, entered, photos, others);
    } else if (!hidden && is_photo_name(path)) {
      photos.push_back(path);
    } else {
      ++others;
    }
  }
}

}  // namespace

PhotoFolder::PhotoFolder(const fs::path& folder, PhotoFormat format, int64_t limit, int threads, Log log)
    : folder_(folder), format_(std::move(format)), log_(std::move(log)), pool_(threads) {
  std::vector<fs::path> all;
  int64_t others = 0;
  try {
    std::set<fs::path> entered;
    list_photos(folder, entered, all, others);
  } catch (const fs::filesystem_error& error) {
    fail("cannot read the photo folder {}: {}", error.path1().string(), error.code().message());
  }
  if (all.empty())
    fail("the folder {} has no photos; put JPEG or PNG files in it{}", folder.string(),
         others > 0 ? fmt::format(" (it has {} other files)", others) : "");
  if (others > 0 && log_)
    log_(fmt::format("skipped {} file(s) in {} that are not JPEG or PNG photos", others, folder.string()));
  const int64_t count = limit > 0 ? std::min<int64_t>(limit, std::ssize(all)) : std::ssize(all);
  for (int64_t i = 0; i < count; ++i) paths_.push_back(all[i * std::ssize(all) / count]);
}

std::optional<PhotoFolder::Photo> PhotoFolder::next() {
  while (ready_.empty() && decoded_ < size()) decode_more();
  if (ready_.empty()) return std::nullopt;
  Photo photo = std::move(ready_.front());
  ready_.pop_front();
  return photo;
}

void PhotoFolder::decode_more() {
  const int64_t count = std::min(int64_t{4} * pool_.size(), size() - decoded_);
  std::vector<Tensor> tensors(count);
  std::vector<std::string> faults(count);
  pool_.for_each(count, [&](int64_t i, int) {
    try {
      tensors[i] = format_.apply(decode_photo(read_file(paths_[decoded_ + i])));
    } catch (const Error& error) {
      faults[i] = error.what();
    }
  });
  for (int64_t i = 0; i < count; ++i) {
    const fs::path& path = paths_[decoded_++];
    if (faults[i].empty()) {
      ready_.push_back({path, tensors[i]});
    } else if (++damaged_ * 100 > size()) {
      fail("{} is damaged ({}), which makes over 1% of the photos in {}; remove or replace it", path.string(),
           faults[i], folder_.string());
    } else if (log_) {
      log_(fmt::format("skipped the damaged photo {} ({})", path.string(), faults[i]));
    }
  }
}

}  // namespace octavo::data
