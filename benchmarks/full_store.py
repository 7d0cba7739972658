"""Generate the data directory of a gas box that has run for a long time."""

from contextlib import closing

from vedette_edge.store.database.schema import connect

END_S = 1_767_225_600  # of 2025
ALARM_INTERVAL = 1000
_FILL = f"""
WITH RECURSIVE counted(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM counted LIMIT :count),
generated AS (
    SELECT seq, printf('%016x%016x', seq * 2654435761 % 4294967291, seq) AS id,
        {END_S} - :count + seq AS time_s,
        iif(seq % {ALARM_INTERVAL}, 'reading', 'alarm') AS kind
    FROM counted LIMIT :count
)
INSERT INTO events SELECT seq, id, kind, time_s, 'sensor', NULL, printf(
    '{{"id":"%s","kind":"%s","time":"%s","box":"ridge","sensor":"sensor","model":"gas@1",'
    || '"offset_s":%d.0,%s,"clock_synced":true}}',
    id, kind, strftime('%Y-%m-%dT%H:%M:%fZ', time_s, 'unixepoch'), seq,
    iif(kind = 'alarm', '"what":"co_ppm","level":"high","reason":"CO is over 35 ppm, its limit."',
        printf('"values":{{"co_ppm":%d.%d1,"ethylene_ppm":0.%d3}},"label":null,"level":"ok",'
        || '"state":"measuring"', seq % 31, seq % 997, seq % 9973))
) FROM generated
"""


def fill_store(directory, count):
    """Insert one event per second: readings, and an alarm every `ALARM_INTERVAL` events."""
    directory.mkdir()
    with closing(connect(directory / "events.db", writing=True)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        with db:
            db.execute(_FILL, {"count": count})
        db.execute("PRAGMA journal_mode = WAL")
    return directory
