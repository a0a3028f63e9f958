// The quadrature traversal of skshap.algorithms.quadrature. With s the row's routing residual at a split:
//   p = z + s * a(t)
//   down:  D_first = D p,  D_second = D (1 - p)
//   up:    U = U_second + p (U_first - U_second)
//   accumulators[the split's player, row] += s (radau_term + sum over t of D (U_first - U_second) b(t))
// _PLAN_ARGUMENTS in cuda.py gives the shapes. A chunk's items are instructions, and its parameters are the Q points
// of its passes. A block copies a page of instructions, with their conditions and coefficients, to shared memory,
// and then runs it.
//
// MAX_DEPTH          A bound on the number of splits on a path.
// FLAG_WORD          An integer type with a bit for each stack index, if MAX_DEPTH < 32.
// MAX_POINT_COUNT    The largest Q.
// POINT_COUNT_MASK   Bit Q is set if some pass has Q points.

constexpr int PAGE_SIZE = 32;

template <int Q> struct alignas(16) Coefficients : CoefficientHeader {
  REAL probability_coefficient[Q];  // a(t)
  REAL derivative_coefficient[Q];   // b(t)
};
// With interactions, a record continues with the log derivatives for each child.
template <int Q> struct alignas(16) InteractionCoefficients { REAL prefix[HEADER_SIZE + 2 * Q], log_derivative[2][Q]; };
template <int Q> struct PageEntry { Instruction instruction; SplitCondition condition; Coefficients<Q> coefficients; };
// The size is an odd number of 16-byte words, so that threads which fill adjacent entries use different banks.
template <int Q> union PaddedEntry { PageEntry<Q> entry; uint4 words[sizeof(PageEntry<Q>) / 16 | 1]; };

// For each stack index and row: whether the row satisfies all conditions of that edge's player down to the edge.
struct SatisfiedFlags {
#if MAX_DEPTH < 32
  FLAG_WORD bits[ROWS_PER_THREAD];
  DEVICE SatisfiedFlags(char*&) { UNROLLED(r, ROWS_PER_THREAD) bits[r] = 1; }
  DEVICE bool get(u32 stack_index, int r) { return bits[r] & (FLAG_WORD)1 << stack_index; }
  DEVICE void set_children(u32 child_index, int r, bool is_satisfied, bool goes_first) {
    bits[r] &= ~((FLAG_WORD)3 << child_index);
    if (is_satisfied) bits[r] |= goes_first ? (FLAG_WORD)1 << child_index : (FLAG_WORD)2 << child_index;
  }
#else
  Stack<unsigned char, (MAX_DEPTH + 1) * ROWS_PER_THREAD> bits;
  DEVICE SatisfiedFlags(char*& arena) : bits(arena) { UNROLLED(r, ROWS_PER_THREAD) bits[r] = 1; }
  DEVICE bool get(u32 stack_index, int r) {
    return bits[stack_index / 2 * ROWS_PER_THREAD + r] >> (stack_index & 1) & 1;
  }
  DEVICE void set_children(u32 child_index, int r, bool is_satisfied, bool goes_first) {
    bits[child_index / 2 * ROWS_PER_THREAD + r] = !is_satisfied ? 0 : goes_first ? 1 : 2;
  }
#endif
};

// Each depth has a frame with two parts: the split's D, and at a fork its U_first.
typedef Stack<RowVector, MAX_DEPTH * 2 * MAX_POINT_COUNT> Frames;
constexpr int FRAME_DOWN = 0, FRAME_FIRST_UP = 1;

// What a thread uses for one chunk, whatever its number of points.
struct ThreadState {
  const Tile& tile;
  const QuadraturePlan& plan;
  const REAL* __restrict__ rule;
  const int* __restrict__ row_features;
  const Accumulators& accumulators;
  SatisfiedFlags& satisfied;
  Frames& frames;
};

