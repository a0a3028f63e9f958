// accumulators[the lane's accumulator, row] += entries[table, the row's index].lanes[lane], for each table.
// skshap.algorithms.tables.layout describes the arrays of the plan. A chunk's items are blocks of tables.
//
// REGISTER_COUNT   The number of table indices and failure masks that a row holds.

KERNEL look_up_rows(const Tile tile, const TablePlan plan) {
  char* arena = tile.stack_arena;
  Stack<u16, REGISTER_COUNT> registers(arena);
  registers[INDEX_REGISTER_COUNT] = 0;  // The failure mask at a root is empty.
  const i64 first_entry = plan.blocks[0].entry_offset;
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    const Accumulators accumulators(tile, row, *chunk);
    i64 position = plan.blocks[chunk->first_item].first_step;
    const i64 stop_group = plan.blocks[chunk->stop_item].first_group;
    for (i64 group_index = plan.blocks[chunk->first_item].first_group; group_index < stop_group; group_index++) {
      const TableGroup group = plan.groups[group_index];
      const LookupTable* tables = plan.tables + group.first_table;
      for (const i64 stop_step = tables[group.table_count - 1].stop_step; position < stop_step; position++) {
        const IndexStep step = load_record(plan.steps + position);
        const SplitCondition condition = load_record(tile.conditions + step.split);
        const u16 value = registers[step.source];
        const bool goes_first = route_row(condition, tile.features + row, tile.row_stride, tile.category_sets);
        const u16 bit_if_second = goes_first ? 0 : step.bit;
        registers[step.target] = value | bit_if_second;
        if (step.has_sibling) registers[step.target + 1] = value | (bit_if_second ^ step.bit);
      }
      for (int vector = 0; vector < group.vector_count; vector++) {
        TableVector total = {};
        for (const LookupTable* table = tables; table < tables + group.table_count; table++) {
          const i64 offset = table->entry_offset - first_entry + vector * table->entry_count;
          const TableVector entry = plan.entries[offset + registers[table->index_register] / 8];
          UNROLLED(lane, 8) total.lanes[lane] += entry.lanes[lane];
        }
        UNROLLED(lane, 8) {
          const int accumulator = plan.lane_accumulators[group.first_lane + 8 * vector + lane];
          if (accumulator != plan.spare_accumulator) accumulators.add(accumulator, total.lanes[lane]);
        }
      }
    }
    accumulators.flush(*chunk);
  }
}
