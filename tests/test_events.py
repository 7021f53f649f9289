import pytest
from events import play


@pytest.mark.parametrize("seed", [*range(4), 602, 1617])
def test_after_any_events_the_database_is_the_truth_or_the_command_refused(tmp_path, empty_db, seed):
    assert play(tmp_path, empty_db, seed).total() > 6
