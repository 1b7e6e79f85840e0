/* The entries of .debug_frame (DWARF 5, 6.4.1) and of .eh_frame (Linux Standard Base, "Exception Frames"). */
#include "builder.h"

enum {
    DW_EH_PE_absptr = 0x00,
    DW_EH_PE_uleb128 = 0x01,
    DW_EH_PE_udata2 = 0x02,
    DW_EH_PE_udata4 = 0x03,
    DW_EH_PE_udata8 = 0x04,
    DW_EH_PE_sleb128 = 0x09,
    DW_EH_PE_sdata2 = 0x0a,
    DW_EH_PE_sdata4 = 0x0b,
    DW_EH_PE_sdata8 = 0x0c,
    DW_EH_PE_pcrel = 0x10,
    FORM_MASK = 0x0f,
};

/* A CIE is run again for each of its FDEs, so a huge one would cost quadratic time. */
#define CIE_SIZE_LIMIT 1024

struct entry {
    struct reader body;
    bool is_cie;
    uint64_t cie_offset;
};

static uint64_t read_number(struct reader *reader, uint8_t encoding)
{
    switch (encoding & FORM_MASK) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return read_fixed(reader, 8);
    case DW_EH_PE_udata2:
        return read_fixed(reader, 2);
    case DW_EH_PE_udata4:
        return read_fixed(reader, 4);
    case DW_EH_PE_sdata2:
        return (int16_t)read_fixed(reader, 2);
    case DW_EH_PE_sdata4:
        return (int32_t)read_fixed(reader, 4);
    case DW_EH_PE_uleb128:
        return read_uleb(reader);
    case DW_EH_PE_sleb128:
        return read_sleb(reader);
    }
    return fail(reader);
}

uint64_t ug_read_frame_address(struct reader *reader, const struct frame_section *section, uint8_t encoding)
{
    uint64_t here = section->link_address + (reader->at - section->data);
    uint64_t value = read_number(reader, encoding);
    if ((encoding & ~FORM_MASK) == DW_EH_PE_pcrel)
        return value ? here + value : 0;
    return encoding & ~FORM_MASK ? fail(reader) : value;
}

static struct entry read_entry(const struct frame_section *section, struct reader *reader)
{
    uint64_t length = read_fixed(reader, 4);
    bool is_64_bit = length == UINT32_MAX;
    struct entry entry = {.body = read_block(reader, is_64_bit ? read_fixed(reader, 8) : length)};
    uint64_t here = entry.body.at - section->data;
    if (section->is_eh_frame) {
        entry.cie_offset = here - read_fixed(&entry.body, 4);
        entry.is_cie = entry.cie_offset == here;
    } else {
        entry.cie_offset = read_fixed(&entry.body, is_64_bit ? 8 : 4);
        entry.is_cie = entry.cie_offset == (is_64_bit ? UINT64_MAX : UINT32_MAX);
    }
    return entry;
}

static bool read_augmentation(struct cie *cie, const char *letters, struct reader data)
{
    for (; *letters; letters++) {
        if (*letters == 'R')
            cie->address_encoding = read_fixed(&data, 1);
        else if (*letters == 'P')
            read_number(&data, read_fixed(&data, 1));
        else if (*letters == 'L')
            read_fixed(&data, 1);
        else if (*letters == 'S')
            cie->is_signal_frame = true;
        else
            break; /* the size of its data is unknown, and so is where the others' lies */
    }
    return !data.failed;
}

static bool read_cie(const struct frame_section *section, uint64_t offset, struct cie *cie)
{
    struct reader whole = {section->data + offset, section->data + section->size, false};
    struct entry entry = read_entry(section, &whole);
    struct reader *body = &entry.body;
    if (!entry.is_cie || remaining(body) > CIE_SIZE_LIMIT)
        return false;
    uint8_t version = read_fixed(body, 1);
    const char *augmentation = (const char *)body->at;
    while (read_fixed(body, 1))
        continue;
    if (body->failed || version < 1 || version > 4 || (*augmentation && !strchr("zS", *augmentation)))
        return false;
    if (version == 4 && read_fixed(body, 2) != 8) /* addresses of 8 bytes, and no segment selectors */
        return false;
    cie->code_alignment = read_uleb(body);
    cie->data_alignment = read_sleb(body);
    cie->return_column = version == 1 ? read_fixed(body, 1) : read_uleb(body);
    cie->has_augmentation = *augmentation == 'z';
    struct reader data = read_block(body, cie->has_augmentation ? read_uleb(body) : 0);
    cie->instructions = *body;
    return read_augmentation(cie, augmentation + cie->has_augmentation, data);
}

static const struct cie *find_cie(const struct frame_section *section, uint64_t offset,
                                  struct cie_cache *cache)
{
    if (offset >= section->size)
        return NULL;
    struct cie *cie = &cache->slots[offset / 4 % (sizeof cache->slots / sizeof *cache->slots)];
    if (cie->entry != section->data + offset) {
        *cie = (struct cie){.address_encoding = DW_EH_PE_absptr};
        if (!read_cie(section, offset, cie))
            return NULL;
        cie->entry = section->data + offset;
    }
    return cie;
}

enum entry_kind ug_read_frame_entry(struct frame_section *section, size_t *offset, struct cie_cache *cache,
                                    struct fde *fde)
{
    struct reader whole = {section->data + *offset, section->data + section->size, false};
    struct reader length = whole;
    if (!read_fixed(&length, 4)) {
        *offset += 4;
        return section->is_eh_frame || length.failed ? ENTRY_END : ENTRY_OTHER;
    }
    struct entry entry = read_entry(section, &whole);
    *offset = whole.at - section->data;
    if (entry.body.failed)
        return ENTRY_DAMAGED;
    if (entry.is_cie)
        return ENTRY_OTHER;
    const struct cie *cie = find_cie(section, entry.cie_offset, cache);
    if (!cie)
        return ENTRY_DAMAGED;
    fde->section = section;
    fde->cie = cie;
    fde->start = ug_read_frame_address(&entry.body, section, cie->address_encoding);
    fde->end = fde->start + read_number(&entry.body, cie->address_encoding);
    if (cie->has_augmentation)
        read_block(&entry.body, read_uleb(&entry.body));
    fde->instructions = entry.body;
    return entry.body.failed ? ENTRY_DAMAGED : ENTRY_FDE;
}
