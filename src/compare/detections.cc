#include "compare/detections.h"

#include <cmath>

namespace octavo::comparing {
namespace {

// A detection counts from the first score on, and is found again from the second, so that a near tie is no loss.
constexpr float kSure = 0.3F, kStillThere = 0.2F;
constexpr float kSameObject = 0.5F;
constexpr std::size_t kMostCandidates = 3000;

using Box = std::array<float, 4>;
using Detections = std::vector<Detection>;

// One image's part of an output of rank 3, as rows of candidates.
class Table {
 public:
  Table(const Tensor& tensor, int64_t image, bool is_transposed = false) : is_transposed_(is_transposed) {
    if (tensor.shape().size() != 3) return;
    rows_ = tensor.shape()[is_transposed ? 2 : 1];
    const std::vector<float> all = to_vector<float>(tensor);
    const int64_t images = tensor.shape()[0], size = tensor.elements() / std::max<int64_t>(images, 1);
    if (image < images) values_.assign(all.begin() + image * size, all.begin() + (image + 1) * size);
  }

  int64_t rows() const { return values_.empty() ? 0 : rows_; }
  int64_t columns() const { return values_.empty() ? 0 : std::ssize(values_) / rows_; }
  float at(int64_t row, int64_t column) const {
    return values_[is_transposed_ ? column * rows_ + row : row * columns() + column];
  }
  Box box(int64_t row) const { return {at(row, 0), at(row, 1), at(row, 2), at(row, 3)}; }

  /// Of the columns [first, end).
  int64_t best_column(int64_t row, int64_t first, int64_t end) const {
    int64_t best = first;
    for (int64_t column = first; column < end; ++column) best = at(row, column) > at(row, best) ? column : best;
    return best;
  }

  template <class Test>
  bool all_of(int64_t first, int64_t end, const Test& test) const {
    for (int64_t row = 0; row < rows(); ++row) {
      for (int64_t column = first; column < end; ++column) {
        if (!test(at(row, column))) return false;
      }
    }
    return true;
  }
  bool has_fractions(int64_t first, int64_t end) const {
    return all_of(first, end, [](float value) { return value >= 0 && value <= 1; });
  }
  bool has_corners() const {
    for (int64_t row = 0; row < rows(); ++row) {
      if (at(row, 2) < at(row, 0) || at(row, 3) < at(row, 1)) return false;
    }
    return true;
  }

