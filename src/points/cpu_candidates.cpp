#include "points/cpu_candidates.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "cpu/parallel.hpp"

namespace vicino::cpu {

using namespace kernels;

template <class Scalar>
Candidates<Scalar>::Candidates(int k, const int* indices, const PointLoops<Scalar>& loops)
    : Gathering<Scalar>{}, k_(k), index_of_place_(indices), loops_(loops) {
  const std::size_t each = room(k);
  Scalar* scalars = few_scalars_;
  int* ints = few_ints_;
  if (k > small_k) {
    many_scalars_.resize(2 * each);
    many_ints_.resize(5 * each);
    scalars = many_scalars_.data();
    ints = many_ints_.data();
  }
  this->distances = scalars;
  spare_distances_ = scalars + each;
  for (int** array : {&this->places, &indices_, &spare_places_, &spare_indices_, &ranks_})
    *array = std::exchange(ints, ints + each);
  this->select = [](Gathering<Scalar>& self) { static_cast<Candidates&>(self).keep_nearest(); };
}

template <class Scalar>
void Candidates<Scalar>::add(Run run, const Scalar* all) {
  constexpr int step = 32;
  for (int at = run.begin; at < run.end; at += step) {
    this->count += loops_.keep(all + (at - run.begin), {at, std::min(run.end, at + step)},
                               this->bound.distance, this->distances + this->count,
                               this->places + this->count);
    if (this->count >= full(k_)) keep_nearest();
  }
}

template <class Scalar>
void Candidates<Scalar>::keep_nearest() {
  const int all = this->count;
  const int* places = this->places;
  for (int i = 0; i < all; ++i)
    indices_[i] = index_of_place_ == nullptr ? places[i] : index_of_place_[places[i]];
  // Ranking takes quadratic time, but has no branch to mispredict.
  constexpr int longest_ranked = 96;
  k_ <= small_k || all <= longest_ranked ? sort_by_rank() : sort_in_buckets();
  this->count = std::min(all, k_);
  if (all >= k_) this->bound = {this->distances[k_ - 1], indices_[k_ - 1]};
  this->enough = full(k_);
  this->nearest_first = true;
}

template <class Scalar>
void Candidates<Scalar>::sort_by_rank() {
  const int all = this->count;
  loops_.rank(this->distances, indices_, all, ranks_);
  for (int i = 0; i < all; ++i) {
    const int rank = ranks_[i];
    spare_distances_[rank] = this->distances[i];
    spare_indices_[rank] = indices_[i];
    spare_places_[rank] = this->places[i];
  }
  std::swap(this->distances, spare_distances_);
  std::swap(this->places, spare_places_);
  std::swap(indices_, spare_indices_);
}

// Squared distances on a surface are spread evenly. So a counting sort into twice as many buckets
// as there are points leaves little for an insertion sort. Crowded buckets are sorted before that.
template <class Scalar>
void Candidates<Scalar>::sort_in_buckets() {
  constexpr int crowd = 24;
  constexpr Scalar huge = std::numeric_limits<Scalar>::max();
  check_interrupt();
  const int all = this->count;
  const int buckets = 2 * all;
  Scalar* distances = this->distances;
  int* places = this->places;
  int* indices = indices_;

  // Distances are not negative, so their bits are in their order.
  Bits<Scalar> low = bit_cast<Bits<Scalar>>(huge);
  Bits<Scalar> high = 0;
  for (int i = 0; i < all; ++i) {
    low = std::min(low, bit_cast<Bits<Scalar>>(distances[i]));
    high = std::max(high, bit_cast<Bits<Scalar>>(distances[i]));
  }
  const auto least = bit_cast<Scalar>(low);
  const auto last = static_cast<Scalar>(buckets - 1);
  const Scalar scale = lesser(last / (lesser(bit_cast<Scalar>(high), huge) - least), huge);
  int* bucket_of = ranks_;
  for (int i = 0; i < all; ++i)
    bucket_of[i] = static_cast<int>(lesser((distances[i] - least) * scale, last));

  bucket_starts_.assign(buckets, 0);
  int* next = bucket_starts_.data();
  for (int i = 0; i < all; ++i) ++next[bucket_of[i]];
  int fullest = 0;
  for (int bucket = 0, total = 0; bucket < buckets; ++bucket) {
    fullest = std::max(fullest, next[bucket]);
    total += std::exchange(next[bucket], total);
  }
  entries_.resize(room(k_) + 1);
  entries_[0] = {Neighbour<Scalar>::within_all(), 0};  // ends the insertion's inner loop
  Entry* entries = &entries_[1];
  for (int i = 0; i < all; ++i)
    entries[next[bucket_of[i]]++] = {{distances[i], indices[i]}, places[i]};

  const auto nearer = [](const Entry& a, const Entry& b) {
    return a.neighbour.nearer_than(b.neighbour);
  };
  const int kept = std::min(all, k_);
  const int end = *std::lower_bound(next, next + buckets, kept);
  for (int bucket = 0, first = 0; fullest > crowd && first < end; first = next[bucket++]) {
    if (next[bucket] - first > crowd) std::sort(entries + first, entries + next[bucket], nearer);
  }
  for (int i = 1; i < end; ++i) {
    if (entries[i - 1].neighbour.distance < entries[i].neighbour.distance) continue;
    const Entry entry = entries[i];
    int at = i;
    for (; nearer(entry, entries[at - 1]); --at) entries[at] = entries[at - 1];
    entries[at] = entry;
  }
  for (int i = 0; i < kept; ++i) {
    distances[i] = entries[i].neighbour.distance;
    indices[i] = entries[i].neighbour.index;
    places[i] = entries[i].place;
  }
}

template class Candidates<float>;
template class Candidates<double>;

}  // namespace vicino::cpu
