/* Runs call frame instructions (DWARF 5, 6.4.2), following only the registers that the walker does. */
#include "builder.h"

enum {
    DW_CFA_nop = 0x00,
    DW_CFA_set_loc = 0x01,
    DW_CFA_advance_loc1 = 0x02,
    DW_CFA_advance_loc2 = 0x03,
    DW_CFA_advance_loc4 = 0x04,
    DW_CFA_offset_extended = 0x05,
    DW_CFA_restore_extended = 0x06,
    DW_CFA_undefined = 0x07,
    DW_CFA_same_value = 0x08,
    DW_CFA_register = 0x09,
    DW_CFA_remember_state = 0x0a,
    DW_CFA_restore_state = 0x0b,
    DW_CFA_def_cfa = 0x0c,
    DW_CFA_def_cfa_register = 0x0d,
    DW_CFA_def_cfa_offset = 0x0e,
    DW_CFA_def_cfa_expression = 0x0f,
    DW_CFA_expression = 0x10,
    DW_CFA_offset_extended_sf = 0x11,
    DW_CFA_def_cfa_sf = 0x12,
    DW_CFA_def_cfa_offset_sf = 0x13,
    DW_CFA_val_offset = 0x14,
    DW_CFA_val_offset_sf = 0x15,
    DW_CFA_val_expression = 0x16,
    DW_CFA_GNU_args_size = 0x2e,
    DW_CFA_GNU_negative_offset_extended = 0x2f,
    /* These have an operand in their low six bits. */
    DW_CFA_advance_loc = 0x40,
    DW_CFA_offset = 0x80,
    DW_CFA_restore = 0xc0,
};

enum {
    DW_OP_deref = 0x06,
    DW_OP_and = 0x1a,
    DW_OP_plus = 0x22,
    DW_OP_plus_uconst = 0x23,
    DW_OP_shl = 0x24,
    DW_OP_ge = 0x2a,
    DW_OP_lit0 = 0x30,
    DW_OP_breg0 = 0x70,
};

enum { PC, SP, BP, BX, UNFOLLOWED, PLACE_COUNT };

#define REMEMBERED_LIMIT 64

struct frame_address {
    uint8_t kind; /* of rule */
    uint64_t base, offset, operand;
};

struct state {
    /* An expression hides the register and offset but does not forget them: hand-written code goes back to
     * them with DW_CFA_def_cfa_register alone. */
    struct frame_address direct, computed;
    bool is_computed;
    struct ug_unwind_place places[PLACE_COUNT];
};

struct machine {
    struct builder *builder; /* null while the CIE runs */
    const struct fde *fde;
    uint64_t address;
    struct state now, initial, remembered[REMEMBERED_LIMIT];
    size_t depth;
};

static const struct ug_unwind_place LOST = {.how = UG_PLACE_LOST};

static bool fits_16_bits(uint64_t number)
{
    return number == (uint64_t)(int16_t)number;
}

static struct ug_unwind_place place(uint8_t how, uint64_t base, uint64_t offset)
{
    return fits_16_bits(offset) ? (struct ug_unwind_place){how, base, offset} : LOST;
}

static struct ug_unwind_place from_register(uint8_t how, uint64_t base, uint64_t offset)
{
    return base <= UG_DWARF_PC ? place(how, base, offset) : LOST;
}

static struct ug_unwind_place from_expression(uint8_t how, struct reader expression)
{
    uint64_t base = read_fixed(&expression, 1) - DW_OP_breg0, offset = read_sleb(&expression);
    if (how == UG_PLACE_IS && read_if(&expression, DW_OP_deref))
        how = UG_PLACE_AT;
    return expression.failed || remaining(&expression) ? LOST : from_register(how, base, offset);
}

/* Linkers describe a PLT by adding ((rip & 15) >= N) << 3, where byte N of an entry follows its push. */
static bool read_plt_term(struct reader *expression, uint64_t *threshold)
{
    if (!(read_if(expression, 0) && read_if(expression, DW_OP_lit0 + 15) && read_if(expression, DW_OP_and)))
        return false;
    *threshold = read_fixed(expression, 1) - DW_OP_lit0;
    return *threshold < 32 && read_if(expression, DW_OP_ge) && read_if(expression, DW_OP_lit0 + 3) &&
           read_if(expression, DW_OP_shl) && read_if(expression, DW_OP_plus);
}