 private:
  std::vector<float> values_;
  int64_t rows_ = 0;
  bool is_transposed_;
};

Box from_centre(const Box& box) {
  return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
}

float overlap(const Detection& a, const Detection& b) {
  const auto area = [](const Box& box) { return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F); };
  const Box &p = a.corners, &q = b.corners;
  const float common = area({std::max(p[0], q[0]), std::max(p[1], q[1]), std::min(p[2], q[2]), std::min(p[3], q[3])});
  return a.label != b.label ? 0 : p == q ? 1 : common / (area(p) + area(q) - common);
}

bool is_among(const Detection& one, const Detections& others) {
  return std::ranges::any_of(others, [&](const Detection& other) { return overlap(one, other) >= kSameObject; });
}

// The best first.
template <class Read>
Detections candidates(int64_t rows, const Read& read) {
  Detections found;
  for (int64_t row = 0; row < rows; ++row) {
    if (const Detection one = read(row); one.score >= kStillThere) found.push_back(one);
  }
  std::ranges::stable_sort(found, std::greater{}, &Detection::score);
  found.resize(std::min(found.size(), kMostCandidates));
  return found;
}

// Each cell's x, y and stride, if the image has as many cells as the output has rows.
std::vector<std::array<float, 3>> grid_for(const Tensors& inputs, int64_t rows) {
  std::vector<std::array<float, 3>> cells;
  const Shape& image = inputs.begin()->second.shape();
  for (int64_t stride = 8; image.size() == 4 && stride <= 64 && std::ssize(cells) < rows; stride *= 2) {
    for (int64_t y = 0; y < image[2] / stride; ++y) {
      for (int64_t x = 0; x < image[3] / stride; ++x)
        cells.push_back({static_cast<float>(x), static_cast<float>(y), static_cast<float>(stride)});
    }
  }
  if (std::ssize(cells) != rows) cells.clear();
  return cells;
}

// Boxes and scores in one output.
std::optional<Detector> in_one_output(const std::string& name, const Tensors& inputs, const Tensor& example) {
  const Shape& shape = example.shape();
  if (shape.size() != 3 || std::min(shape[1], shape[2]) < 5) return std::nullopt;
  const bool is_transposed = shape[1] < shape[2] && shape[2] != 6;
  const auto table_of = [=](const Tensors& outputs, int64_t image) {
    return Table(outputs.at(name), image, is_transposed);
  };
  const Table first = table_of({{name, example}}, 0);
  const auto is_whole = [](float value) { return value == std::floor(value); };
  if (first.columns() == 6 && first.has_fractions(4, 5) && first.all_of(5, 6, is_whole)) {
    return Detector{"rows of corners, score and class", [=](const Tensors& outputs, int64_t image) {
                      const Table table = table_of(outputs, image);
                      return candidates(table.columns() == 6 ? table.rows() : 0, [&](int64_t row) {
                        return Detection{table.box(row), table.at(row, 4), std::lround(table.at(row, 5))};
                      });
                    }};
  }
  // A segmenter's rows end in the weights of its masks.
  int64_t end = 4;
  while (end < first.columns() && first.has_fractions(end, end + 1)) ++end;
  if (end == 4) return std::nullopt;
  const bool in_pixels = !first.has_fractions(0, 4), has_objectness = !is_transposed && in_pixels && end > 5;
  const bool is_raw = has_objectness && first.all_of(0, 4, [](float value) { return value < 16; });
  const auto cells = grid_for(inputs, is_raw ? first.rows() : 0);
  if ((is_raw && cells.empty()) || (!is_raw && !first.all_of(2, 4, [](float size) { return size >= 0; })))
    return std::nullopt;
  const char* layout = is_raw ? "YOLOX" : has_objectness ? "YOLOv5" : in_pixels ? "YOLOv8" : "RT-DETR";
  if (!in_pixels && (is_transposed || end != first.columns() || first.rows() < 100)) return std::nullopt;
  return Detector{layout, [=](const Tensors& outputs, int64_t image) {
                    const Table table = table_of(outputs, image);
                    return candidates(
                        table.columns() < end || (is_raw && table.rows() != std::ssize(cells)) ? 0 : table.rows(),
                        [&](int64_t row) {
                          Box box = table.box(row);
                          if (is_raw) {
                            const auto [x, y, stride] = cells[row];
                            box = {(box[0] + x) * stride, (box[1] + y) * stride, std::exp(box[2]) * stride,
                                   std::exp(box[3]) * stride};
                          }
                          const int64_t label = table.best_column(row, has_objectness ? 5 : 4, end);
                          return Detection{from_centre(box),
                                           table.at(row, label) * (has_objectness ? table.at(row, 4) : 1), label};
                        });
                  }};
}

// The first output other than the boxes that has a row for each box.
template <class Test>
std::optional<std::string> partner_of(const std::string& boxes, const Tensors& outputs, bool has_columns,
                                      const Test& test) {
  const Shape& rows = outputs.at(boxes).shape();
  for (const auto& [name, tensor] : outputs) {
    if (name != boxes && tensor.shape().size() == rows.size() - (has_columns ? 0 : 1) && test(tensor.dtype()) &&
        std::equal(rows.begin(), rows.end() - 1, tensor.shape().begin())) {
      return name;
    }
  }
  return std::nullopt;
}

Table rows_of(const Tensors& outputs, const std::string& name, const std::string& boxes, int64_t image) {
  const Shape& shape = outputs.at(boxes).shape();
  const Tensor& tensor = outputs.at(name);
  const int64_t images = shape.size() == 3 ? shape[0] : 1, rows = shape[shape.size() - 2];
  return {tensor.reshaped({images, rows, tensor.elements() / std::max<int64_t>(images * rows, 1)}), image};
}

std::optional<Detector> with_labels(const std::string& boxes, const Tensors& example) {
  const auto scores = partner_of(boxes, example, false, is_float),
             labels = partner_of(boxes, example, false, std::not_fn(is_float));
  if (!scores || !labels) return std::nullopt;
  return Detector{
      "boxes, scores and labels", [boxes, scores = *scores, labels = *labels](const Tensors& outputs, int64_t image) {
        const Table box = rows_of(outputs, boxes, boxes, image), score = rows_of(outputs, scores, boxes, image),
                    label = rows_of(outputs, labels, boxes, image);
        return candidates(box.rows(), [&](int64_t row) {
          return Detection{box.box(row), score.at(row, 0), std::lround(label.at(row, 0))};
        });
      }};
}

// A score or logit for each class. One that wins in most rows, with a likely score, is the background.
std::optional<Detector> with_classes(const std::string& boxes, const Tensors& example) {
  const auto scores = partner_of(boxes, example, true, is_float);
  if (!scores) return std::nullopt;
  const Table first = rows_of(example, *scores, boxes, 0);
  const int64_t classes = first.columns();
  const bool are_logits = !first.has_fractions(0, classes),
             has_corners = rows_of(example, boxes, boxes, 0).has_corners();
  const auto is_background = [&](int64_t column) {
    int64_t wins = 0;
    for (int64_t row = 0; row < first.rows(); ++row)
      wins += first.best_column(row, 0, classes) == column && first.at(row, column) > (are_logits ? 0 : 0.5) ? 1 : 0;
    return classes > 1 && 2 * wins > first.rows();
  };
  const int64_t begin = is_background(0) ? 1 : 0, end = is_background(classes - 1) ? classes - 1 : classes;
  return Detector{
      are_logits ? "DETR" : "boxes and scores by class", [=, scores = *scores](const Tensors& outputs, int64_t image) {
        const Table box = rows_of(outputs, boxes, boxes, image), table = rows_of(outputs, scores, boxes, image);
        return candidates(table.columns() == classes ? box.rows() : 0, [&](int64_t row) {
          const int64_t label = table.best_column(row, begin, end);
          // Softmax where there is a background, and otherwise a sigmoid.
          float against = end - begin == classes ? 1 + std::exp(-table.at(row, label)) : 0;
          for (int64_t other = 0; other < classes && end - begin < classes; ++other)
            against += std::exp(table.at(row, other) - table.at(row, label));
          return Detection{has_corners ? box.box(row) : from_centre(box.box(row)),
                           are_logits ? 1 / against : table.at(row, label), label};
        });
      }};
}

// What non-maximum suppression leaves of the sure ones.
Detections objects(const Detections& best_first) {
  Detections kept;
  for (const Detection& one : best_first) {
    if (one.score >= kSure && !is_among(one, kept)) kept.push_back(one);
  }
  return kept;
}

}  // namespace

