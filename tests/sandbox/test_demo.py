import pytest

from escadre.errors import EscadreError
from escadre.sandbox.demo import propagate_example
from escadre.sandbox.folder import create_or_resume


@pytest.mark.parametrize("options", [{"bare": True}, {"members": 0}])
async def test_the_demo_does_not_wait_for_pods_where_none_can_run(tmp_path, options):
    with pytest.raises(EscadreError, match="no members that run pods"):
        await propagate_example(create_or_resume(tmp_path, **options))
