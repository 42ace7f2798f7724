"""Prints the rows of a query on dwell's tables, by DuckDB: query.py FOLDER SQL."""

import json
import sys
from pathlib import Path

import duckdb

for table in Path(sys.argv[1]).iterdir():
    duckdb.read_parquet(str(table / "*.parquet")).create_view(table.name)
print(json.dumps(duckdb.sql(sys.argv[2]).fetchall(), default=float))
