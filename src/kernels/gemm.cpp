#include "kernels/gemm.h"

#include <cstring>
#include <optional>

#include "kernels/convert.h"
#include "kernels/simd/gemv.h"
#include "kernels/simd/strip.h"

// Each thread widens a panel of the right operand that fits in its L2 cache, and multiplies it by successive strips of
// the left operand. Threads share only the inputs.
namespace tensorblame {
namespace {

using simd::kColumnAlignment;
using simd::kStripRows;

template <class T>
constexpr int64_t kPanelDepth = 2048 / sizeof(T);
constexpr int64_t kPanelWidth = 208;
constexpr int64_t kMinMultipliesPerThread = int64_t{1} << 19;

template <class T>
struct Scratch {
  std::array<T, kPanelDepth<T>*(kPanelWidth + 2 * kColumnAlignment)> panel;
  std::array<T, kStripRows * kPanelDepth<T>> strip;
  std::array<double, kStripRows * kPanelWidth> bias;
};

template <class T>
Scratch<T>& get_thread_scratch() {
  thread_local const std::shared_ptr<Buffer> buffer = [] {
    auto new_buffer = Buffer::allocate(sizeof(Scratch<T>));
    std::memset(new_buffer->data(), 0, new_buffer->size());  // lanes beyond the panel width are loaded but unused
    return new_buffer;
  }();
  return *reinterpret_cast<Scratch<T>*>(buffer->data());
}

// Returns range `index` of `partition_count` nearly equal ranges of [0, count), split at multiples of `alignment`.
Range partition_range(int64_t count, int64_t alignment, int64_t partition_count, int64_t index) {
  const int64_t unit_count = ceil_divide(count, alignment);
  const auto get_boundary = [&](int64_t i) {
    return std::min(count, (unit_count / partition_count * i + std::min(i, unit_count % partition_count)) * alignment);
  };
  return {get_boundary(index), get_boundary(index + 1) - get_boundary(index)};
}

template <class T>
class BlockedGemm {
 public:
  BlockedGemm(const Tensor& lhs, const PanelSource& rhs, const Tensor& bias, const Tensor& result,
              Accumulator accumulator)
      : accumulator_(accumulator),
        lhs_(lhs),
        rhs_(rhs),
        can_read_lhs_in_place_(is_array_of<T>(lhs) && lhs.strides().back() == 1),
        row_count_(lhs.size(-2)),
        depth_(lhs.size(-1)),
        column_count_(result.size(-1)),
        batch_count_(result.count() / (row_count_ * column_count_)),
        out_(result.mutable_data<double>()) {
    if (bias) bias_.emplace(bias);
  }

  void run() const {
    if (row_count_ <= kMaxGemvRowCount && accumulator_ < Accumulator::f16 && run_row_by_row()) return;
    // With few rows, reading the right operand dominates the cost.
    const double multiply_count = static_cast<double>(batch_count_ * std::max<int64_t>(row_count_, 8) * column_count_) *
                                  static_cast<double>(depth_);
    const auto thread_count =
        static_cast<int64_t>(std::clamp<double>(multiply_count / kMinMultipliesPerThread, 1, get_thread_count()));
    const TaskGrid grid = select_task_grid(thread_count);
    parallel_for(count_tasks(grid), thread_count == 1 ? count_tasks(grid) : 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row_block = task / grid.columns;
        run_task(row_block / grid.rows, partition_range(row_count_, kStripRows, grid.rows, row_block % grid.rows),
                 partition_range(column_count_, kLanes, grid.columns, task % grid.columns));
      }
    });
  }

 private:
  static constexpr int64_t kLanes = 64 / sizeof(T);

  // The number of row and column partitions of each result matrix.
  struct TaskGrid {
    int64_t rows;
    int64_t columns;
  };

  int64_t count_tasks(TaskGrid grid) const { return batch_count_ * grid.rows * grid.columns; }

