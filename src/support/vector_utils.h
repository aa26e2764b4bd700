#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

namespace tensorblame {

template <class T>
void append(std::vector<T>& destination, std::vector<T> source) {
  destination.insert(destination.end(), std::make_move_iterator(source.begin()), std::make_move_iterator(source.end()));
}

// Moves the `items` that satisfy `predicate` to the front, preserving relative order. clang-tidy 14 cannot parse
// std::ranges::stable_partition.
template <class T, class Predicate>
void move_to_front(std::vector<T>& items, Predicate predicate) {
  std::stable_partition(items.begin(), items.end(), predicate);
}

}  // namespace tensorblame
