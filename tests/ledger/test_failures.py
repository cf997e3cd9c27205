import psycopg
import pytest
from psycopg import errors

from executor.errors import DatabaseUnavailable
from executor.ledger.connection.failures import BadValue, Refused, translate


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (psycopg.DatabaseError("server closed the connection unexpectedly"), DatabaseUnavailable),
        (errors.FeatureNotSupported(), DatabaseUnavailable),
        (errors.InternalError_(), DatabaseUnavailable),
        (errors.DiskFull(), DatabaseUnavailable),
        (errors.RaiseException(), Refused),
        (psycopg.ProgrammingError("cannot adapt"), Refused),
        (errors.InvalidTextRepresentation(), BadValue),
        (errors.ProgramLimitExceeded(), BadValue),
        (psycopg.DataError("a NUL"), BadValue),
    ],
)
def test_only_a_bad_value_is_beyond_both_a_wait_and_a_repair(error, kind):
    assert type(translate(error, None)) is kind