  // Splits until the tasks divide evenly among `thread_count` threads. Each split repeats the widening of one operand,
  // so the cheaper axis is split.
  TaskGrid select_task_grid(int64_t thread_count) const {
    TaskGrid grid{1, ceil_divide(column_count_, kPanelWidth)};
    while (count_tasks(grid) % thread_count != 0 && count_tasks(grid) < 8 * thread_count) {
      const int64_t height = row_count_ / grid.rows;
      const int64_t width = column_count_ / grid.columns;
      if (std::max(height, width) < 2 * kColumnAlignment) break;
      ++(height > width ? grid.rows : grid.columns);
    }
    return grid;
  }

  // Multiplies without packing panels, which is cheaper for very few rows. Returns false if `rhs_` requires packing.
  bool run_row_by_row() const {
    const auto* matrices = dynamic_cast<const TensorPanelSource*>(&rhs_);
    if (matrices == nullptr ||
        !simd::is_gemv_supported(matrices->elements(), matrices->get_tile(0, {0, depth_}, {0, column_count_})))
      return false;
    constexpr int64_t kMaxPartitionWidth = 2048;  // the sums fit in the L1 cache
    const int64_t min_partition_count =
        std::min<int64_t>(get_thread_count() / batch_count_, column_count_ / kPanelWidth);
    const int64_t partition_count = std::max(ceil_divide(column_count_, kMaxPartitionWidth), min_partition_count);
    parallel_for(
        batch_count_ * partition_count, kMinMultipliesPerThread / 8 / (depth_ * column_count_ / partition_count),
        [&](int64_t begin, int64_t end) {
          std::vector<T> lhs(depth_);
          alignas(64) std::array<T, kMaxPartitionWidth> sums;
          for (int64_t i = begin * row_count_; i < end * row_count_; ++i) {
            const int64_t batch = i / row_count_ / partition_count;
            const Range row{i % row_count_, 1};
            const Range columns =
                partition_range(column_count_, kColumnAlignment, partition_count, i / row_count_ % partition_count);
            lhs_.copy_panel(batch, row, {0, depth_}, lhs.data(), 0);
            if (bias_) {
              bias_->copy_panel(batch, row, columns, sums.data(), 0);
            } else {
              std::fill_n(sums.data(), columns.count, 0);
            }
            simd::accumulate_gemv(lhs.data(), matrices->elements(), matrices->get_tile(batch, {0, depth_}, columns),
                                  sums.data());
            std::copy_n(sums.data(), columns.count,
                        out_ + (batch * row_count_ + row.first) * column_count_ + columns.first);
          }
        });
    return true;
  }

