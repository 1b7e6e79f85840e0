/* Line number programs (DWARF 5, 6.2). */
#include "unit.h"

enum { DW_LNCT_path = 1, DW_LNCT_directory_index };
enum { DW_LNE_end_sequence = 1, DW_LNE_set_address, DW_LNE_set_discriminator = 4 };
enum {
    DW_LNS_extended,
    DW_LNS_copy,
    DW_LNS_advance_pc,
    DW_LNS_advance_line,
    DW_LNS_set_file,
    DW_LNS_set_column,
    DW_LNS_negate_stmt,
    DW_LNS_const_add_pc = 8,
    DW_LNS_fixed_advance_pc,
    DW_LNS_set_prologue_end,
};

struct program {
    struct ug_header header; /* the version and the offset size, for reading forms */
    struct ug_cursor paths, code;
    const uint8_t *operand_counts;
    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    bool default_is_stmt;
};

struct lines {
    const struct ug_row *rows;
    const struct ug_pair *sequences; /* sorted by first address; first row << 32 | last row */
    size_t row_count, sequence_count;
};

static struct program read_program(struct ug_task *task, const struct ug_unit *unit)
{
    struct program program = {0};
    struct ug_cursor section = ug_seek(task, &unit->file->sections[UG_LINE], unit->stmt_list);
    program.code = ug_contribution(&section, &program.header.offset_size);
    uint16_t version = program.header.version = ug_fixed(&program.code, 2);
    ug_require(&program.code, 2 <= version && version <= 5, "a line table's version is not 2 to 5");
    ug_take(&program.code, version == 5 ? 2 : 0); /* the sizes of an address and a segment selector */
    struct ug_cursor header = ug_split(&program.code, ug_fixed(&program.code, program.header.offset_size));
    program.instruction_size = ug_fixed(&header, 1);
    ug_take(&header, version >= 4); /* operations in an instruction, which only VLIW machines vary */
    program.default_is_stmt = ug_fixed(&header, 1);
    program.line_base = ug_fixed(&header, 1);
    program.line_range = ug_fixed(&header, 1);
    program.opcode_base = ug_fixed(&header, 1);
    ug_require(&header, program.line_range && program.opcode_base, "a line table's opcodes have no range");
    program.operand_counts = ug_take(&header, program.opcode_base - 1);
    program.paths = header;
    return program;
}

static void add_path(struct ug_task *task, struct ug_bytes name, int64_t directory)
{
    UG_PUSH(task, &task->results, struct ug_path) = (struct ug_path){name, directory};
}

static void read_described_paths(struct program *program, const struct ug_unit *unit, bool are_files)
{
    struct ug_cursor *cursor = &program->paths;
    struct ug_spec columns[UINT8_MAX];
    size_t column_count = ug_fixed(cursor, 1);
    for (size_t i = 0; i < column_count; i++) {
        uint64_t content = ug_uleb(cursor);
        bool known = ug_describe_form(&columns[i], ug_uleb(cursor), &program->header);
        ug_require(cursor, known && columns[i].layout, "a list of paths has an unknown form");
        columns[i].name = content <= DW_LNCT_directory_index ? content : 0;
    }
    uint64_t count = ug_uleb(cursor);
    ug_require(cursor, column_count || !count, "a list of paths has no columns");
    while (count--) {
        struct ug_bytes name = {0};
        uint32_t directory = 0;
        for (size_t i = 0; i < column_count; i++) {
            struct ug_value value = ug_read_value(cursor, &program->header, &columns[i]);
            if (columns[i].name == DW_LNCT_path)
                name = ug_text(cursor->task, unit, &value);
            else if (columns[i].name == DW_LNCT_directory_index)
                directory = value.number;
        }
        add_path(cursor->task, name, are_files ? (int64_t)directory : -1);
    }
}

static void read_plain_paths(struct ug_cursor *cursor, bool are_files)
{
    add_path(cursor->task, (struct ug_bytes){0}, are_files ? 0 : -1);
    for (struct ug_bytes name; (name = ug_string(cursor)).size;) {
        add_path(cursor->task, name, are_files ? (int64_t)(uint32_t)ug_uleb(cursor) : -1);
        if (are_files) {
            ug_uleb(cursor); /* time */
            ug_uleb(cursor); /* size */
        }
    }
}

void ug_query_paths(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    if (!unit->has_lines)
        return;
    struct program program = read_program(task, unit);
    for (int are_files = 0; are_files < 2; are_files++) {
        if (program.header.version == 5)
            read_described_paths(&program, unit, are_files);
        else
            read_plain_paths(&program.paths, are_files);
    }
}

UG_INLINE void emit(struct ug_task *task, struct ug_vector *rows, struct ug_row *state)
{
    UG_PUSH(task, rows, struct ug_row) = *state;
    state->discriminator = 0;
    state->flags &= UG_IS_STMT;
}

