"""Draw docs/characters.png: one clip on several characters, as three.js plays the saved files.

Usage: python docs/draw_characters.py CLIP SECONDS CHARACTER...

It needs Chromium on the PATH, and the packages that `make test-viewers` installs.
"""

import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mocax

DOCS = Path(__file__).parent
THREE = DOCS.parent / "tests/viewers/node_modules/three"
FLAGS = [
    *("--headless", "--no-first-run", "--enable-unsafe-swiftshader", "--use-angle=swiftshader"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, and takes the finished picture from the page."""

    picture = b""
    is_done = threading.Event()

    def do_POST(self) -> None:
        Handler.picture = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()
        Handler.is_done.set()

    def log_message(self, *_: Any) -> None:
        pass


def render(folder: Path, tiles: Sequence[Any], columns: int, size: tuple[int, int]) -> bytes:
    """A PNG of the `tiles`, which show the GLB files in `folder`."""
    sheet = {"width": size[0], "height": size[1], "columns": columns, "tiles": tiles}
    (folder / "tiles.json").write_text(json.dumps(sheet))
    shutil.copy(DOCS / "draw_characters.html", folder / "index.html")
    shutil.copytree(THREE, folder / "three", dirs_exist_ok=True)
    Handler.is_done.clear()
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # Chromium refuses to start as root unless its sandbox is off.
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = ["chromium", *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}"]
        command += ["--remote-debugging-port=0", f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            is_done = Handler.is_done.wait(240)
            browser.terminate()
        server.shutdown()
    if not is_done:
        raise RuntimeError("the page drew no picture")
    return Handler.picture


def main() -> None:
    clip, seconds, characters = mocax.load(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        files = [Path(name, f"{number}.glb") for number in range(len(characters))]
        for file, character in zip(files, characters, strict=True):
            mocax.save(clip, file, character=character)
        view = {"animation": "motion", "seconds": seconds, "towards": [0.2, 0.27, 1]}
        tiles = [view | {"file": file.name} for file in files]
        (DOCS / "characters.png").write_bytes(render(Path(name), tiles, len(tiles), (250, 290)))


if __name__ == "__main__":
    main()
