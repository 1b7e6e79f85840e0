import platform

import pytest
from definedness_rig import Rig


@pytest.fixture(scope="session")
def processor_flags():
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")
    with open("/proc/cpuinfo") as lines:
        return set(next(line for line in lines if line.startswith("flags")).split())


@pytest.fixture(scope="session")
def built_rig(processor_flags, need, tmp_path_factory):
    if "xsave" not in processor_flags:
        pytest.skip("needs xsave")
    return Rig(need("cc"), tmp_path_factory.mktemp("rig"))


@pytest.fixture
def rig(built_rig):
    built_rig.reset()
    return built_rig
