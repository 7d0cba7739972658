"""Query a box's events.db with sqlite3, as a user who knows its schema would."""

import argparse
import json
import sqlite3
import sys
from pathlib import Path

FIELDS = ("id", "kind", "time", "box", "sensor", "model", "offset_s", "values.co_ppm")
FIELDS += ("values.ethylene_ppm", "label", "level", "state", "clock_synced", "what", "reason")

parser = argparse.ArgumentParser()
parser.add_argument("job", choices=("events", "export", "status"))
parser.add_argument("--data-dir", type=Path)
parser.add_argument("--where", default="1")
arguments = parser.parse_args()
db = sqlite3.connect(f"file:{arguments.data_dir / 'events.db'}?mode=ro", uri=True)
selection = f"FROM events WHERE {arguments.where} ORDER BY seq"

if arguments.job == "events":
    sys.stdout.writelines(f"{body}\n" for (body,) in db.execute(f"SELECT body {selection}"))
elif arguments.job == "export":
    import csv

    cells = ", ".join(f"json_extract(body, '$.{field}')" for field in FIELDS)
    writer = csv.writer(sys.stdout)
    writer.writerow(FIELDS)
    writer.writerows(db.execute(f"SELECT {cells} {selection}"))
else:
    status = json.loads((arguments.data_dir / "status.json").read_text())
    (body,) = db.execute("SELECT body FROM events ORDER BY seq DESC LIMIT 1").fetchone()
    print(json.dumps({**status, "last_event": json.loads(body)}))
