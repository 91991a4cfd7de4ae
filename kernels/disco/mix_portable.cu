#include "product_portable.cuh"
// The kernels, which use that Product.
#include "mix.cuh"