template <int Q> struct Traversal : ThreadState {
  RowVector current[Q];  // It holds D on the way down, and U on the way up.

  DEVICE RowVector& get_frame(const Instruction& instruction, int part, int q) {
    return frames[((instruction.stack_index & ~1) + part) * Q + q];
  }

  // Routes the rows and returns s. The flags of a terminal split's edges are never read, so they are not set.
  template <bool IS_TERMINAL>
  DEVICE RowVector route_split(const SplitCondition& condition, const Coefficients<Q>& c, u32 stack_index) {
    RowVector s;
    UNROLLED(r, ROWS_PER_THREAD) {
      const bool goes_first =
          route_row(condition, row_features + r * THREADS_PER_BLOCK, accumulators.row_stride, tile.category_sets);
      const bool is_satisfied = satisfied.get(condition.previous_edge_index, r);
      s.rows[r] = !is_satisfied ? 0 : goes_first ? c.first_residual : c.second_residual;
      if (!IS_TERMINAL) satisfied.set_children((stack_index | 1) + 1, r, is_satisfied, goes_first);
    }
    return s;
  }

  // Returns s for a split that has been routed already.
  DEVICE RowVector get_residual(const Coefficients<Q>& c, u32 stack_index) {
    RowVector s;
    const u32 child = (stack_index | 1) + 1;
    UNROLLED(r, ROWS_PER_THREAD)
      s.rows[r] = satisfied.get(child, r) ? c.first_residual : satisfied.get(child + 1, r) ? c.second_residual : 0;
    return s;
  }

  // Adds s * sum of terms * b(t) to the split's accumulator, and that times each log derivative to its pairs'.
  DEVICE void accumulate_split(const Instruction& instruction, u32 accumulator, const Coefficients<Q>& c,
                               const RowVector& s, const RowVector (&terms)[Q]) {
    RowVector total = c.radau_term;
    UNROLLED(q, Q) total = total + terms[q] * c.derivative_coefficient[q];
    accumulators.add(accumulator, total * s);
    if (!HAS_PAIRS) return;
    RowVector scaled_terms[Q], if_failed = 0;
    UNROLLED(q, Q) {
      scaled_terms[q] = terms[q] * c.derivative_coefficient[q] * s;
      if_failed = if_failed + scaled_terms[q] * __ldg(rule + RULE_SIZE * q + RULE_FAILED_DERIVATIVE);
    }
    const auto* records =
        (const InteractionCoefficients<Q>*)(plan.coefficients + instruction.record_offset) - instruction.split;
    const i64 stop = plan.interaction_offsets[instruction.split + 1];
    for (i64 index = plan.interaction_offsets[instruction.split]; index < stop; index++) {
      const InteractionTerm other = plan.interaction_terms[index];
      const REAL* log_derivative = records[other.split].log_derivative[other.stack_index & 1];
      RowVector values = 0;
      UNROLLED(q, Q) values = values + scaled_terms[q] * log_derivative[q];
      UNROLLED(r, ROWS_PER_THREAD) if (!satisfied.get(other.stack_index, r)) values.rows[r] = if_failed.rows[r];
      accumulators.add(other.accumulator, values);
    }
  }

  // Accumulates a terminal split's value, and replaces its D in `values` by its U.
  DEVICE void process_terminal(const PageEntry<Q>& entry, RowVector (&values)[Q]) {
    const SplitCondition condition = load_record(&entry.condition);
    const Coefficients<Q> c = load_record(&entry.coefficients);
    const RowVector s = route_split<true>(condition, c, 0);
    accumulate_split(entry.instruction, condition.accumulator, c, s, values);
    UNROLLED(q, Q) values[q] = c.intercept + s * c.probability_coefficient[q];
  }

  // Finishes a split and its terminal children. Returns the number of entries that they occupy.
  template <int KIND> DEVICE int exit_split(const PaddedEntry<Q>* entries, const Instruction& instruction) {
    constexpr bool is_first_terminal = KIND == TERMINAL_AND_LEAF || KIND == TWO_TERMINALS;
    constexpr bool is_second_terminal = KIND == TWO_TERMINALS || KIND == EXIT_WITH_TERMINAL;
    const SplitCondition condition = load_record(&entries->entry.condition);
    const Coefficients<Q> c = load_record(&entries->entry.coefficients);
    const RowVector s = is_first_terminal ? route_split<false>(condition, c, instruction.stack_index)
                                          : get_residual(c, instruction.stack_index);
    // `first` and `second` hold a terminal child's D, and any other child's U.
    RowVector down[Q], p[Q], first[Q], second[Q];
    UNROLLED(q, Q) {
      down[q] = is_first_terminal ? current[q] : get_frame(instruction, FRAME_DOWN, q);
      p[q] = c.intercept + s * c.probability_coefficient[q];
      if (KIND == EXIT_FORK) {
        first[q] = get_frame(instruction, FRAME_FIRST_UP, q);
        second[q] = current[q];
      } else {
        first[q] = is_first_terminal ? down[q] * p[q] : current[q];
        second[q] = is_second_terminal ? down[q] - down[q] * p[q] : RowVector(c.second_value);
      }
    }
    if (is_first_terminal) process_terminal(entries[1].entry, first);
    if (is_second_terminal) process_terminal(entries[1 + is_first_terminal].entry, second);
    UNROLLED(q, Q) {
      const RowVector difference = first[q] - second[q];
      current[q] = second[q] + p[q] * difference;
      down[q] = down[q] * difference;
    }
    accumulate_split(instruction, condition.accumulator, c, s, down);
    return 1 + is_first_terminal + is_second_terminal;
  }

  // Runs the step that starts at `entries`. Returns the number of entries that it occupies.
  DEVICE int run_step(const PaddedEntry<Q>* entries) {
    const PageEntry<Q>& entry = entries->entry;
    const Instruction instruction = entry.instruction;
    const u32 kind = instruction.kind;
    if (kind == ENTER || kind == ENTER_FORK) {
      const Coefficients<Q> c = load_record(&entry.coefficients);
      const RowVector s = route_split<false>(load_record(&entry.condition), c, instruction.stack_index);
      UNROLLED(q, Q) get_frame(instruction, FRAME_DOWN, q) = current[q];
      UNROLLED(q, Q) current[q] = current[q] * (c.intercept + s * c.probability_coefficient[q]);
    } else if (kind == ENTER_SECOND_CHILD) {
      const Coefficients<Q> c = load_record(&entry.coefficients);
      const RowVector s = get_residual(c, instruction.stack_index);
      UNROLLED(q, Q) get_frame(instruction, FRAME_FIRST_UP, q) = current[q];
      UNROLLED(q, Q) current[q] = get_frame(instruction, FRAME_DOWN, q);
      UNROLLED(q, Q) current[q] = current[q] - current[q] * (c.intercept + s * c.probability_coefficient[q]);
    } else if (kind == TWO_TERMINALS) return exit_split<TWO_TERMINALS>(entries, instruction);
    else if (kind == EXIT_FORK) return exit_split<EXIT_FORK>(entries, instruction);
    else if (kind == TERMINAL_AND_LEAF) return exit_split<TERMINAL_AND_LEAF>(entries, instruction);
    else if (kind == EXIT_WITH_TERMINAL) return exit_split<EXIT_WITH_TERMINAL>(entries, instruction);
    else if (kind == EXIT_WITH_LEAF) return exit_split<EXIT_WITH_LEAF>(entries, instruction);
    else if (kind == START_TREE) {
      UNROLLED(q, Q) current[q] = __ldg(rule + RULE_SIZE * q + RULE_WEIGHT);
    } else {  // In a stump, the sum over t of D * b(t) is one, so the value is s.
      const SplitCondition condition = load_record(&entry.condition);
      accumulators.add(condition.accumulator, route_split<true>(condition, load_record(&entry.coefficients), 0));
    }
    return 1;
  }

  DEVICE void run(const Instruction* __restrict__ instructions, int remaining, PaddedEntry<Q>* page) {
    while (remaining) {
      __syncthreads();
      if (threadIdx.x < PAGE_SIZE && threadIdx.x < remaining) {
        const Instruction instruction = load_record(instructions + threadIdx.x);
        const auto* coefficients = (const Coefficients<Q>*)(plan.coefficients + instruction.record_offset);
        page[threadIdx.x].entry = {instruction, load_record(tile.conditions + instruction.split),
                                   load_record(coefficients)};
      }
      __syncthreads();
      const PaddedEntry<Q>* position = page;
      const PaddedEntry<Q>* stop = page + (remaining > PAGE_SIZE ? PAGE_SIZE - 2 : remaining);  // A step has up to 3.
      while (position < stop) position += run_step(position);
      instructions += position - page;
      remaining -= position - page;
    }
  }
};

// Runs a chunk with the Traversal for its number of points.
template <int Q> DEVICE void dispatch_chunk(const Chunk& chunk, const ThreadState& state, void* page) {
  if constexpr (POINT_COUNT_MASK >> Q & 1)
    if (chunk.parameter_count == Q)
      Traversal<Q>{state}.run(state.plan.instructions + chunk.first_item, chunk.stop_item - chunk.first_item,
                              (PaddedEntry<Q>*)page);
  if constexpr (Q > 1) dispatch_chunk<Q - 1>(chunk, state, page);
}

KERNEL traverse_trees(const Tile tile, const QuadraturePlan plan) {
  __shared__ PaddedEntry<MAX_POINT_COUNT> page[PAGE_SIZE];
  char* arena = tile.stack_arena;
  Frames frames(arena);
  SatisfiedFlags satisfied(arena);
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    const Accumulators accumulators(tile, row, *chunk);
    const REAL* rule = plan.rules + RULE_SIZE * chunk->parameter_offset;
    const ThreadState state{tile, plan, rule, tile.features + row, accumulators, satisfied, frames};
    dispatch_chunk<MAX_POINT_COUNT>(*chunk, state, page);
    accumulators.flush(*chunk);
  }
}
