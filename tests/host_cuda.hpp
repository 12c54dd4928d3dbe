// Enough of CUDA for a host compiler to build kernels.cu, and to loop a kernel over its grid.
#include <algorithm>
#include <math.h>
#include <string>
#include <utility>

#define __global__
#define __device__
using std::max;
using std::min;

struct Coordinate {
    unsigned x;
};
static thread_local Coordinate blockIdx, blockDim, threadIdx;

inline std::string type_name(long long) { return "int64 "; }
inline std::string type_name(float) { return "float32 "; }
inline std::string type_name(const void*) { return "void* "; }
inline std::string type_name(const float*) { return "float32* "; }
inline std::string type_name(const int*) { return "int32* "; }
inline std::string type_name(const long long*) { return "int64* "; }
inline std::string type_name(const unsigned char*) { return "uint8* "; }

template <typename... Arguments>
std::string signature(void (*)(Arguments...)) {
    return (type_name(Arguments{}) + ...);
}

template <typename... Arguments, size_t... I>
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
    extern "C" const char* signature_##name() {                                          \
        static const std::string text = signature(name);                                 \
        return text.c_str();                                                             \
    }
