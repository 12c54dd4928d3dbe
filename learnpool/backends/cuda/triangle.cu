// Triangle codes, compiled for each SHARE of the atoms that a thread takes. A warp takes a bin, and
// keeps a patch's distances in its registers, so that the products are read once.

#define EXISTS (j < SHARE - 1 || k < n_channels)

KERNEL prepool_triangle(
    Index n_threads, const float* products, const float* patches, Index length,
    const float* atom_norms, WINDOW_ARGUMENTS, float* out) {
    const Index cell = THREAD / WARP;
    const int lane = threadIdx.x % WARP;
    if (THREAD >= n_threads) return;
    float totals[SHARE] = {};
    over_bin(cell, WINDOW, [&](Index patch, float share) {
        float distances[SHARE], norm = 0, mean = 0;
#pragma unroll
        for (int j = 0, k = lane; j < SHARE; ++j, k += WARP)
            distances[j] = EXISTS ? products[patch * n_channels + k] : 0;
        for (int i = lane; i < length; i += WARP)
            norm += patches[patch * length + i] * patches[patch * length + i];
        norm = lane_sum(norm);
#pragma unroll
        for (int j = 0, k = lane; j < SHARE; ++j, k += WARP)
            // Rounding can leave the square of a zero distance just below zero.
            if (EXISTS)
                mean += distances[j] = sqrtf(fabsf(norm + atom_norms[k] - 2 * distances[j]));
        mean = lane_sum(mean) / n_channels;
#pragma unroll
        for (int j = 0; j < SHARE; ++j) totals[j] += share * fmaxf(0, mean - distances[j]);
    });
#pragma unroll
    for (int j = 0, k = lane; j < SHARE; ++j, k += WARP)
        if (EXISTS) out[cell * n_channels + k] += totals[j];
}
