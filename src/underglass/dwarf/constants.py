"""The DWARF constants that this package uses (DWARF 5, chapter 7), with GNU's extensions."""

DW_TAG_array_type = 0x01
DW_TAG_class_type = 0x02
DW_TAG_enumeration_type = 0x04
DW_TAG_formal_parameter = 0x05
DW_TAG_lexical_block = 0x0B
DW_TAG_member = 0x0D
DW_TAG_pointer_type = 0x0F
DW_TAG_reference_type = 0x10
DW_TAG_structure_type = 0x13
DW_TAG_subroutine_type = 0x15
DW_TAG_typedef = 0x16
DW_TAG_union_type = 0x17
DW_TAG_unspecified_parameters = 0x18
DW_TAG_variant = 0x19
DW_TAG_inheritance = 0x1C
DW_TAG_inlined_subroutine = 0x1D
DW_TAG_ptr_to_member_type = 0x1F
DW_TAG_subrange_type = 0x21
DW_TAG_base_type = 0x24
DW_TAG_const_type = 0x26
DW_TAG_enumerator = 0x28
DW_TAG_subprogram = 0x2E
DW_TAG_variant_part = 0x33
DW_TAG_variable = 0x34
DW_TAG_volatile_type = 0x35
DW_TAG_restrict_type = 0x37
DW_TAG_namespace = 0x39
DW_TAG_imported_unit = 0x3D
DW_TAG_rvalue_reference_type = 0x42
DW_TAG_atomic_type = 0x47
DW_TAG_GNU_formal_parameter_pack = 0x4108

DW_AT_location = 0x02
DW_AT_name = 0x03
DW_AT_byte_size = 0x0B
DW_AT_bit_offset = 0x0C
DW_AT_bit_size = 0x0D
DW_AT_low_pc = 0x11
DW_AT_language = 0x13
DW_AT_discr = 0x15
DW_AT_discr_value = 0x16
DW_AT_comp_dir = 0x1B
DW_AT_const_value = 0x1C
DW_AT_containing_type = 0x1D
DW_AT_lower_bound = 0x22
DW_AT_producer = 0x25
DW_AT_prototyped = 0x27
DW_AT_upper_bound = 0x2F
DW_AT_abstract_origin = 0x31
DW_AT_artificial = 0x34
DW_AT_calling_convention = 0x36
DW_AT_count = 0x37
DW_AT_data_member_location = 0x38
DW_AT_decl_file = 0x3A
DW_AT_decl_line = 0x3B
DW_AT_declaration = 0x3C
DW_AT_encoding = 0x3E
DW_AT_external = 0x3F
DW_AT_frame_base = 0x40
DW_AT_specification = 0x47
DW_AT_type = 0x49
DW_AT_virtuality = 0x4C
DW_AT_signature = 0x69
DW_AT_data_bit_offset = 0x6B
DW_AT_enum_class = 0x6D
DW_AT_linkage_name = 0x6E
DW_AT_addr_base = 0x73
DW_AT_dwo_name = 0x76
DW_AT_call_all_calls = 0x7A
DW_AT_alignment = 0x88
DW_AT_deleted = 0x8A
DW_AT_defaulted = 0x8B
DW_AT_MIPS_linkage_name = 0x2007
DW_AT_GNU_vector = 0x2107
DW_AT_GNU_all_call_sites = 0x2117
DW_AT_GNU_dwo_name = 0x2130
DW_AT_GNU_dwo_id = 0x2131
DW_AT_GNU_ranges_base = 0x2132
DW_AT_GNU_addr_base = 0x2133

DW_FORM_ref_addr = 0x10
DW_FORM_ref1 = 0x11
DW_FORM_ref_udata = 0x15
DW_FORM_ref_sup4 = 0x1C
DW_FORM_ref_sig8 = 0x20
DW_FORM_ref_sup8 = 0x24
DW_FORM_GNU_ref_alt = 0x1F20

DW_UT_compile = 0x01
DW_UT_type = 0x02
DW_UT_partial = 0x03
DW_UT_skeleton = 0x04
DW_UT_split_compile = 0x05
DW_UT_split_type = 0x06

DW_OP_addr = 0x03
DW_OP_const4u = 0x0C
DW_OP_const8u = 0x0E
DW_OP_plus_uconst = 0x23
DW_OP_reg6 = 0x56
DW_OP_reg7 = 0x57
DW_OP_breg6 = 0x76
DW_OP_breg7 = 0x77
DW_OP_fbreg = 0x91
DW_OP_piece = 0x93
DW_OP_form_tls_address = 0x9B
DW_OP_call_frame_cfa = 0x9C
DW_OP_stack_value = 0x9F
DW_OP_addrx = 0xA1
DW_OP_constx = 0xA2
DW_OP_GNU_push_tls_address = 0xE0
DW_OP_GNU_addr_index = 0xFB
DW_OP_GNU_const_index = 0xFC

DW_CC_normal = 0x01
DW_CC_pass_by_reference = 0x04

DW_DEFAULTED_in_class = 0x01

LANGUAGES = {
    **dict.fromkeys((0x01, 0x02, 0x0C, 0x1D, 0x2C), "C"),
    **dict.fromkeys((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B), "C++"),
    **dict.fromkeys((0x07, 0x08, 0x0E, 0x22, 0x23, 0x2D), "Fortran"),
    **dict.fromkeys((0x31, 0x8001), "assembly"),
    0x16: "Go",
    0x1C: "Rust",
}
