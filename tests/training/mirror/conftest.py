import pytest

from nlos_training.training.optimise import limit_threads


@pytest.fixture(scope="module", autouse=True)
def use_one_thread():
    with limit_threads():
        yield
