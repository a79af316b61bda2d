import pytest

pytest.register_assert_rewrite("tests.model.world", "tests.model.limited_world")
