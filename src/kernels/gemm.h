#pragma once

#include "kernels/matmul.h"
#include "kernels/reader.h"

// The cache-blocked floating-point GEMM that implements matmul and convolution.
namespace tensorblame {

// A left operand with at most this many rows is multiplied without packing, which sums in another order.
inline constexpr int64_t kMaxGemvRowCount = 2;

struct Range {
  int64_t first;
  int64_t count;
};

// A batch of matrices from which rectangular panels can be copied.
class PanelSource {
 public:
  virtual ~PanelSource() = default;
  virtual void copy_panel(int64_t batch, Range rows, Range columns, double* out, int64_t pitch) const = 0;
  virtual void copy_panel(int64_t batch, Range rows, Range columns, float* out, int64_t pitch) const = 0;
};

// The matrices in the last two axes of a tensor.
class TensorPanelSource final : public PanelSource {
 public:
  explicit TensorPanelSource(const Tensor& tensor);

  StridedTile get_tile(int64_t batch, Range rows, Range columns) const;
  const ElementBuffer& elements() const { return elements_; }
  void copy_panel(int64_t batch, Range rows, Range columns, double* out, int64_t pitch) const override;
  void copy_panel(int64_t batch, Range rows, Range columns, float* out, int64_t pitch) const override;

 private:
  ElementBuffer elements_;
  StridedLayout layout_;
  int64_t matrix_size_;
  int64_t row_stride_;
  int64_t column_stride_;
};

// Computes `lhs` [batch..., rows, depth] times `rhs` [batch..., depth, columns], plus `bias`, which is empty or has the
// result's shape. The summation order does not depend on the task partitioning.
Tensor run_gemm(const Tensor& lhs, const PanelSource& rhs, int64_t columns, const Tensor& bias,
                Accumulator accumulator);

}  // namespace tensorblame