/* Runs up to the end of one sequence. False if the program ends first. */
static bool run_sequence(struct program *program, struct ug_vector *rows)
{
    struct ug_cursor code = program->code;
    struct ug_row state = {.file = 1, .line = 1, .flags = program->default_is_stmt ? UG_IS_STMT : 0};
    while (code.at < code.end) {
        uint8_t opcode = ug_fixed(&code, 1);
        if (opcode >= program->opcode_base) {
            uint8_t step = opcode - program->opcode_base;
            state.address += step / program->line_range * program->instruction_size;
            state.line += program->line_base + step % program->line_range;
            emit(code.task, rows, &state);
            continue;
        }
        switch (opcode) {
        case DW_LNS_extended: {
            struct ug_cursor operands = ug_split(&code, ug_uleb(&code));
            opcode = operands.at < operands.end ? ug_fixed(&operands, 1) : 0;
            if (opcode == DW_LNE_set_address) {
                state.address = ug_fixed(&operands, 8);
            } else if (opcode == DW_LNE_set_discriminator) {
                state.discriminator = ug_uleb(&operands);
            } else if (opcode == DW_LNE_end_sequence) {
                state.flags |= UG_END_SEQUENCE;
                emit(code.task, rows, &state);
                program->code = code;
                return true;
            }
            break;
        }
        case DW_LNS_copy:
            emit(code.task, rows, &state);
            break;
        case DW_LNS_advance_pc:
            state.address += ug_uleb(&code) * program->instruction_size;
            break;
        case DW_LNS_advance_line:
            state.line += ug_leb(&code, true);
            break;
        case DW_LNS_set_file:
            state.file = ug_uleb(&code);
            break;
        case DW_LNS_set_column: {
            uint64_t column = ug_uleb(&code);
            state.column = column <= UINT16_MAX ? column : 0;
            break;
        }
        case DW_LNS_negate_stmt:
            state.flags ^= UG_IS_STMT;
            break;
        case DW_LNS_const_add_pc:
            state.address += (255 - program->opcode_base) / program->line_range * program->instruction_size;
            break;
        case DW_LNS_fixed_advance_pc:
            state.address += ug_fixed(&code, 2);
            break;
        case DW_LNS_set_prologue_end:
            state.flags |= UG_PROLOGUE_END;
            break;
        default:
            for (unsigned i = 0; i < program->operand_counts[opcode - 1]; i++)
                ug_uleb(&code);
        }
    }
    program->code = code;
    return false;
}

static void run_program(struct program program, struct ug_vector *rows, struct ug_vector *sequences)
{
    while (program.code.at < program.code.end) {
        uint64_t first = rows->count;
        bool ended = run_sequence(&program, rows);
        ug_require(&program.code, ended || rows->count == first, "a sequence of lines does not end");
        const struct ug_row *all = rows->items;
        if (!ended || ug_discarded(all[first].address) || all[first].address >= all[rows->count - 1].address)
            rows->count = first;
        else
            UG_PUSH(program.code.task, sequences, struct ug_pair) =
                (struct ug_pair){all[first].address, first << 32 | (rows->count - 1)};
    }
}

static const struct lines *lines_of(struct ug_task *task, uint64_t offset)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, offset);
    struct lines *table = atomic_load_explicit(&unit->lazy->lines, memory_order_acquire);
    if (table)
        return table;
    struct ug_vector *rows = &task->scratch[0], *sequences = &task->scratch[1];
    if (unit->has_lines)
        run_program(read_program(task, unit), rows, sequences);
    ug_sort(task, sequences);
    table = ug_allocate(task, sizeof *table);
    *table = (struct lines){.row_count = rows->count, .sequence_count = sequences->count};
    table->rows = ug_keep(task, rows, sizeof(struct ug_row));
    table->sequences = ug_keep(task, sequences, sizeof(struct ug_pair));
    return ug_publish(&unit->lazy->lines, table);
}

void ug_query_rows(struct ug_task *task, const struct ug_request *request)
{
    const struct lines *table = lines_of(task, request->offset);
    for (size_t i = 0; i < table->row_count; i++) {
        if (!request->count || table->rows[i].line == request->numbers[0])
            UG_PUSH(task, &task->results, struct ug_row) = table->rows[i];
    }
}

static struct ug_row row_at(const struct lines *table, uint64_t address)
{
    size_t rank = ug_rank(table->sequences, table->sequence_count, address);
    if (!rank)
        return (struct ug_row){.flags = UG_END_SEQUENCE};
    uint64_t bounds = table->sequences[rank - 1].value;
    size_t low = bounds >> 32, high = (bounds & UINT32_MAX) + 1;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (table->rows[middle].address <= address)
            low = middle;
        else
            high = middle;
    }
    return table->rows[low];
}

void ug_query_rows_at(struct ug_task *task, const struct ug_request *request)
{
    const struct lines *table = lines_of(task, request->offset);
    for (size_t i = 0; i < request->count; i++)
        UG_PUSH(task, &task->results, struct ug_row) = row_at(table, request->numbers[i]);
}
