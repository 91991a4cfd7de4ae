// A query sees only its own document, and each head has a bias for each distance.
struct Hooks {
  // A position is negative if a sequence has more queries than keys.
  static __device__ int document(const Call& call, Site at, int position) {
    return call.document[at.sequence * call.S + max(position, 0)];
  }

  static __device__ float score(const Call& call, Site at, float s) {
    const int distance = min(abs(at.position - at.key), static_cast<int>(call.DISTANCES) - 1);
    return s + call.bias[at.head * call.DISTANCES + distance];
  }

  static __device__ bool visible(const Call& call, Site at) {
    return document(call, at, at.position) == document(call, at, at.key);
  }

  // Documents ascend, so a tile's corners decide for all of it.
  static __device__ Cover cover(const Call& call, Site first, Site last) {
    const int top = document(call, first, first.position), bottom = document(call, last, last.position);
    const int left = document(call, first, first.key), right = document(call, last, last.key);
    if (right < top || left > bottom) return Cover::none;
    return min(top, left) == max(bottom, right) ? Cover::all : Cover::some;
  }
};
