// Delete the functions that you do not need. `call` has attention's arguments, and those of NAME.json.
struct Hooks {
  // Changes a logit, after the scale, the cap and ALiBi.
  static __device__ float score(const Call& call, Site at, float s) {
    return s - call.decay * static_cast<float>(abs(at.position - at.key));
  }

  // Narrows the built-in mask.
  static __device__ bool visible(const Call& call, Site at) {
    return at.position / call.chunk == at.key / call.chunk;
  }

  // Says what `visible` does with a whole tile, so that the tile can be skipped, or taken without asking.
  static __device__ Cover cover(const Call& call, Site first, Site last) {
    const int top = first.position / call.chunk, bottom = last.position / call.chunk;
    const int left = first.key / call.chunk, right = last.key / call.chunk;
    if (right < top || left > bottom) return Cover::none;
    return min(top, left) == max(bottom, right) ? Cover::all : Cover::some;
  }
};
