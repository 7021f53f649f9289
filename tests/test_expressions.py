"""Users' SQL reads the measures that it is given, and nothing else."""

import duckdb
import pytest

from cohortcast import UserError
from cohortcast.schema.expressions import checked_sql

COLUMNS = {"mmse": "DOUBLE", "age": "DOUBLE", "diagnosis": "VARCHAR", "order": "DOUBLE"}
LEVELS = {"diagnosis": ["CN", "MCI", "DEM"]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("MMSE / 4 + age -- a remark", 77),
        ("CASE WHEN diagnosis IN ('MCI', 'DEM') THEN ln(mmse - 27) END", 0),
        ("coalesce(\"order\", list_avg([mmse, age])) BETWEEN 49 AND 49 AND diagnosis NOT LIKE 'C%'", True),
        ("- -mmse ^ 2", 784),
    ],
)
def test_an_expression_means_what_it_says(text, value):
    row = "SELECT 28.0::DOUBLE AS mmse, 70 AS age, 'MCI' AS diagnosis, NULL::DOUBLE AS \"order\""
    assert duckdb.sql(f"SELECT {checked_sql(text, COLUMNS, 'number', LEVELS).sql} FROM ({row})").fetchone() == (value,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mse < 24", "Did you mean 'mmse'"),
        ("diagnosis = 'mci'", "Did you mean 'MCI'"),
        ("diagnosis NOT IN ('CN', 'dementia')", "level of diagnosis 'dementia'"),
        ("diagnosis > 'CN'", "by its spelling"),
        ("diagnosis = MCI", "no measure 'mci'"),
        ("sqr(mmse) > 1", "Did you mean 'sqrt'"),
        ("mmse = 'low'", "convert"),
        ("mmse", "true or false"),
        ("mmse <", "syntax error"),
        ("", "1 to 10,000"),
        ("mmse > avg(mmse)", "function 'avg'"),
        ("mmse > avg(mmse) OVER ()", "window"),
        ("mmse > (SELECT 1 FROM records)", "subquery"),
        ("random() < 0.5", "function 'random'"),
        ("current_setting('home_directory') = ''", "function 'current_setting'"),
        ("true) FROM records WHERE (true", "not a query"),
        ("true); DELETE FROM records WHERE (true", "one SQL expression"),
        ("true) UNION SELECT (true", "not a query"),
        ("COLUMNS('.*') > 1", "star"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(UserError, match=message):
        checked_sql(text, COLUMNS, "condition", LEVELS)
