"""Programs that are built against Valgrind's headers."""

import pytest

START = """
    #include <assert.h>
    #include <stdlib.h>
    #include <valgrind/memcheck.h>
    static volatile int sink;
    int main(void) {
        volatile char *block = malloc(32);
"""


@pytest.fixture
def run(compile_c, memcheck, valgrind_headers):
    def run(body):
        done = memcheck(compile_c(f"{START}{body}}}", f"-g {valgrind_headers}"))
        assert done.returncode == 0, done.stderr
        return done.findings

    return run


def test_states_are_set_and_checked(run):
    findings = run("""
        assert(RUNNING_ON_VALGRIND);
        VALGRIND_MAKE_MEM_DEFINED(block, 8);
        VALGRIND_MAKE_MEM_NOACCESS(block + 16, 8);
        assert(VALGRIND_CHECK_MEM_IS_DEFINED(block, 16) == (long)block + 8);
        assert(VALGRIND_CHECK_MEM_IS_ADDRESSABLE(block, 32) == (long)block + 16);
        VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(block, 32);
        assert(!VALGRIND_CHECK_MEM_IS_DEFINED(block + 24, 8));
        block[16] = 1;
        assert(VALGRIND_COUNT_ERRORS == 3);
    """)
    assert [each["headline"].split()[0] for each in findings] == ["Uninitialised", "Unaddressable", "Invalid"]


def test_bits_are_set_and_got(run):
    [finding] = run("""
        unsigned char bits[2] = {0x0f, 0}, got[2];
        assert(VALGRIND_SET_VBITS(block, bits, 2) == 1);
        block[1] = block[0] << 1;
        assert(VALGRIND_GET_VBITS(block, got, 2) == 1 && got[0] == 0x0f && got[1] == 0x1e);
        assert(VALGRIND_GET_VBITS(block + 31, got, 2) == 3);
        if (block[0] & 0xf0) sink++;
        if (block[0] & 0x08) sink++;
    """)
    assert finding["kind"] == "UninitCondition"


def test_a_named_block_describes_addresses_until_it_is_discarded(run):
    named, plain = run("""
        int handle = VALGRIND_CREATE_BLOCK(block + 8, 16, "table");
        VALGRIND_MAKE_MEM_NOACCESS(block, 32);
        block[12] = 1;
        assert(VALGRIND_DISCARD(handle) == 0 && VALGRIND_DISCARD(handle) == 1);
        block[12] = 1;
    """)
    assert named["notes"][0]["text"].endswith("is 4 bytes inside a table of size 16 client-defined")
    assert named["notes"][0]["stack"][0]["function"] == "main"
    assert plain["notes"][0]["text"].endswith("is 12 bytes inside a block of size 32 alloc'd")


def test_reports_are_turned_off_and_on_for_a_range(run):
    findings = run("""
        free((void *)block);
        VALGRIND_DISABLE_ADDR_ERROR_REPORTING_IN_RANGE(block, 16);
        VALGRIND_ENABLE_ADDR_ERROR_REPORTING_IN_RANGE(block + 4, 4);
        block[3] = 1; block[4] = 1; block[8] = 1; block[16] = 1;
        VALGRIND_ENABLE_ADDR_ERROR_REPORTING_IN_RANGE(block, 32);
        block[0] = 1;
    """)
    assert [each["notes"][0]["text"].split()[3] for each in findings] == ["4", "16", "0"]
