#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include "data/image.h"

namespace octavo::data {
namespace {

using Byte = unsigned char;

Tensor blank(int64_t height, int64_t width, int64_t channels) {
  if (height * width > kMaxPhotoPixels)
    fail("at {}x{} it is past the limit of {} pixels", width, height, kMaxPhotoPixels);
  return {DType::UInt8, {height, width, channels}};
}

// `convert` makes a colour from each channel and the fourth.
Tensor without_fourth_channel(const Tensor& image, int (*convert)(int channel, int fourth)) {
  Tensor rgb = blank(image.shape()[0], image.shape()[1], 3);
  for (int64_t i = 0; i < rgb.elements(); ++i) {
    const Byte* pixel = image.data<Byte>() + i / 3 * 4;
    rgb.data<Byte>()[i] = static_cast<Byte>(convert(pixel[i % 3], pixel[3]));
  }
  return rgb;
}

int exif_orientation(const Byte* jpeg, std::size_t size) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(exif_data_new_from_data(jpeg, size),
                                                                   exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  return entry != nullptr && entry->size >= 2 ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get())) : 1;
}

Tensor upright(Tensor image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  if (orientation >= 5) image = transposed(image, {1, 0, 2});
  const bool mirror_x = orientation % 4 >= 2, mirror_y = (orientation - 1) % 4 >= 2;
  const int64_t height = image.shape()[0], width = image.shape()[1];
  Tensor result(DType::UInt8, image.shape());
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t from = (mirror_y ? height - 1 - y : y) * width + (mirror_x ? width - 1 - x : x);
      std::copy_n(image.data<Byte>() + from * 3, 3, result.data<Byte>() + (y * width + x) * 3);
    }
  }
  return result;
}

Tensor decode_jpeg(const Byte* bytes, std::size_t size) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    // Viewers show a photo with stray bytes in it; one that ends early is half grey.
    const std::string_view message = tjGetErrorStr2(decoder.get());
    if (status != 0 &&
        (tjGetErrorCode(decoder.get()) == TJERR_FATAL || message.find("remature end") != std::string_view::npos))
      fail("{}", message);
  };
  int width = 0, height = 0, subsampling = 0, colours = 0;
  check(tjDecompressHeader3(decoder.get(), bytes, size, &width, &height, &subsampling, &colours));
  if (width <= 0 || height <= 0) fail("it holds no picture");
  const bool is_cmyk = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Tensor image = blank(height, width, is_cmyk ? 4 : 3);
  check(tjDecompress2(decoder.get(), bytes, size, image.data<Byte>(), width, 0, height, is_cmyk ? TJPF_CMYK : TJPF_RGB,
                      TJFLAG_ACCURATEDCT));
  // JPEG files store CMYK inverted.
  if (is_cmyk) image = without_fourth_channel(image, [](int ink, int black) { return (ink * black + 127) / 255; });
  return upright(image, exif_orientation(bytes, size));
}

Tensor decode_png(const Byte* bytes, std::size_t size) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes, size) == 0) fail("{}", png.message);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  const Tensor image = blank(png.height, png.width, 4);
  if (png_image_finish_read(&png, nullptr, image.data(), 0, nullptr) == 0) fail("{}", png.message);
  // Training pipelines drop alpha rather than blend it.
  return without_fourth_channel(image, [](int colour, int /*alpha*/) { return colour; });
}

}  // namespace

Tensor decode_photo(std::string_view bytes) {
  const auto* data = reinterpret_cast<const Byte*>(bytes.data());
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(data, bytes.size());
  if (bytes.starts_with("\x89PNG")) return decode_png(data, bytes.size());
  fail("it is neither a JPEG nor a PNG");
}

}  // namespace octavo::data
