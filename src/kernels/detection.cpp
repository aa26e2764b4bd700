#include "kernels/detection.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/ordering.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kMaxBinSampleCount = 1024;

double compute_iou(const double* a, const double* b) {
  double intersection = 1;
  double area_a = 1;
  double area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [low_a, high_a] = std::minmax(a[axis], a[axis + 2]);
    const auto [low_b, high_b] = std::minmax(b[axis], b[axis + 2]);
    intersection *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return intersection > 0 ? intersection / (area_a + area_b - intersection) : 0;
}

Shape select_boxes(const double* boxes, const Tensor& scores, const SuppressionOptions& options) {
  Shape selected_indices;
  for (const int64_t box : to_ints(find_top_k_indices(scores, 0, scores.count(), true))) {
    if (std::ssize(selected_indices) >= options.max_boxes_per_class) break;
    if (options.score_threshold && !(scores.data<double>()[box] > *options.score_threshold)) continue;
    // `iou_threshold` is a float32, so the IoU is rounded to float32: an equal IoU must not suppress the box.
    const auto is_suppressed_by = [&](int64_t selected_box) {
      return static_cast<float>(compute_iou(boxes + 4 * selected_box, boxes + 4 * box)) > options.iou_threshold;
    };
    if (std::ranges::none_of(selected_indices, is_suppressed_by)) selected_indices.push_back(box);
  }
  return selected_indices;
}

struct WeightedPixel {
  int64_t index;
  double weight;
};

// Returns two weighted pixels per sample of `bin` along one axis. A sample outside the image has weight 0.
std::vector<WeightedPixel> get_bin_pixels(double start, double end, int64_t bin, int64_t bin_count, int64_t size,
                                          const RoiAlignOptions& options) {
  const double extent = (options.min_region_size > 0 ? std::max(end - start, options.min_region_size) : end - start) /
                        static_cast<double>(bin_count);
  const double sample_count =
      options.sample_count > 0 ? static_cast<double>(options.sample_count) : std::ceil(static_cast<float>(extent));
  if (!(sample_count <= kMaxBinSampleCount))
    fail("sample count per bin side is {}; the maximum is {}", sample_count, kMaxBinSampleCount);
  std::vector<WeightedPixel> pixels;
  for (int sample = 0; sample < sample_count; ++sample) {
    const double position = start + (static_cast<double>(bin) + (sample + 0.5) / sample_count) * extent;
    const bool is_in_bounds = position >= -1 && position <= static_cast<double>(size);
    const double clamped_position = is_in_bounds ? std::clamp(position, 0.0, static_cast<double>(size - 1)) : 0;
    const auto low = static_cast<int64_t>(clamped_position);
    const double fraction = clamped_position - static_cast<double>(low);
    pixels.push_back({low, is_in_bounds ? 1 - fraction : 0});
    pixels.push_back({std::min(low + 1, size - 1), fraction});
  }
  return pixels;
}

double pool_bin(const double* plane, int64_t width, const std::vector<WeightedPixel>& rows,
                const std::vector<WeightedPixel>& columns, bool use_max_pooling) {
  if (rows.empty() || columns.empty()) return 0;
  double sum = 0;
  double max_value = -HUGE_VAL;
  for (const WeightedPixel& row : rows) {
    for (const WeightedPixel& column : columns) {
      const double value = row.weight * column.weight * plane[row.index * width + column.index];
      sum += value;
      max_value = std::max(max_value, value);
    }
  }
  return use_max_pooling ? max_value : 4 * sum / static_cast<double>(rows.size() * columns.size());
}

struct PixelRange {
  int64_t first;
  int64_t end;
};

// Edges are computed in float32, as in Caffe and later runtimes: a bin that ends on a pixel may include the next pixel.
PixelRange get_bin_range(double start, double last, int64_t bin, int64_t bin_count, int64_t size) {
  const float extent = static_cast<float>(std::max(last - start + 1, 1.0)) / static_cast<float>(bin_count);
  const auto clamp_edge = [&](double edge) {
    return edge > 0 ? static_cast<int64_t>(std::min(edge, static_cast<double>(size))) : 0;
  };
  return {clamp_edge(start + std::floor(static_cast<float>(bin) * extent)),
          clamp_edge(start + std::ceil(static_cast<float>(bin + 1) * extent))};
}

