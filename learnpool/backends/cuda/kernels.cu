// The GPU's kernels. `Backend` in base.py documents what each computes.
//
// A thread computes one element of the output, with channels innermost so that a warp reads
// neighbouring addresses. There are no barriers, shared memory or atomics: results repeat exactly,
// and the tests can run this file on the host. Arrays are contiguous. Every integer argument is 64
// bits wide, because a code store has more than 2^32 elements. cuda.py defines the constants.

typedef long long Index;

#define KERNEL extern "C" __global__ void
#define THREAD_OR_RETURN(name)                                        \
    const Index name = (Index)blockIdx.x * blockDim.x + threadIdx.x; \
    if (name >= n_threads) return

// ---- Encoding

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

// Rounding can leave the square of a zero distance just below zero.
__device__ inline float distance(float patch_norm, float atom_norm, float product) {
    return sqrtf(fabsf(patch_norm + atom_norm - 2 * product));
}

// Each of a patch's LANES threads sums every LANES-th term, and cuda.py adds the lanes up.
KERNEL lane_squares(Index n_threads, const float* patches, Index length, float* out) {
    THREAD_OR_RETURN(t);
    const float* patch = patches + t / LANES * length;
    float total = 0;
    for (int i = t % LANES; i < length; i += LANES) total += patch[i] * patch[i];
    out[t] = total;
}

KERNEL lane_distances(
    Index n_threads, const float* products, const float* patch_norms, const float* atom_norms,
    Index n_atoms, float* out) {
    THREAD_OR_RETURN(t);
    const Index patch = t / LANES;
    float total = 0;
    for (int k = t % LANES; k < n_atoms; k += LANES)
        total += distance(patch_norms[patch], atom_norms[k], products[patch * n_atoms + k]);
    out[t] = total / n_atoms;
}

// The share of a position that lies in a bin.
__device__ inline float overlap(int position, int bin, int n_positions, int n_bins) {
    const int start = max(position * n_bins, bin * n_positions);
    const int stop = min((position + 1) * n_bins, (bin + 1) * n_positions);
    return (float)(stop - start) / n_bins;
}

struct Window {
    int first_row, rows, n_rows, n_cols, row_bins, col_bins, n_channels;
};

// Sum code(patch, channel) over the bin of output element t.
template <typename Code>
__device__ inline float bin_sum(Index t, Window w, Code code) {
    const int k = t % w.n_channels, cell = t / w.n_channels;
    const int col_bin = cell % w.col_bins, row_bin = cell / w.col_bins % w.row_bins;
    const Index image = cell / w.col_bins / w.row_bins;
    const int top = max(row_bin * w.n_rows / w.row_bins, w.first_row);
    const int bottom =
        min(((row_bin + 1) * w.n_rows + w.row_bins - 1) / w.row_bins, w.first_row + w.rows);
    const int left = col_bin * w.n_cols / w.col_bins;
    const int right = ((col_bin + 1) * w.n_cols + w.col_bins - 1) / w.col_bins;
    float total = 0;
    for (int row = top; row < bottom; ++row) {
        float line = 0;
        for (int col = left; col < right; ++col)
            line += overlap(col, col_bin, w.n_cols, w.col_bins) *
                    code((image * w.rows + row - w.first_row) * w.n_cols + col, k);
        total += overlap(row, row_bin, w.n_rows, w.row_bins) * line;
    }
    return total;
}

#define WINDOW_ARGUMENTS                                                                     \
    Index first_row, Index rows, Index n_rows, Index n_cols, Index row_bins, Index col_bins, \
        Index n_channels
#define WINDOW                                                                          \
    Window {                                                                            \
        (int)first_row, (int)rows, (int)n_rows, (int)n_cols, (int)row_bins, (int)col_bins, \
            (int)n_channels                                                             \
    }

KERNEL prepool(Index n_threads, const float* codes, WINDOW_ARGUMENTS, float* out) {
    THREAD_OR_RETURN(t);
    out[t] += bin_sum(t, WINDOW, [=](Index patch, int k) { return codes[patch * n_channels + k]; });
}

