"""Runs the CUDA back end without a GPU: the same kernel source, compiled for the host by g++.

The threads of a block run one after another. In a kernel with barriers they are coroutines that yield at each barrier.
"""

import contextlib
import ctypes
import hashlib
import os
import subprocess
import threading

import numpy as np

PRELUDE = """
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>
#include <ucontext.h>
using std::fabs; using std::llrint;
struct Dim { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static thread_local Dim blockIdx, threadIdx, gridDim;
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local
template <class T> static T __ldg(const T* address) { return *address; }
static int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
static thread_local ucontext_t scheduler, threads[128];
static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }
template <class T> static void atomicAdd(T* sum, T term) { *sum += term; }
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clz __builtin_clz
"""
LAUNCHER = """
thread_local RowVector shared_memory[8192];
static thread_local char** arguments;
static thread_local int running_count;
template <class T> T read_argument(const char* bytes) { T value; std::memcpy(&value, bytes, sizeof(T)); return value; }
template <class... A, size_t... I> void call_kernel(void (*kernel)(A...), std::index_sequence<I...>) {
  kernel(read_argument<A>(arguments[I])...);
}
template <class... A> constexpr auto list_arguments(void (*)(A...)) { return std::index_sequence_for<A...>{}; }
template <class... A> std::vector<size_t> list_sizes(void (*)(A...)) { return {sizeof(A)...}; }
static void run_thread() { call_kernel(KERNEL_NAME, list_arguments(KERNEL_NAME)), running_count--; }
#define FOR_EACH_THREAD for (threadIdx.x = 0; threadIdx.x < THREADS_PER_BLOCK; threadIdx.x++)

extern "C" const char* run_grid(char** pointers, const size_t* sizes, unsigned count, unsigned width, unsigned height) {
  if (std::vector<size_t>(sizes, sizes + count) != list_sizes(KERNEL_NAME)) return "the arguments do not match";
  constexpr size_t STACK_BYTES = 1 << 17;
  static thread_local std::vector<char> stacks(HAS_BARRIERS * THREADS_PER_BLOCK * STACK_BYTES);
  arguments = pointers, gridDim = {width, height};
  for (blockIdx.y = 0; blockIdx.y < height; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < width; blockIdx.x++) {
      running_count = THREADS_PER_BLOCK;
      FOR_EACH_THREAD {
        if (!HAS_BARRIERS) { run_thread(); continue; }
        ucontext_t& thread = threads[threadIdx.x];
        getcontext(&thread);
        thread.uc_stack = {&stacks[threadIdx.x * STACK_BYTES], 0, STACK_BYTES}, thread.uc_link = &scheduler;
        makecontext(&thread, run_thread, 0);
      }
      while (running_count == THREADS_PER_BLOCK) FOR_EACH_THREAD swapcontext(&scheduler, &threads[threadIdx.x]);
      if (running_count) return "some threads returned while others waited at a barrier";
    }
  return nullptr;
}
"""
COMPILER_FLAGS = ["-std=c++17", "-Og", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-gnu-unique", "-w"]


class HostRuntime:
    """Has the methods of `CudaRuntime` that host input needs. Compiled kernels are cached in `cache_directory`."""

    xp = np
    multiprocessor_count = 2
    float64_slowdown = 2

    def __init__(self, cache_directory, use_address_sanitizer=False):
        self.cache_directory = cache_directory
        self.flags = COMPILER_FLAGS + ["-fsanitize=address", "-g"] * use_address_sanitizer
        self.libraries = {}
        self.lock = threading.Lock()

    def check_usable(self):
        pass

    def get_worker_stream(self):
        return None

    def get_caller_stream(self):
        return None

    def activate(self, stream):
        return contextlib.nullcontext()

    def get_free_bytes(self):
        return 2**30

    def synchronize(self):
        pass

    def upload_bytes(self, array):
        target = np.empty(max(array.nbytes, 1), np.uint8)
        assert array.nbytes < 16 or target.ctypes.data % 16 == 0
        ctypes.memmove(target.ctypes.data, array.ctypes.data, array.nbytes)
        return target

    def start_upload(self, matrix):
        return matrix.copy(), matrix

    def download(self, matrix):
        return matrix

    def launch(self, variant, grid, shared_bytes, *arguments):
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16 and shared_bytes <= 48 * 2**10
        pointers = (ctypes.c_char_p * len(arguments))(*[packed.data for packed in arguments])
        sizes = (ctypes.c_size_t * len(arguments))(*[len(packed.data) for packed in arguments])
        with self.lock:
            if variant not in self.libraries:
                self.libraries[variant] = self.compile_library(variant)
        assert self.libraries[variant].run_grid(pointers, sizes, len(arguments), *grid) is None

    def compile_library(self, variant):
        kernel_source = variant.generate_source()
        has_barriers = int("__syncthreads" in kernel_source)
        macros = f"#define KERNEL_NAME {variant.kernel.name}\n#define HAS_BARRIERS {has_barriers}"
        source = PRELUDE + kernel_source + macros + LAUNCHER
        path = self.cache_directory / f"{hashlib.sha256(f'{self.flags}{source}'.encode()).hexdigest()[:20]}.so"
        if not path.exists():
            temporary_path = path.with_suffix(f".{os.getpid()}")
            command = ["g++", *self.flags, "-x", "c++", "-", "-o", temporary_path]
            subprocess.run(command, input=source.encode(), check=True, env={**os.environ, "LD_PRELOAD": ""})
            temporary_path.replace(path)
        library = ctypes.CDLL(str(path))
        library.run_grid.restype = ctypes.c_char_p
        return library
