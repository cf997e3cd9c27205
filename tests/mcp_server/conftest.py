import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def effects(tmp_path):
    return tmp_path / "effects"


@pytest.fixture
def env(app, database_url, effects):
    """For a server process on the test's ledger, whose policy allows everything."""
    return {"EXECUTOR_DATABASE_URL": database_url, "EFFECTS": str(effects), "PYTHONDONTWRITEBYTECODE": "1"}
