// What the GPU's kernels share. `Backend` in base.py documents what each computes, and launch.py
// defines the constants.
//
// Channels are innermost, so that a warp reads neighbouring addresses. There are no atomics, so
// results repeat exactly. Arrays are contiguous. Every integer argument is 64 bits wide, because a
// code store has more than 2^32 elements. The tests also run these files on the host.

typedef long long Index;

#define KERNEL extern "C" __global__ void
#define THREAD ((Index)blockIdx.x * BLOCK + threadIdx.x)
#define THREAD_OR_RETURN(name) \
    const Index name = THREAD; \
    if (name >= n_threads) return
#define WHOLE_WARP 0xffffffffu

// The sum over each run of `lanes` threads, a power of two. The whole warp must call it.
__device__ inline float lane_sum(float value, int lanes = WARP) {
    for (int step = lanes / 2; step; step /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

#define LANES (BLOCK / COLUMNS)

// A block that sums down COLUMNS columns of one part of an array's rows.
struct Columns {
    int lane;
    Index column, part;
    bool exists;

    __device__ Columns(Index width) {
        const unsigned n_strips = (width + COLUMNS - 1) / COLUMNS;
        lane = threadIdx.x / COLUMNS, part = blockIdx.x / n_strips;
        column = (Index)(blockIdx.x % n_strips) * COLUMNS + threadIdx.x % COLUMNS;
        exists = column < width;
    }

    // Give every lane the column's two totals. A kernel may call it once.
    __device__ void total(float& a, float& b) const {
        __shared__ float terms[2][BLOCK];
        terms[0][threadIdx.x] = a, terms[1][threadIdx.x] = b;
        __syncthreads();
        a = b = 0;
        for (int i = threadIdx.x % COLUMNS; i < BLOCK; i += COLUMNS)
            a += terms[0][i], b += terms[1][i];
    }
};

// ---- Pre-pooling

// The share of a position that lies in a bin.
__device__ inline float overlap(int position, int bin, int n_positions, int n_bins) {
    const int start = max(position * n_bins, bin * n_positions);
    const int stop = min((position + 1) * n_bins, (bin + 1) * n_positions);
    return (float)(stop - start) / n_bins;
}

struct Window {
    int first_row, rows, n_rows, n_cols, row_bins, col_bins, n_channels;
};

// Call add(patch, share) for the patches of a bin.
template <typename Add>
__device__ inline void over_bin(int cell, Window w, Add add) {
    const int col_bin = cell % w.col_bins, row_bin = cell / w.col_bins % w.row_bins;
    const Index image = cell / w.col_bins / w.row_bins;
    const int top = max(row_bin * w.n_rows / w.row_bins, w.first_row);
    const int bottom =
        min(((row_bin + 1) * w.n_rows + w.row_bins - 1) / w.row_bins, w.first_row + w.rows);
    const int left = col_bin * w.n_cols / w.col_bins;
    const int right = ((col_bin + 1) * w.n_cols + w.col_bins - 1) / w.col_bins;
    for (int row = top; row < bottom; ++row) {
        const float share = overlap(row, row_bin, w.n_rows, w.row_bins);
        for (int col = left; col < right; ++col)
            add((image * w.rows + row - w.first_row) * w.n_cols + col,
                share * overlap(col, col_bin, w.n_cols, w.col_bins));
    }
}

#define WINDOW_ARGUMENTS                                                                     \
    Index first_row, Index rows, Index n_rows, Index n_cols, Index row_bins, Index col_bins, \
        Index n_channels
#define WINDOW                                                                          \
    Window {                                                                            \
        (int)first_row, (int)rows, (int)n_rows, (int)n_cols, (int)row_bins, (int)col_bins, \
            (int)n_channels                                                             \
    }
