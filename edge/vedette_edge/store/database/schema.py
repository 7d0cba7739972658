"""The event store's tables. `PRAGMA user_version` holds the format."""

import errno
import sqlite3
from pathlib import Path

import msgspec

from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.versioned import check_format

STORE_FORMAT = 1
BUSY_TIMEOUT_S = 5.0

# `seq` is the order of arrival, which a clock step does not change. Most events are readings, so
# the partial indexes leave them out, and a reading updates only one index.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL, kind TEXT NOT NULL, time_s REAL NOT NULL,
    sensor TEXT NOT NULL, label TEXT, body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_time ON events (time_s);
CREATE UNIQUE INDEX IF NOT EXISTS notable_by_id ON events (id) WHERE kind != 'reading';
CREATE INDEX IF NOT EXISTS notable ON events (seq, kind, time_s, sensor, label, id)
    WHERE kind != 'reading';
CREATE TABLE IF NOT EXISTS ongoing (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS labels (id TEXT PRIMARY KEY, label TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS marks (
    seq INTEGER PRIMARY KEY, sensor TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL,
    label TEXT, target_values TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS cursors (sink TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {STORE_FORMAT};
COMMIT;
"""


def connect(path: Path, *, writing: bool) -> sqlite3.Connection:
    """Open the database, which a writer creates if needed. The caller serializes access."""
    if not (writing or path.exists()):
        return _create_empty_database()
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if writing else 'ro'}"
    connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, check_same_thread=False, uri=True)
    try:
        (stored_format,) = connection.execute("PRAGMA user_version").fetchone()
        check_format(stored_format, STORE_FORMAT, path)
        if writing and not stored_format:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)
        if writing:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA journal_size_limit = 262144")
    except BaseException:
        connection.close()
        raise
    if not (writing or stored_format):  # the writer has not created the tables yet
        connection.close()
        return _create_empty_database()
    return connection


def _create_empty_database() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.executescript(_SCHEMA)
    return connection


def is_corruption(error: Exception) -> bool:
    # Python maps SQLITE_CORRUPT and SQLITE_NOTADB, and nothing else, to exactly this class.
    return type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError)


def get_database_remedy(error: Exception) -> str:
    """Return what a user can do about an error from SQLite or from the file system."""
    if is_corruption(error) or isinstance(error, UnicodeDecodeError):
        return "it is corrupt; restore it from a copy, or let edge-run set it aside"
    if isinstance(error, OSError):
        return describe_storage_error(error).rpartition("): ")[2]
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:  # the primary result code
        case sqlite3.SQLITE_FULL:
            return get_database_remedy(OSError(errno.ENOSPC, ""))
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return "check its permissions, and that the disk is not mounted read-only"
        case sqlite3.SQLITE_BUSY:
            return "stop the other program that has locked it"
    return "check whether the disk is full or failing"
