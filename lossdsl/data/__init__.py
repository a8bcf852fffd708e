"""Tables to arrays. Polars is imported only for files and for columns of text.

table = as_table(read_table("houses.csv"))      # or an array, or a pandas or polars frame
label = table.labels("price")
features = table.drop(["price"])
encoder = FeatureEncoder.fit(features, training_rows)
matrix = encoder.transform(features, training_rows, np.float32)
"""

from lossdsl.data.convert import as_table
from lossdsl.data.encoder import FeatureEncoder
from lossdsl.data.parquet import ParquetTable, scan_parquet
from lossdsl.data.reading import read_table
from lossdsl.data.table import Table

__all__ = ["FeatureEncoder", "ParquetTable", "Table", "as_table", "read_table", "scan_parquet"]
