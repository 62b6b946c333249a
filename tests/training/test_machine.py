import os
import signal

import pytest

from nlos_perception.errors import NlosError
from nlos_training.machine import map_in_parallel


def test_results_keep_their_order_and_a_workers_failure_reaches_the_caller():
    assert map_in_parallel(lambda value: value**2, range(300), "test") == [value**2 for value in range(300)]
    with pytest.raises(ZeroDivisionError):
        map_in_parallel(lambda value: 1 / (value - 5), range(9), "test")
    # The first item runs in this process, so only a later one may kill its process.
    with pytest.raises(NlosError, match="a worker process was killed"):
        map_in_parallel(lambda value: value == 5 and os.kill(os.getpid(), signal.SIGKILL), range(9), "test")
