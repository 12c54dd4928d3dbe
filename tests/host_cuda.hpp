// Enough of CUDA for a host compiler to build the kernels, and to loop a kernel over its grid.
// It includes next to nothing, because each pooling function's kernels are compiled on their own.
#include <setjmp.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define __ffs __builtin_ffs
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

// The threads of a block that meet at barriers are fibers, which take turns. Switching by _longjmp
// spares swapcontext's system call.
struct Barrier {
    unsigned arrived, round;
};
struct Fiber {
    jmp_buf place;
    bool started, finished;
    unsigned n_exchanges;
    char stack[1 << 16];
};
static thread_local struct {
    Fiber* fibers;
    jmp_buf scheduler;
    void (*run)(void*);
    void* task;
    bool in_fiber, has_waited;
    Barrier whole, warps[32];
    int slots[2][1024];
} block;

static __attribute__((noinline)) void yield() {
    if (!_setjmp(block.fibers[threadIdx.x].place)) _longjmp(block.scheduler, 1);
}

static void work() {
    for (;; yield()) {
        block.run(block.task);
        block.fibers[threadIdx.x].finished = true;
    }
}

static __attribute__((noinline)) void resume(unsigned thread) {
    Fiber& fiber = block.fibers[threadIdx.x = thread];
    if (_setjmp(block.scheduler)) return;
    if (fiber.started) _longjmp(fiber.place, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
    makecontext(&context, work, 0);
    fiber.started = true;
    setcontext(&context);
}

static void wait_at(Barrier& barrier, unsigned n_threads) {
    if (!block.in_fiber) __builtin_trap();
    block.has_waited = true;
    const unsigned round = barrier.round;
    if (++barrier.arrived == n_threads) barrier.arrived = 0, ++barrier.round;
    while (barrier.round == round) yield();
}

static void __syncthreads() { wait_at(block.whole, blockDim.x); }

// Return what each lane of the warp has offered.
template <typename T>
const T* exchange(T value) {
    const unsigned thread = threadIdx.x;
    T* slots = (T*)block.slots[block.fibers[thread].n_exchanges++ % 2];
    slots[thread] = value;
    wait_at(block.warps[thread / 32], 32);
    return slots + thread / 32 * 32;
}

template <typename T>
T __shfl_sync(unsigned, T value, int lane) { return exchange(value)[lane]; }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) { return exchange(value)[threadIdx.x % 32 ^ mask]; }

static unsigned __ballot_sync(unsigned, int vote) {
    const int* votes = exchange(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= (unsigned)(votes[lane] != 0) << lane;
    return bits;
}

// If a warp's first thread meets no barrier, the others need no fibers.
static void run_block() {
    if (!block.fibers) block.fibers = (Fiber*)__builtin_calloc(blockDim.x, sizeof(Fiber));
    bool running = false;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        Fiber& fiber = block.fibers[threadIdx.x = thread];
        fiber.finished = false, fiber.n_exchanges = 0;
        block.in_fiber = thread % 32 == 0;
        if (block.in_fiber) block.has_waited = false, resume(thread);
        else if (block.has_waited) running = true;
        else block.run(block.task), fiber.finished = true;
    }
    for (block.in_fiber = true; running;) {
        running = false;
        for (unsigned thread = blockDim.x; thread-- > 0;)
            if (!block.fibers[thread].finished) running = true, resume(thread);
    }
}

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
    auto task = [=] { call(kernel, arguments, std::index_sequence_for<Arguments...>{}); };
    block.task = &task, block.run = [](void* each) { (*(decltype(task)*)each)(); };
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) run_block();
}

#define EXPORT(name)                                                                     \
    extern "C" void launch_##name(unsigned blocks, unsigned threads, void** arguments) { \
        launch(name, blocks, threads, arguments);                                        \
    }                                                                                    \
    extern "C" const char* signature_##name() { return signature(name); }
