"""The page's requests on plain Starlette and uvicorn. Usage: web.py DATA_DIR."""

import json
import socket
import sqlite3
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

data_directory = Path(sys.argv[1])
db = sqlite3.connect(
    f"file:{data_directory / 'events.db'}?mode=ro", uri=True, check_same_thread=False
)
status = json.loads((data_directory / "status.json").read_text())


def list_events(request):
    query = (
        "SELECT body FROM events INDEXED BY notable WHERE kind != 'reading' AND time_s < ? "
        "ORDER BY seq DESC LIMIT 20"
    )
    rows = db.execute(query, [float(request.query_params.get("until_s", "inf"))])
    return JSONResponse({"events": [json.loads(body) for (body,) in rows]})


def get_plots(request):
    query = "SELECT time_s FROM events WHERE id = ? AND kind != 'reading'"
    (time_s,) = db.execute(query, [request.path_params["id"]]).fetchone()
    query = "SELECT time_s, body FROM events WHERE kind = 'reading' AND time_s BETWEEN ? AND ?"
    rows = [
        (x, json.loads(body)["values"])
        for x, body in db.execute(query, [time_s - 600, time_s + 30])
    ]
    x = [x for x, _ in rows]
    return JSONResponse(
        [{"x": x, "y": [values[name] for _, values in rows]} for name in rows[0][1]]
    )


routes = [
    Route("/api/status", lambda _: JSONResponse({"health": status})),
    Route("/api/events", list_events),
    Route("/api/events/{id}/plots", get_plots),
    Route("/nothing", lambda _: Response()),
]
listener = socket.create_server(("127.0.0.1", 0))
print(f"Ready at http://127.0.0.1:{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error")).run([listener])
