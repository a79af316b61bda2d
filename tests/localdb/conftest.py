import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def open_directory():
    """Unlike tmp_path, a folder that the server's account can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)
