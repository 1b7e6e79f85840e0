import pytest

from underglass.symbols.demangle import demangle


@pytest.mark.parametrize(
    ("symbol", "full", "bare"),
    [
        ("_Z3fooi", "foo(int)", "foo"),
        ("_Z3fooi.cold", "foo(int) (.cold)", "foo"),
        ("_ZNK1AclEi", "A::operator()(int) const", "A::operator()"),
        ("_ZnwmPv", "operator new(unsigned long, void*)", "operator new"),
        ("_Z3maxIiET_S0_S0_", "int max<int>(int, int)", "max<int>"),
        ("_Z1fIiEPFviEv", "void (*f<int>())(int)", "f<int>"),
        ("_Z1fB5cxx11v", "f[abi:cxx11]()", "f[abi:cxx11]"),
        ("_ZN12_GLOBAL__N_11fEv", "(anonymous namespace)::f()", "(anonymous namespace)::f"),
        ("_ZZ1fvE1x", "f()::x", "f()::x"),
        ("_ZTV1A", "vtable for A", "vtable for A"),
    ],
)
def test_cpp(symbol, full, bare):
    assert (demangle(symbol), demangle(symbol, parameters=False)) == (full, bare)


@pytest.mark.parametrize(
    ("symbol", "text"),
    [
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.12", "core::fmt::write"),
        (
            "_ZN60_$LT$alloc..string..String$u20$as$u20$core..fmt..Display$GT$3fmt17h0123456789abcdefE",
            "<alloc::string::String as core::fmt::Display>::fmt",
        ),
    ],
)
def test_rust(symbol, text):
    assert demangle(symbol) == demangle(symbol, parameters=False) == text


@pytest.mark.parametrize("symbol", ["main", "i", "", "_Zbroken", "_Reset", "_Z3foo\0", "_Z3\udcffoo"])
def test_other_names_are_unchanged(symbol):
    assert demangle(symbol) == demangle(symbol, parameters=False) == symbol