KERNEL prepool_triangle(
    Index n_threads, const float* products, const float* patch_norms, const float* atom_norms,
    const float* means, WINDOW_ARGUMENTS, float* out) {
    THREAD_OR_RETURN(t);
    out[t] += bin_sum(t, WINDOW, [=](Index patch, int k) {
        const float product = products[patch * n_channels + k];
        return fmaxf(0, means[patch] - distance(patch_norms[patch], atom_norms[k], product));
    });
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

// ---- Sparse codes. A thread solves one patch, and arrays have the patches innermost.

#define AT(array, row) array[(row) * n_threads + t]

KERNEL lasso(
    Index n_threads, float* residuals, const float* gram, Index n_atoms, float threshold,
    float tolerance, Index max_sweeps, float* codes) {
    THREAD_OR_RETURN(t);
    for (Index sweep = 0; sweep < max_sweeps; ++sweep) {
        float largest = 0;
        for (Index k = 0; k < n_atoms; ++k) {
            const float norm = gram[k * n_atoms + k], pull = AT(residuals, k) + norm * AT(codes, k);
            const float shrunk = copysignf(fmaxf(fabsf(pull) - threshold, 0), pull);
            const float value = shrunk / fmaxf(norm, LEAST_PIVOT), change = value - AT(codes, k);
            if (change == 0) continue;
            AT(codes, k) = value;
            for (Index m = 0; m < n_atoms; ++m) AT(residuals, m) -= change * gram[k * n_atoms + m];
            largest = fmaxf(largest, fabsf(change));
        }
        if (largest <= tolerance) break;
    }
}

// Row j of `basis` holds the atoms' products with the j-th orthonormalised choice.
KERNEL matching_pursuit(
    Index n_threads, float* residuals, const float* gram, Index n_atoms, Index n_nonzero,
    float* basis, float* steps, int* chosen, float* out) {
    THREAD_OR_RETURN(t);
    Index j = 0;
    for (; j < n_nonzero; ++j) {
        Index best = 0;
        float top = 0;
        for (Index k = 0; k < n_atoms; ++k) {
            const float norm = sqrtf(fmaxf(gram[k * n_atoms + k], LEAST_PIVOT));
            const float score = fabsf(AT(residuals, k)) / norm;
            if (score > top) top = score, best = k;
        }
        for (Index k = 0; k < n_atoms; ++k) {
            float product = gram[best * n_atoms + k];
            for (Index m = 0; m < j; ++m)
                product -= AT(basis, m * n_atoms + best) * AT(basis, m * n_atoms + k);
            AT(basis, j * n_atoms + k) = product;
        }
        const float pivot = AT(basis, j * n_atoms + best);
        if (pivot <= LEAST_PIVOT * gram[best * n_atoms + best]) break;
        const float gain = 1.0f / sqrtf(pivot), step = AT(residuals, best) * gain;
        AT(chosen, j) = best;
        AT(steps, j) = step;
        for (Index k = 0; k < n_atoms; ++k)
            AT(residuals, k) -= step * (AT(basis, j * n_atoms + k) *= gain);
    }
    for (const Index n_chosen = j; j-- > 0;) {
        for (Index m = j + 1; m < n_chosen; ++m)
            AT(steps, j) -= AT(basis, j * n_atoms + AT(chosen, m)) * AT(steps, m);
        AT(steps, j) /= AT(basis, j * n_atoms + AT(chosen, j));
        out[t * n_atoms + AT(chosen, j)] = AT(steps, j);
    }
}

// ---- Regions

__device__ inline float decode(const void* codes, Index rounded, Index at, float floor) {
    if (!rounded) return ((const float*)codes)[at] - floor;
    const float root = ((const unsigned char*)codes)[at];
    return root * root;
}

// Keeping images and summing positions pools; keeping positions and summing images is the
// gradient. A thread serves REGION_TILE regions, so that it reads each code once for all of them.
KERNEL contract(
    Index n_threads, const void* codes, Index rounded, const Index* rows, const float* floors,
    const float* gains, Index n_images, Index n_positions, Index n_regions, Index n_channels,
    Index keep_images, const float* factor, float* out) {
    THREAD_OR_RETURN(t);
    const Index n_kept = keep_images ? n_images : n_positions;
    const Index n_summed = keep_images ? n_positions : n_images;
    const Index k = t % n_channels, a = t / n_channels % n_kept;
    const Index first = t / n_channels / n_kept * REGION_TILE;
    const float floor = floors[k];
    float totals[REGION_TILE] = {};
#pragma unroll 4
    for (Index b = 0; b < n_summed; ++b) {
        const Index cell = keep_images ? rows[a] * n_positions + b : rows[b] * n_positions + a;
        const float code = decode(codes, rounded, cell * n_channels + k, floor);
#pragma unroll
        for (int l = 0; l < REGION_TILE; ++l)
            if (first + l < n_regions)
                totals[l] += code * factor[(b * n_regions + first + l) * n_channels + k];
    }
#pragma unroll
    for (int l = 0; l < REGION_TILE; ++l)
        if (first + l < n_regions)
            out[(a * n_regions + first + l) * n_channels + k] = totals[l] * gains[k];
}

// ---- Augmentation

KERNEL rearrange(
    Index n_threads, const void* codes, Index rounded, const Index* rows, Index n_rows,
    Index n_cols, Index n_channels, const Index* moves, Index half, Index n_blocks,
    const void* blank, void* out) {
    THREAD_OR_RETURN(t);
    const int k = t % n_channels, cell = t / n_channels % (n_rows * n_cols);
    const int row = cell / n_cols, col = cell % n_cols;
    const Index image = t / n_channels / (n_rows * n_cols), *move = moves + 7 * image;
    const int y = min(max(row - (int)move[1], 0), (int)n_rows - 1);
    const int x = min(max(col - (int)move[2], 0), (int)n_cols - 1);
    const bool swapped = move[0] && k < 2 * n_blocks * half;
    const bool masked = move[3] <= row && row < move[5] && move[4] <= col && col < move[6];
    const Index source = (rows[image] * n_rows + y) * n_cols + (move[0] ? n_cols - 1 - x : x);
    const Index at =
        masked ? k : source * n_channels + (swapped ? (k / half ^ 1) * half + k % half : k);
    const void* from = masked ? blank : codes;
    if (rounded)
        ((unsigned char*)out)[t] = ((const unsigned char*)from)[at];
    else
        ((float*)out)[t] = ((const float*)from)[at];
}

// ---- Scaling and updates

__device__ inline float nth_root(float x, Index root) {
    return root == 4 ? sqrtf(sqrtf(x)) : root == 2 ? sqrtf(x) : x;
}

__device__ inline float signed_root(float a, Index root) {
    if (root == 1) return a;
    return copysignf(nth_root(fabsf(a) + ROOT_OFFSET, root) - nth_root(ROOT_OFFSET, root), a);
}

KERNEL feature_moments(
    Index n_threads, const float* pooled, Index n_images, Index root, float* mean, float* scale) {
    THREAD_OR_RETURN(f);
    // Moments about the first image do not cancel when a feature is nearly constant.
    const float first = signed_root(pooled[f], root);
    float total = 0, squares = 0;
#pragma unroll 8
    for (Index i = 0; i < n_images; ++i) {
        const float deviation = signed_root(pooled[i * n_threads + f], root) - first;
        total += deviation;
        squares += deviation * deviation;
    }
    const float shift = total / n_images;
    mean[f] = first + shift;
    scale[f] = 1.0f / sqrtf(fmaxf(squares / n_images - shift * shift, 0) + VARIANCE_OFFSET);
}

KERNEL standardise(
    Index n_threads, float* values, Index width, Index root, const float* mean,
    const float* scale) {
    THREAD_OR_RETURN(t);
    values[t] = (signed_root(values[t], root) - mean[t % width]) * scale[t % width];
}

// The parts of the gradient that flow through a batch's own mean and standard deviation.
KERNEL moment_gradients(
    Index n_threads, const float* features, const float* upstream, Index n_images,
    float* through_mean, float* through_scale) {
    THREAD_OR_RETURN(f);
    float total = 0, product = 0;
#pragma unroll 8
    for (Index i = 0; i < n_images; ++i) {
        total += upstream[i * n_threads + f];
        product += upstream[i * n_threads + f] * features[i * n_threads + f];
    }
    through_mean[f] = total / n_images;
    through_scale[f] = product / n_images;
}

KERNEL standardise_gradient(
    Index n_threads, const float* features, float* gradient, Index width, Index root,
    const float* mean, const float* scale, const float* through_mean, const float* through_scale) {
    THREAD_OR_RETURN(t);
    const Index f = t % width;
    const float g = (gradient[t] - through_mean[f] - features[t] * through_scale[f]) * scale[f];
    const float centred = scale[f] ? features[t] / scale[f] : 0;
    const float r = fabsf(centred + mean[f]) + nth_root(ROOT_OFFSET, root);
    gradient[t] = root == 4 ? g / (4 * r * r * r) : root == 2 ? g / (2 * r) : g;
}

KERNEL momentum_step(
    Index n_threads, float* value, float* velocity, const float* direction, float momentum,
    const float* rates, Index n_groups, Index inner, float lower, float upper) {
    THREAD_OR_RETURN(t);
    velocity[t] = direction[t] + momentum * (velocity[t] - direction[t]);
    const float moved = value[t] - rates[t / inner % n_groups] * velocity[t];
    value[t] = moved < lower ? lower : moved > upper ? upper : moved;
}
