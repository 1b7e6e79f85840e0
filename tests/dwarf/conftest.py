import functools
import warnings

import pytest
from dwarf_forms import FORMS, build

from underglass.errors import UnderglassWarning


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnderglassWarning)
        yield


@pytest.fixture(scope="session")
def built(tmp_path_factory, need):
    """built("gcc-5") is the sample program in that form. It is shared, so change only a copy."""
    return functools.cache(lambda name: build(FORMS[name], tmp_path_factory.mktemp(name), need))
