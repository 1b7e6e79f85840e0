import pytest
from mishaps import Runs


@pytest.fixture
def runs(tmp_path):
    yield (started := Runs(tmp_path))
    started.kill()