static struct frame_address computed_frame_address(struct reader expression)
{
    struct frame_address cfa = {.kind = UG_RULE_DIRECT, .base = read_fixed(&expression, 1) - DW_OP_breg0};
    cfa.offset = read_sleb(&expression);
    if (read_if(&expression, DW_OP_deref)) {
        cfa.kind = UG_RULE_INDIRECT;
        cfa.operand = read_if(&expression, DW_OP_plus_uconst) ? read_uleb(&expression) : 0;
    } else if (read_if(&expression, DW_OP_breg0 + UG_DWARF_PC)) {
        cfa.kind = read_plt_term(&expression, &cfa.operand) ? UG_RULE_PLT : UG_RULE_STOP;
    }
    if (expression.failed || remaining(&expression))
        cfa.kind = UG_RULE_STOP;
    return cfa;
}

static bool is_place(struct ug_unwind_place place, uint8_t how, uint8_t base, int16_t offset)
{
    return place.how == how && place.base == base && place.offset == offset;
}

static bool is_same_or_pushed(struct ug_unwind_place place)
{
    return place.how == UG_PLACE_SAME || (place.how == UG_PLACE_AT && place.base == UG_DWARF_CFA);
}

static bool is_plain(const struct ug_unwind_rule *rule)
{
    /* A positive offset makes every step from sp move up the stack. */
    return rule->kind == UG_RULE_DIRECT && !rule->interrupted && rule->offset > 0 &&
           (rule->base == UG_DWARF_SP || rule->base == UG_DWARF_BP) &&
           is_place(rule->pc, UG_PLACE_AT, UG_DWARF_CFA, -8) &&
           (rule->sp.how == UG_PLACE_SAME || is_place(rule->sp, UG_PLACE_IS, UG_DWARF_CFA, 0)) &&
           is_same_or_pushed(rule->bp) && is_same_or_pushed(rule->bx);
}

static struct ug_unwind_rule rule_for(const struct state *state, bool is_signal_frame)
{
    const struct frame_address *cfa = state->is_computed ? &state->computed : &state->direct;
    struct ug_unwind_place pc = state->places[PC];
    if (is_signal_frame && is_place(pc, UG_PLACE_AT, UG_DWARF_SP, UG_CONTEXT_OFFSET + 8 * UG_CONTEXT_PC))
        return (struct ug_unwind_rule){.kind = UG_RULE_SIGRETURN};
    if (cfa->kind == UG_RULE_STOP || cfa->base > UG_DWARF_PC ||
        cfa->offset != (uint64_t)(int32_t)cfa->offset || !fits_16_bits(cfa->operand) ||
        pc.how == UG_PLACE_SAME || pc.how == UG_PLACE_LOST)
        return (struct ug_unwind_rule){.kind = UG_RULE_STOP};
    struct ug_unwind_rule rule = {
        .kind = cfa->kind,
        .interrupted = is_signal_frame,
        .base = cfa->base,
        .operand = cfa->operand,
        .offset = cfa->offset,
        .pc = pc,
        .sp = state->places[SP],
        .bp = state->places[BP],
        .bx = state->places[BX],
    };
    if (is_plain(&rule))
        rule.kind = UG_RULE_PLAIN;
    return rule;
}

/* Ends the current row. */
static void move_to(struct machine *machine, uint64_t address)
{
    if (machine->builder && machine->address < machine->fde->end && address > machine->address) {
        struct ug_unwind_rule rule = rule_for(&machine->now, machine->fde->cie->is_signal_frame);
        ug_add_unwind_row(machine->builder, machine->address, &rule);
        machine->address = address;
    }
}

static void advance(struct machine *machine, uint64_t units)
{
    move_to(machine, machine->address + units * machine->fde->cie->code_alignment);
}

static void define_cfa(struct state *state, uint64_t base, uint64_t offset)
{
    state->direct = (struct frame_address){.kind = UG_RULE_DIRECT, .base = base, .offset = offset};
    state->is_computed = false;
}

