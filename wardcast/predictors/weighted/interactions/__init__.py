"""The `weighted` read-out's interaction tables: what a combination of findings adds beyond each of them alone."""