double find_max_pixel(const double* plane, int64_t width, PixelRange rows, PixelRange columns) {
  if (rows.first >= rows.end || columns.first >= columns.end) return 0;
  double max_value = -HUGE_VAL;
  for (int64_t row = rows.first; row < rows.end; ++row) {
    max_value =
        std::max(max_value, *std::max_element(plane + row * width + columns.first, plane + row * width + columns.end));
  }
  return max_value;
}

// `make_pooler(corners, row, column)` returns a function that maps one image channel to the value of that bin.
template <class PoolerFactory>
Tensor for_each_bin(const Tensor& x, const Tensor& regions, const Tensor& batch_indices, int64_t height, int64_t width,
                    const PoolerFactory& make_pooler) {
  require_rank(x, 4, "the input");
  require_shape(regions, {batch_indices.count(), 4}, "the regions");
  const Tensor source = as_floats(x);
  const int64_t channel_count = x.size(1);
  Tensor result = allocate_like(source, {batch_indices.count(), channel_count, height, width});
  if (result.count() == 0) return result;
  if (x.count() == 0) fail("cannot pool regions of an empty input of shape {}", to_string(x.shape()));
  const std::vector<double> corners = to_floats(regions);
  const Shape image_indices = to_ints(batch_indices);
  const int64_t bin_count = height * width;
  parallel_for(batch_indices.count() * bin_count, 16, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t region = item / bin_count;
      const int64_t bin = item % bin_count;
      const double* image = source.slice(0, image_indices[region], 1).data<double>();
      const auto pooler = make_pooler(&corners[4 * region], bin / width, bin % width);
      for (int64_t channel = 0; channel < channel_count; ++channel) {
        result.mutable_data<double>()[(region * channel_count + channel) * bin_count + bin] =
            pooler(image + channel * x.size(2) * x.size(3));
      }
    }
  });
  return result;
}

}  // namespace

Tensor to_corner_boxes(const Tensor& boxes) {
  const std::vector<Tensor> parts = split(cast(boxes, DType::f64), -1, Shape{2, 2});
  return concatenate({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, -1);
}

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const SuppressionOptions& options) {
  require_rank(scores, 3, "the scores");
  require_shape(boxes, {scores.size(0), scores.size(2), 4}, "the boxes");
  const Tensor corners = as_floats(boxes);
  Shape rows;
  for (int64_t image = 0; image < scores.size(0) && scores.count() > 0; ++image) {
    for (int64_t class_index = 0; class_index < scores.size(1); ++class_index) {
      const Tensor class_scores = as_floats(select(select(scores, 0, image), 0, class_index));
      for (const int64_t box :
           select_boxes(corners.data<double>() + image * class_scores.count() * 4, class_scores, options)) {
        rows.insert(rows.end(), {image, class_index, box});
      }
    }
  }
  return Tensor::from_ints(rows, {std::ssize(rows) / 3, 3});
}

Tensor pool_regions(const Tensor& x, const Tensor& regions, const Tensor& batch_indices,
                    const RoiAlignOptions& options) {
  return for_each_bin(
      x, regions, batch_indices, options.height, options.width, [&](const double* corner, int64_t row, int64_t column) {
        return [&, rows = get_bin_pixels(corner[1], corner[3], row, options.height, x.size(2), options),
                columns = get_bin_pixels(corner[0], corner[2], column, options.width, x.size(3), options)](
                   const double* plane) { return pool_bin(plane, x.size(3), rows, columns, options.use_max_pooling); };
      });
}

Tensor max_pool_regions(const Tensor& x, const Tensor& regions, const Tensor& batch_indices, int64_t height,
                        int64_t width) {
  return for_each_bin(x, regions, batch_indices, height, width, [&](const double* corner, int64_t row, int64_t column) {
    return [&, rows = get_bin_range(corner[1], corner[3], row, height, x.size(2)),
            columns = get_bin_range(corner[0], corner[2], column, width, x.size(3))](const double* plane) {
      return find_max_pixel(plane, x.size(3), rows, columns);
    };
  });
}

}  // namespace tensorblame
