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
  try {
    std::set<fs::path> entered;
    list_photos(folder, entered, all, others_);
  } catch (const fs::filesystem_error& error) {
    fail("cannot read the photo folder {}: {}", error.path1().string(), error.code().message());
  }
  if (all.empty())
    fail("the folder {} has no photos; put JPEG or PNG files in it{}", folder.string(),
         others_ > 0 ? fmt::format(" (it has {} other files)", others_) : "");
  const int64_t count = limit > 0 ? std::min<int64_t>(limit, std::ssize(all)) : std::ssize(all);
  for (int64_t i = 0; i < count; ++i) paths_.push_back(all[i * std::ssize(all) / count]);
  decode_ahead();
}

void PhotoFolder::decode_ahead() {
  const int64_t first = started_, count = std::min(int64_t{4} * pool_.size(), size() - first);
  started_ += count;
  ahead_ = std::async(std::launch::async, [this, first, count] {
    std::vector<Decoded> photos(count);
    pool_.for_each(count, [&](int64_t i, int) {
      try {
        photos[i].tensor = format_.apply(decode_photo(read_file(photos[i].path = paths_[first + i])));
      } catch (const Error& error) {
        photos[i].fault = error.what();
      }
    });
    return photos;
  });
}

std::optional<PhotoFolder::Photos> PhotoFolder::next() {
  std::vector<Decoded> decoded = ahead_.get();
  const bool is_last = started_ == size();
  decode_ahead();
  if (decoded.empty()) return std::nullopt;
  std::erase_if(decoded, [&](const Decoded& photo) {
    if (photo.fault.empty()) return false;
    if (++damaged_ * 100 > size()) {
      fail("{} is damaged ({}), which makes over 1% of the photos in {}; remove or replace it", photo.path.string(),
           photo.fault, folder_.string());
    }
    if (log_) log_(fmt::format("skipped the damaged photo {} ({})", photo.path.string(), photo.fault));
    return true;
  });
  if (is_last && log_)
    log_(fmt::format("{}: used {} photos; skipped {} damaged, and {} file(s) that are not JPEG or PNG",
                     folder_.string(), size() - damaged_, damaged_, others_));
  if (decoded.empty()) return next();

  Shape shape = decoded[0].tensor.shape();
  shape[0] = std::ssize(decoded);
  Photos photos{{DType::Float32, shape}, {}};
  for (const Decoded& photo : decoded) {
    const std::size_t bytes = photo.tensor.bytes();
    bytes_of(photo.tensor).copy(photos.batch.data<char>() + photos.names.size() * bytes, bytes);
    photos.names.push_back(photo.path.string());
  }
  return photos;
}

}  // namespace octavo::data
