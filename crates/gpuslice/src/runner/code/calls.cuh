// Calls a function with an array of words, and describes its parameters. NVRTC has no standard headers.
namespace gpuslice {

using Word = unsigned long long;

template <class T> struct Kind { static constexpr char letter = 'o'; };
template <class T> struct Kind<T*> { static constexpr char letter = 'p'; };
#define GPUSLICE_KIND(type, code) template <> struct Kind<type> { static constexpr char letter = code; };
#define GPUSLICE_INTEGER(type) GPUSLICE_KIND(signed type, 'i') GPUSLICE_KIND(unsigned type, 'u')
GPUSLICE_INTEGER(char) GPUSLICE_INTEGER(short) GPUSLICE_INTEGER(int) GPUSLICE_INTEGER(long) GPUSLICE_INTEGER(long long)
GPUSLICE_KIND(bool, 'u') GPUSLICE_KIND(float, 'f') GPUSLICE_KIND(double, 'f')

template <unsigned ROOM, class R, class... P> __device__ void describe(R (*)(P...), unsigned char* out) {
  const unsigned long kinds[] = {Kind<P>::letter..., 0}, sizes[] = {sizeof(P)..., 0};
  for (unsigned at = 0; at <= sizeof...(P) && at < ROOM; at++) {
    out[2 * at] = kinds[at];
    out[2 * at + 1] = sizes[at] < 255 ? sizes[at] : 255;
  }
}

template <class Function> struct Words;
template <class R, class... P> struct Words<R (*)(P...)> {
  Word at[sizeof...(P) ? sizeof...(P) : 1];
  __device__ Word operator[](unsigned index) const { return at[index]; }
};

template <class T> __device__ __forceinline__ T unpack(Word word) {
  static_assert(sizeof(T) <= sizeof(Word), "a task's parameter has at most 8 bytes");
  T value;
  memcpy(&value, &word, sizeof(T));
  return value;
}

template <unsigned... INDEX> struct Indexes {};
template <unsigned LEFT, unsigned... INDEX> struct UpTo : UpTo<LEFT - 1, LEFT - 1, INDEX...> {};
template <unsigned... INDEX> struct UpTo<0, INDEX...> { using All = Indexes<INDEX...>; };

template <class Array, class R, class... P, unsigned... INDEX>
__device__ __forceinline__ void call_with(R (*function)(P...), const Array& words, Indexes<INDEX...>) {
  function(unpack<P>(words[INDEX])...);
}

// Gives the number of words that it has taken.
template <class Array, class R, class... P>
__device__ __forceinline__ unsigned call(R (*function)(P...), const Array& words) {
  call_with(function, words, typename UpTo<sizeof...(P)>::All{});
  return sizeof...(P);
}

}  // namespace gpuslice