  void run_task(int64_t batch, Range rows, Range columns) const {
    Scratch<T>& scratch = get_thread_scratch<T>();
    // An odd number of cache lines, so that the rows do not compete for the same few cache sets.
    const int64_t pitch = (ceil_divide(columns.count, kLanes) | 1) * kLanes;
    const int64_t panel_count = ceil_divide(depth_, kPanelDepth<T>);
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      const Range depth = partition_range(depth_, kColumnAlignment, panel_count, panel);
      rhs_.copy_panel(batch, depth, columns, scratch.panel.data(), pitch);
      simd::Strip<T> strip{.depth = depth.count, .columns = columns.count, .right = {scratch.panel.data(), pitch}};
      StridedTile lhs = lhs_.get_tile(batch, rows, depth);
      StridedTile bias = bias_ ? bias_->get_tile(batch, rows, columns) : StridedTile{};
      for (int64_t row_offset = 0; row_offset < rows.count; row_offset += kStripRows) {
        strip.rows = lhs.rows = bias.rows = std::min(kStripRows, rows.count - row_offset);
        strip.left = load_lhs_strip(lhs, scratch);
        strip.out = {out_ + (batch * row_count_ + rows.first + row_offset) * column_count_ + columns.first,
                     column_count_};
        strip.addend = panel == 0 ? load_bias_strip(bias, row_offset == 0, scratch)
                                  : simd::Rows<const double>{strip.out.first, column_count_};
        lhs.offset += kStripRows * lhs.row_stride;
        bias.offset += kStripRows * bias.row_stride;
        lhs.rows = std::min(kStripRows, rows.count - row_offset - strip.rows);
        set_prefetch_region(lhs, strip);
        multiply_strip(strip);
      }
    }
  }

  void multiply_strip(const simd::Strip<T>& strip) const {
    if constexpr (std::is_same_v<T, float>) {
      if (accumulator_ >= Accumulator::f16) return simd::multiply_in_fp16(strip, accumulator_ == Accumulator::f16);
    }
    simd::multiply(strip);
  }

  simd::Rows<const T> load_lhs_strip(const StridedTile& tile, Scratch<T>& scratch) const {
    if (can_read_lhs_in_place_)
      return {reinterpret_cast<const T*>(lhs_.elements().base) + tile.offset, tile.row_stride};
    widen_tile(lhs_.elements(), tile, scratch.strip.data(), kPanelDepth<T>);
    return {scratch.strip.data(), kPanelDepth<T>};
  }

  simd::Rows<const double> load_bias_strip(StridedTile tile, bool is_first, Scratch<T>& scratch) const {
    static constexpr std::array<double, kPanelWidth> kZeros{};
    if (!bias_) return {kZeros.data(), 0};
    const bool rows_differ = tile.row_stride != 0;
    if (!rows_differ) tile.rows = 1;
    if (rows_differ || is_first) widen_tile(bias_->elements(), tile, scratch.bias.data(), kPanelWidth);
    return {scratch.bias.data(), rows_differ ? kPanelWidth : 0};
  }

  void set_prefetch_region(const StridedTile& next_tile, simd::Strip<T>& strip) const {
    strip.prefetch_row_count = next_tile.column_stride == 1 ? next_tile.rows : 0;
    if (strip.prefetch_row_count == 0) return;
    const int64_t element_size = get_dtype_info(lhs_.elements().format).bits / 8;
    strip.prefetch_rows = {lhs_.elements().base + next_tile.offset * element_size, next_tile.row_stride * element_size};
    strip.prefetch_byte_count = next_tile.columns * element_size;
  }

  Accumulator accumulator_;
  TensorPanelSource lhs_;
  const PanelSource& rhs_;
  std::optional<TensorPanelSource> bias_;
  bool can_read_lhs_in_place_;  // without widening
  int64_t row_count_;
  int64_t depth_;
  int64_t column_count_;
  int64_t batch_count_;
  double* out_;
};

}  // namespace

TensorPanelSource::TensorPanelSource(const Tensor& tensor)
    : elements_(tensor),
      layout_(tensor),
      matrix_size_(tensor.size(-2) * tensor.size(-1)),
      row_stride_(tensor.strides()[tensor.rank() - 2]),
      column_stride_(tensor.strides().back()) {}

StridedTile TensorPanelSource::get_tile(int64_t batch, Range rows, Range columns) const {
  const int64_t origin_offset =
      layout_.get_offset(batch * matrix_size_) + rows.first * row_stride_ + columns.first * column_stride_;
  return {origin_offset, rows.count, row_stride_, columns.count, column_stride_};
}

void TensorPanelSource::copy_panel(int64_t batch, Range rows, Range columns, double* out, int64_t pitch) const {
  widen_tile(elements_, get_tile(batch, rows, columns), out, pitch);
}

void TensorPanelSource::copy_panel(int64_t batch, Range rows, Range columns, float* out, int64_t pitch) const {
  widen_tile(elements_, get_tile(batch, rows, columns), out, pitch);
}

Tensor run_gemm(const Tensor& lhs, const PanelSource& rhs, int64_t columns, const Tensor& bias,
                Accumulator accumulator) {
  Shape shape = lhs.shape();
  shape.back() = columns;
  Tensor result = Tensor::allocate(DType::f64, std::move(shape));
  if (result.count() == 0 || lhs.count() == 0) {
    copy_into(result, bias ? bias : Tensor::scalar(0));
  } else if (accumulator != Accumulator::f64) {
    // Converting `lhs` to float32 once is cheaper than once per panel, but would materialise a broadcast operand.
    const bool narrow_first =
        lhs.storage() == DType::f64 && lhs.is_row_major() && columns > 2 * kPanelWidth && lhs.size(-1) > kPanelWidth;
    const Tensor operand = narrow_first ? encode_tensor(lhs, DType::f32) : lhs;
    BlockedGemm<float>(operand, rhs, bias, result, accumulator).run();
  } else {
    BlockedGemm<double>(lhs, rhs, bias, result, accumulator).run();
  }
  return result;
}

}  // namespace tensorblame
