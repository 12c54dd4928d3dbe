// Sparse codes.

// A warp solves a patch. Its lanes try the next 32 atoms at once, and the first that moves is taken.
KERNEL lasso(
    Index n_threads, float* residuals, const float* gram, const float* norms, Index n_atoms,
    float threshold, float tolerance, Index max_sweeps, float* codes) {
    THREAD_OR_RETURN(t);
    const int lane = t % WARP;
    residuals += t / WARP * n_atoms, codes += t / WARP * n_atoms;
    for (Index sweep = 0; sweep < max_sweeps; ++sweep) {
        float largest = 0;
        for (int first = 0; first < n_atoms; first += WARP) {
            const int k = first + lane;
            const float norm = k < n_atoms ? norms[k] : 0, code = k < n_atoms ? codes[k] : 0;
            for (int next = 0;;) {
                const float pull = k < n_atoms ? residuals[k] + norm * code : 0;
                const float shrunk = copysignf(fmaxf(fabsf(pull) - threshold, 0), pull);
                const float value = shrunk ? shrunk / fmaxf(norm, LEAST_PIVOT) : 0;
                next = __ffs(__ballot_sync(WHOLE_WARP, lane >= next && value != code));
                if (!next) break;
                if (lane == next - 1) codes[k] = value;
                const float change = __shfl_sync(WHOLE_WARP, value - code, next - 1);
                const float* row = gram + (first + next - 1) * n_atoms;
                for (int m = lane; m < n_atoms; m += WARP) residuals[m] -= change * row[m];
                largest = fmaxf(largest, fabsf(change));
            }
        }
        if (largest <= tolerance) break;
    }
}

// A thread solves a patch, and arrays have the patches innermost.
#define AT(array, row) array[(row) * n_threads + t]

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
