// The sorted form of a private array that never changes. While it lives, a search that is given
// that very array uses it. So it serves inside torch's graphs too, which know only tensors.
#pragma once

#include "arrays.hpp"
#include "ops/point_index/point_index.hpp"

namespace vicino::python {

class Index {
 public:
  Index(const nb::args& arguments, const nb::kwargs& keywords);  // those of ops::BuildIndex
  ~Index();
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;

  // Null if these points have none.
  static const Index* of(const TensorView& points);

  PointIndex index() const { return PointIndex(data_); }

  nb::object table = nb::none();  // the lengths or offsets, beside the points

 private:
  Array points_;
  nb::object storage_;
  std::shared_ptr<const PointIndex::Data> data_;
};

}  // namespace vicino::python
