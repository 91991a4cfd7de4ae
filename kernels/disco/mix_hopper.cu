#include "product_hopper.cuh"
// The kernels, which use that Product.
#include "mix.cuh"
