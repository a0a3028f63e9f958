// This file precedes every kernel. source.py prepends the macros, and the structs that it generates from the NumPy
// dtypes and the argument lists. All threads of a block run the same splits, each for its own rows.
//
// REAL                      The type of the arithmetic.
// ROWS_PER_THREAD           A thread's rows are THREADS_PER_BLOCK apart.
// FIXED_POINT_ONE           The integer that represents 1.0 in an accumulator.
// USE_SHARED_ACCUMULATORS   A thread sums a chunk in shared memory before it adds to global memory.
// USE_STACK_ARENA           Stacks are in Tile::stack_arena instead of local memory.
// HAS_CATEGORIES            The model has categorical splits.
// HAS_PAIRS                 Interactions are requested.

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Reads a record 16 bytes at a time. The compiler would otherwise issue one load per field.
template <class T> DEVICE T load_record(const T* __restrict__ record) {
  static_assert(alignof(T) == 16);
  union { T record; uint4 words[sizeof(T) / 16]; } copy;
  UNROLLED(word, sizeof(T) / 16) copy.words[word] = ((const uint4*)record)[word];
  return copy.record;
}

// `side` is 0 for the first child and 1 for the second. The two fields are adjacent in SplitNode.
DEVICE int get_child(const SplitNode& node, int side) { return (&node.first_child)[side]; }
DEVICE double get_child_value(const SplitNode& node, int side) { return (&node.first_value)[side]; }

// Returns whether a row goes to the first child. `row_features[column * row_stride]` is its quantized feature.
DEVICE bool route_row(const SplitCondition& condition, const int* __restrict__ row_features, u32 row_stride,
                      const u32* __restrict__ category_sets) {
  const int code = __ldg(row_features + (u64)(condition.column & COLUMN_MASK) * row_stride);
  bool goes_left = code <= condition.threshold;
  if (HAS_CATEGORIES && condition.column & CATEGORICAL_FLAG) {
    const int header = 2 * condition.threshold;
    const u32* words = category_sets + category_sets[header];
    goes_left = code >> 5 < (int)category_sets[header + 1] && words[code >> 5] >> (code & 31) & 1;
  }
  return goes_left != (bool)(condition.column & MIRRORED_FLAG);
}

// One scalar for each of a thread's rows.
struct alignas(ROWS_PER_THREAD * sizeof(REAL)) RowVector {
  REAL rows[ROWS_PER_THREAD];
  RowVector() = default;
  DEVICE RowVector(REAL value) { UNROLLED(r, ROWS_PER_THREAD) rows[r] = value; }
};
#define DEFINE_OPERATOR(op)                                          \
  DEVICE RowVector operator op(RowVector a, const RowVector& b) {    \
    UNROLLED(r, ROWS_PER_THREAD) a.rows[r] = a.rows[r] op b.rows[r]; \
    return a;                                                        \
  }
DEFINE_OPERATOR(+) DEFINE_OPERATOR(-) DEFINE_OPERATOR(*)

// A thread's accumulators for one chunk. They reach global memory in 64-bit fixed point, where addition is
// associative, so every run gives the same bits.
struct Accumulators {
  u64* global_sums;
  RowVector* shared_sums;
  u32 row_stride;

  DEVICE Accumulators(const Tile& tile, u32 row, const Chunk& chunk)
      : global_sums(tile.accumulators + row), row_stride(tile.row_stride) {
    extern __shared__ RowVector shared_memory[];
    shared_sums = shared_memory + threadIdx.x - chunk.first_accumulator * THREADS_PER_BLOCK;
    if (USE_SHARED_ACCUMULATORS)
      for (int index = chunk.first_accumulator; index < chunk.stop_accumulator; index++)
        shared_sums[index * THREADS_PER_BLOCK] = 0;
  }

  DEVICE void add_to_global(u32 index, const RowVector& values) const {
    UNROLLED(r, ROWS_PER_THREAD)
      if (values.rows[r] != 0)
        atomicAdd(global_sums + (u64)index * row_stride + r * THREADS_PER_BLOCK,
                  (u64)llrint(values.rows[r] * (REAL)FIXED_POINT_ONE));
  }

  DEVICE void add(u32 index, const RowVector& values) const {
    if (USE_SHARED_ACCUMULATORS)
      shared_sums[index * THREADS_PER_BLOCK] = shared_sums[index * THREADS_PER_BLOCK] + values;
    else
      add_to_global(index, values);
  }

  DEVICE void flush(const Chunk& chunk) const {
    if (USE_SHARED_ACCUMULATORS)
      for (int index = chunk.first_accumulator; index < chunk.stop_accumulator; index++)
        add_to_global(index, shared_sums[index * THREADS_PER_BLOCK]);
  }
};

// A thread's array. In the arena the threads are interleaved, and the constructor advances `arena` past the array.
#if USE_STACK_ARENA
template <class T, int SIZE> struct Stack {
  T* items;
  u64 thread_count;
  DEVICE Stack(char*& arena) : thread_count((u64)gridDim.x * gridDim.y * THREADS_PER_BLOCK) {
    items = (T*)arena + (blockIdx.y * gridDim.x + blockIdx.x) * THREADS_PER_BLOCK + threadIdx.x;
    arena += SIZE * thread_count * sizeof(T);
  }
  DEVICE T& operator[](int index) { return items[index * thread_count]; }
};
#else
template <class T, int SIZE> struct Stack {
  T items[SIZE];
  DEVICE Stack(char*&) {}
  DEVICE T& operator[](int index) { return items[index]; }
};
#endif

// The grid may be smaller than the work, to bound the arena.
#define ROWS_PER_BLOCK (THREADS_PER_BLOCK * ROWS_PER_THREAD)
#define FOR_EACH_ROW_AND_CHUNK(tile, row, chunk)                                                                    \
  for (u32 row = blockIdx.x * ROWS_PER_BLOCK + threadIdx.x; row < tile.row_stride; row += gridDim.x * ROWS_PER_BLOCK) \
    for (const Chunk* chunk = tile.chunks + blockIdx.y; chunk < tile.chunks + tile.chunk_count; chunk += gridDim.y)
