// Enough of CUDA for a host compiler to build kernels.cu, and to loop a kernel over its grid.
// It includes next to nothing, because each pooling function's kernels are compiled on their own.
#include <utility>

#define __global__
#define __device__
#define copysignf __builtin_copysignf
#define expf __builtin_expf
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
#define fminf __builtin_fminf
#define logf __builtin_logf
#define sqrtf __builtin_sqrtf
inline int max(int a, int b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }

struct Coordinate {
    unsigned x;
};
static thread_local Coordinate blockIdx, blockDim, threadIdx;

inline const char* type_name(long long) { return "int64 "; }
inline const char* type_name(float) { return "float32 "; }
inline const char* type_name(const void*) { return "void* "; }
inline const char* type_name(const float*) { return "float32* "; }
inline const char* type_name(const int*) { return "int32* "; }
inline const char* type_name(const long long*) { return "int64* "; }
inline const char* type_name(const unsigned char*) { return "uint8* "; }

template <typename... Arguments>
const char* signature(void (*)(Arguments...)) {
    static char text[1024];
    text[0] = 0;
    (__builtin_strcat(text, type_name(Arguments{})), ...);
    return text;
}

template <typename... Arguments, std::size_t... I>
void call(void (*kernel)(Arguments...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<Arguments*>(arguments[I])...);
}

// Blocks run backwards, so that a kernel that leans on the order of its threads fails.
template <typename... Arguments>
void launch(void (*kernel)(Arguments...), unsigned blocks, unsigned threads, void** arguments) {
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
            call(kernel, arguments, std::index_sequence_for<Arguments...>{});
}

#define EXPORT(name)                                                                     \
    extern "C" void launch_##name(unsigned blocks, unsigned threads, void** arguments) { \
        launch(name, blocks, threads, arguments);                                        \
    }                                                                                    \
    extern "C" const char* signature_##name() { return signature(name); }
