#pragma once

#include <optional>

#include "tensor/tensor.h"

namespace tensorblame {

// Converts boxes whose last axis is (centre, size) to two opposite corners.
Tensor to_corner_boxes(const Tensor& boxes);

struct SuppressionOptions {
  int64_t max_boxes_per_class = 0;  // maximum number of selected boxes per class
  double iou_threshold = 0;         // a box is suppressed if its IoU with a higher-scoring box exceeds this threshold
  std::optional<double> score_threshold;
};

// `boxes` is [batch, boxes, 4], as two opposite corners; `scores` is [batch, classes, boxes]. Returns one row (batch,
// class, box) per selected box, in descending score order within each class.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const SuppressionOptions& options);

struct RoiAlignOptions {
  int64_t height = 1;
  int64_t width = 1;
  int64_t sample_count = 0;      // per bin side; 0 selects about one per pixel
  double min_region_size = 0;    // 0 means no limit
  bool use_max_pooling = false;  // maximum weighted pixel, as in Caffe2, instead of the average
};

// Computes RoI Align. `regions` is [count, 4] in pixels, as x1, y1, x2, y2; `batch_indices` indexes axis 0 of `x`.
Tensor pool_regions(const Tensor& x, const Tensor& regions, const Tensor& batch_indices,
                    const RoiAlignOptions& options);

// Computes RoI Pool: the maximum pixel of each bin, or 0 for an empty bin. Corners are integers and inclusive.
Tensor max_pool_regions(const Tensor& x, const Tensor& regions, const Tensor& batch_indices, int64_t height,
                        int64_t width);

}  // namespace tensorblame
