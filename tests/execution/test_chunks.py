from hypothesis import given, strategies

from oat_na.execution.chunks import split_with_halo


@given(strategies.integers(0, 200), strategies.integers(1, 50), strategies.integers(0, 20))
def test_interiors_partition_rows_and_halos_are_clipped(count, chunk_size, halo):
    covered_rows = []
    for rows, interior in split_with_halo(count, chunk_size, halo):
        interior_rows = range(count)[rows][interior]
        assert 0 < len(interior_rows) <= chunk_size
        assert rows.start == max(interior_rows.start - halo, 0)
        assert rows.stop == min(interior_rows.stop + halo, count)
        covered_rows += interior_rows
    assert covered_rows == list(range(count))