std::optional<Detector> recognise_detector(const Tensors& inputs, const Tensors& outputs) {
  if (inputs.empty()) return std::nullopt;
  Tensors boxes = outputs;
  std::erase_if(boxes, [](const auto& output) {
    const Shape& shape = output.second.shape();
    return !is_float(output.second.dtype()) || shape.size() < 2 || shape.size() > 3 || shape.back() != 4;
  });
  // The logits of four classes look like boxes.
  if (boxes.size() > 1) std::erase_if(boxes, [](const auto& output) { return extremes_of(output.second).first < 0; });
  if (boxes.size() == 1) {
    const auto& [name, tensor] = *boxes.begin();
    if (std::optional<Detector> detector = with_labels(name, outputs)) return detector;
    return tensor.shape().size() == 3 ? with_classes(name, outputs) : std::nullopt;
  }
  const auto is_table = [](const auto& output) {
    return is_float(output.second.dtype()) && output.second.shape().size() == 3;
  };
  if (std::ranges::count_if(outputs, is_table) != 1) return std::nullopt;
  const auto& [name, tensor] = *std::ranges::find_if(outputs, is_table);
  return in_one_output(name, inputs, tensor);
}

DetectionCounts match(const Detections& exact, const Detections& actual) {
  DetectionCounts counts;
  for (const Detection& one : objects(exact)) ++(is_among(one, actual) ? counts.kept : counts.lost);
  for (const Detection& one : objects(actual)) counts.added += is_among(one, exact) ? 0 : 1;
  return counts;
}

}  // namespace octavo::comparing
