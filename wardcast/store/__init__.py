"""The SQL store and the cache. Each module holds the queries for one kind of row."""