/* An instruction whose first operand, `column`, is the register that it is about. */
static void set_place(struct machine *machine, uint8_t opcode, uint64_t column, struct reader *code)
{
    const struct cie *cie = machine->fde->cie;
    int index = column == cie->return_column ? PC
                : column == UG_DWARF_SP      ? SP
                : column == UG_DWARF_BP      ? BP
                : column == UG_DWARF_BX      ? BX
                                             : UNFOLLOWED;
    struct ug_unwind_place *found = &machine->now.places[index];
    switch (opcode) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        *found = place(UG_PLACE_AT, UG_DWARF_CFA,
                       read_leb128(code, opcode == DW_CFA_offset_extended_sf) * cie->data_alignment);
        break;
    case DW_CFA_GNU_negative_offset_extended:
        *found = place(UG_PLACE_AT, UG_DWARF_CFA, -read_uleb(code) * cie->data_alignment);
        break;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        *found = place(UG_PLACE_IS, UG_DWARF_CFA,
                       read_leb128(code, opcode == DW_CFA_val_offset_sf) * cie->data_alignment);
        break;
    case DW_CFA_register:
        *found = from_register(UG_PLACE_IS, read_uleb(code), 0);
        break;
    case DW_CFA_expression:
    case DW_CFA_val_expression:
        *found = from_expression(opcode == DW_CFA_expression ? UG_PLACE_AT : UG_PLACE_IS,
                                 read_block(code, read_uleb(code)));
        break;
    case DW_CFA_restore_extended:
        *found = machine->initial.places[index];
        break;
    case DW_CFA_same_value:
        *found = (struct ug_unwind_place){.how = UG_PLACE_SAME};
        break;
    case DW_CFA_undefined:
        *found = LOST;
        break;
    default:
        fail(code);
    }
}

static void run_extended(struct machine *machine, uint8_t opcode, struct reader *code)
{
    const struct cie *cie = machine->fde->cie;
    struct state *now = &machine->now;
    uint64_t base;
    switch (opcode) {
    case DW_CFA_nop:
        break;
    case DW_CFA_GNU_args_size:
        read_uleb(code);
        break;
    case DW_CFA_set_loc:
        move_to(machine, ug_read_frame_address(code, machine->fde->section, cie->address_encoding));
        break;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        advance(machine, read_fixed(code, 1 << (opcode - DW_CFA_advance_loc1)));
        break;
    case DW_CFA_remember_state:
        if (machine->depth < REMEMBERED_LIMIT)
            machine->remembered[machine->depth++] = *now;
        else
            fail(code);
        break;
    case DW_CFA_restore_state:
        if (machine->depth)
            *now = machine->remembered[--machine->depth];
        else
            fail(code);
        break;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
        base = read_uleb(code);
        define_cfa(now, base,
                   opcode == DW_CFA_def_cfa ? read_uleb(code) : read_sleb(code) * cie->data_alignment);
        break;
    case DW_CFA_def_cfa_register:
        define_cfa(now, read_uleb(code), now->direct.offset);
        break;
    case DW_CFA_def_cfa_offset:
        now->direct.offset = read_uleb(code);
        break;
    case DW_CFA_def_cfa_offset_sf:
        now->direct.offset = read_sleb(code) * cie->data_alignment;
        break;
    case DW_CFA_def_cfa_expression:
        now->computed = computed_frame_address(read_block(code, read_uleb(code)));
        now->is_computed = true;
        break;
    default:
        set_place(machine, opcode, read_uleb(code), code);
    }
}

static bool run(struct machine *machine, struct reader code)
{
    while (remaining(&code)) {
        uint8_t opcode = read_fixed(&code, 1), operand = opcode & 0x3f;
        if (opcode >= DW_CFA_restore)
            set_place(machine, DW_CFA_restore_extended, operand, &code);
        else if (opcode >= DW_CFA_offset)
            set_place(machine, DW_CFA_offset_extended, operand, &code);
        else if (opcode >= DW_CFA_advance_loc)
            advance(machine, operand);
        else
            run_extended(machine, opcode, &code);
    }
    return !code.failed;
}

bool ug_run_frame_instructions(struct builder *builder, const struct fde *fde)
{
    struct machine machine; /* not cleared as a whole, since `remembered` is large */
    machine.builder = NULL;
    machine.fde = fde;
    machine.address = fde->start;
    machine.now = machine.initial = (struct state){.direct.kind = UG_RULE_STOP};
    machine.depth = 0;

    bool intact = run(&machine, fde->cie->instructions);
    machine.initial = machine.now;
    machine.builder = builder;
    intact = intact && run(&machine, fde->instructions);
    if (!intact)
        machine.now.places[PC] = LOST;
    move_to(&machine, fde->end);
    return intact;
}
