// Calls the user's function with the host's arguments, and reports its parameter types to the host.
#pragma once

#include "ptx/launch.cuh"
#include "user/parameters.cuh"

namespace vicino::kernels {

template <class T>
constexpr bool is_number = same<T, int> || same<T, i64> || same<T, float> || same<T, double>;

template <class T>
constexpr Parameter parameter_of() {
  if constexpr (is_number<T>) {
    return {ParameterKind::number, type_of<T>()};
  } else {
    static_assert(
        requires { T::parameter; },
        "a kernel takes Tensor, Matrix, Windows, int, i64, float and double, by value");
    return T::parameter;
  }
}

template <int... numbers>
struct Numbers {};

template <int... first, int... second>
Numbers<first..., second...> operator+(Numbers<first...>, Numbers<second...>);

// In the order of Parameter's fields.
template <class T>
constexpr auto numbers_of() {
  constexpr Parameter p = parameter_of<T>();
  return Numbers<static_cast<int>(p.kind), static_cast<int>(p.type), p.rank, p.written, p.box_rows,
                 p.box_columns, p.window.taps, p.window.stride, p.window.padding,
                 p.window.dilation>{};
}

template <class... Parameters>
auto signature_of(void (*)(Parameters...))
    -> decltype((Numbers<>{} + ... + numbers_of<Parameters>()));

// Never launched. The host reads the numbers in its name, which a cubin and PTX both hold as text.
template <class Signature>
__global__ void vicino_signature() {}

// This may overlap the previous kernel, since the tensor maps are kernel parameters.
template <class... Parameters>
VICINO_DEVICE void prefetch_maps(const KernelArguments& all, void (*)(Parameters...)) {
  constexpr int maps = (0 + ... + (parameter_of<Parameters>().box_rows > 0));
  if constexpr (maps > 0) {
    for (int i = 0; i < maps && threadIdx.x == 0; ++i) prefetch_map(all.maps[i]);
  }
}

// Unpacks the arguments from `next` on, and calls the function.
template <auto function, int next, int map, class... Done>
VICINO_DEVICE void call_with(const KernelArguments&, void (*)(), const Done&... done) {
  function(done...);
}

template <auto function, int next, int map, class First, class... Rest, class... Done>
VICINO_DEVICE void call_with(const KernelArguments& all, void (*)(First, Rest...),
                             const Done&... done) {
  constexpr int maps = map + (parameter_of<First>().box_rows > 0 ? 1 : 0);
  static_assert(next < max_arguments && maps <= max_maps,
                "a kernel takes at most 16 arguments, of which 6 may be Matrix or Windows");
  const auto unpack = [&] {
    if constexpr (is_number<First>) {
      return bit_cast<First>(static_cast<Bits<First>>(all.values[next].bits));
    } else {
      return First(all.values[next], all.maps + map);
    }
  };
  void (*rest)(Rest...) = nullptr;
  call_with<function, next + 1, maps>(all, rest, done..., unpack());
}

}  // namespace vicino::kernels
