import pytest

from k3repro.core.threads import in_parallel


def test_results_keep_their_order():
    assert in_parallel(lambda item, _: -item, range(50), 4) == [-item for item in range(50)]


@pytest.mark.parametrize("workers", [1, 4])
def test_no_item_begins_after_an_error_and_the_first_is_raised(workers):
    begun = []

    def fail(item, _):
        begun.append(item)
        raise ValueError(item)

    with pytest.raises(ValueError, match=f"^[0-{workers - 1}]$"):
        in_parallel(fail, range(100), workers)
    assert len(begun) <= workers
