import pytest


@pytest.fixture(params=["numpy", "pyarrow"])
def either_parser(request, monkeypatch):
    """Only large files go to pyarrow, and they must read as small ones do."""
    if request.param == "pyarrow":
        monkeypatch.setattr("firmware_bridge.recordings.rows._WORTH_ARROW_CHARS", 0)
