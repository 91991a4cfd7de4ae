__device__ float value(const Call& call, long long i) { return call.x[i]; }
