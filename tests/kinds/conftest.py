import pytest

from escadre.kinds.interpreters import Interpreters


@pytest.fixture
async def interpreters():
    interpreters = Interpreters()
    yield interpreters
    await interpreters.close()
