#pragma once

#include <cstdint>
#include <optional>

#include "tensor/tensor.h"

namespace tensorblame {

// How the columns of a mask of fixed length correspond to a cache of fixed size. No format declares this.
struct CacheLayout {
  bool is_right_aligned = false;      // each call shifts the cache, so that the newest entry is last
  bool has_appended_columns = false;  // the new tokens have their own columns, after those of the cache
};

// Infers the layout from the elements that a prompt of `token_count` tokens wrote to a `cache` of zeros. Returns
// nullopt if no axis of `cache` fits `mask_length`.
std::optional<CacheLayout> infer_cache_layout(const Tensor& cache, int64_t mask_length, int64_t token_count);

}  // namespace tensorblame
