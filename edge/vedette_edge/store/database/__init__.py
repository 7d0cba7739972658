"""The event database: SQLite, with a journal file for the readings between commits."""
