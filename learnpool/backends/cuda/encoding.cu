// From images to codes.

// The offset of a patch's first pixel. There are fewer than 2^31 patches in a block.
__device__ inline Index patch_start(
    int patch, Index height, Index width, Index bands, Index tall, Index wide, Index stride) {
    const int n_rows = (int)(height - tall) / (int)stride + 1;
    const int n_cols = (int)(width - wide) / (int)stride + 1;
    const int col = patch % n_cols, row = patch / n_cols % n_rows, image = patch / n_cols / n_rows;
    return ((image * height + row * stride) * width + col * stride) * bands;
}

KERNEL patch_moments(
    Index n_threads, const float* images, Index height, Index width, Index bands, Index tall,
    Index wide, Index stride, float regulariser, float* means, float* gains) {
    THREAD_OR_RETURN(patch);
    const float* pixels = images + patch_start(patch, height, width, bands, tall, wide, stride);
    const int run = wide * bands, length = run * tall;
    float total = 0, squares = 0;
    for (int line = 0; line < tall; ++line)
        for (int i = 0; i < run; ++i) total += pixels[line * width * bands + i];
    const float mean = total / length;
    for (int line = 0; line < tall; ++line)
        for (int i = 0; i < run; ++i) {
            const float deviation = pixels[line * width * bands + i] - mean;
            squares += deviation * deviation;
        }
    means[patch] = mean;
    gains[patch] = 1.0f / sqrtf(squares / (length - 1) + regulariser);
}

KERNEL normalised_patches(
    Index n_threads, const float* images, Index height, Index width, Index bands, Index tall,
    Index wide, Index stride, const float* means, const float* gains, const float* centre,
    float* out) {
    THREAD_OR_RETURN(t);
    const int run = wide * bands, length = run * tall;
    const int patch = t / length, i = t % length;
    const float* pixels = images + patch_start(patch, height, width, bands, tall, wide, stride);
    out[t] = (pixels[i / run * width * bands + i % run] - means[patch]) * gains[patch] - centre[i];
}

// Sum code(patch, channel) over the bin of output element t.
template <typename Code>
__device__ inline float bin_sum(Index t, Window w, Code code) {
    const int k = t % w.n_channels;
    float total = 0;
    over_bin(t / w.n_channels, w, [&](Index patch, float share) { total += share * code(patch, k); });
    return total;
}

KERNEL prepool(Index n_threads, const float* codes, WINDOW_ARGUMENTS, float* out) {
    THREAD_OR_RETURN(t);
    out[t] += bin_sum(t, WINDOW, [=](Index patch, int k) { return codes[patch * n_channels + k]; });
}

KERNEL prepool_rectified(
    Index n_threads, const float* codes, Index n_atoms, float threshold, Index power,
    WINDOW_ARGUMENTS, float* out) {
    THREAD_OR_RETURN(t);
    out[t] += bin_sum(t, WINDOW, [=](Index patch, int k) {
        const float code = codes[patch * n_atoms + k % (int)n_atoms];
        const float value = fmaxf(0, (k < n_atoms ? code : -code) - threshold);
        const float square = value * value;
        return power == 1 ? value : power == 2 ? square : square * square;
    });
}

KERNEL prepool_labels(Index n_threads, const Index* labels, WINDOW_ARGUMENTS, float* out) {
    THREAD_OR_RETURN(t);
    out[t] += bin_sum(t, WINDOW, [=](Index patch, int k) { return (float)(labels[patch] == k); });
}

KERNEL bin_maxima(
    Index n_threads, const float* maps, Index height, Index width, const Index* row_bins,
    const Index* col_bins, Index n_rows, Index n_cols, float* out) {
    THREAD_OR_RETURN(t);
    const Index f = t / n_cols / n_rows;
    const Index *rows = row_bins + 2 * (t / n_cols), *cols = col_bins + 2 * (f * n_cols + t % n_cols);
    float best = -3e38f;
    for (Index y = rows[0]; y < rows[1]; ++y)
        for (Index x = cols[0]; x < cols[1]; ++x)
            best = fmaxf(best, maps[(f * height + y) * width + x]);
    out[t] = best;
}

KERNEL round_codes(
    Index n_threads, const float* maps, const float* floors, const float* gains, Index n_channels,
    unsigned char* out) {
    THREAD_OR_RETURN(t);
    const int k = t % n_channels;
    out[t] = (unsigned char)fminf(sqrtf(fmaxf(0, (maps[t] - floors[k]) * gains[k])) + 0.5f, 255);
}

// A run of `lanes` threads takes a patch. Of equally near atoms, the first wins.
KERNEL nearest(
    Index n_threads, Index lanes, const float* products, const float* half_norms, Index n_atoms,
    Index* labels) {
    const Index patch = THREAD / lanes;
    const int lane = threadIdx.x % lanes;
    float top = -3e38f;
    int best = 0;
    for (int k = lane; k < n_atoms && THREAD < n_threads; k += lanes) {
        const float score = products[patch * n_atoms + k] - half_norms[k];
        if (score > top) top = score, best = k;
    }
    for (int step = lanes / 2; step; step /= 2) {
        const float score = __shfl_xor_sync(WHOLE_WARP, top, step);
        const int k = __shfl_xor_sync(WHOLE_WARP, best, step);
        if (score > top || (score == top && k < best)) top = score, best = k;
    }
    if (!lane && THREAD < n_threads) labels[patch] = best;
}

// `order` sorts the labels, and a part is the rows of one label.
KERNEL sum_by_label(
    Index, const float* rows, Index n, Index width, const Index* labels, const Index* order,
    const float* weights, float* out) {
    const Columns c(width);
    Index start = 0, stop = n;
    while (start < stop) {
        const Index middle = (start + stop) / 2;
        if (labels[order[middle]] < c.part) start = middle + 1;
        else stop = middle;
    }
    float total = 0, unused = 0;
    for (Index i = start + c.lane; c.exists && i < n && labels[order[i]] == c.part; i += LANES)
        total += weights[order[i]] * rows[order[i] * width + c.column];
    c.total(total, unused);
    if (c.exists && !c.lane) out[c.part * width + c.column] = total;
}
