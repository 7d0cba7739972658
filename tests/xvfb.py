"""A private X server for the tests of `screen://`."""

import os
import subprocess

import numpy as np

from support import find_program


class VirtualDisplay:
    """An X server whose frame buffer is a file, so that a test can draw on it."""

    def __init__(self, directory):
        read_end, write_end = os.pipe()
        flags = f"-screen 0 800x600x24 -noreset -nocursor -nolisten tcp -displayfd {write_end}"
        command = [find_program("Xvfb"), *flags.split(), "-fbdir", directory]
        self.server = subprocess.Popen(command, pass_fds=[write_end], stderr=subprocess.DEVNULL)
        os.close(write_end)
        with os.fdopen(read_end) as pipe:
            self.display = f":{int(pipe.readline())}"
        self.region = f"screen://570x400+30+50/{self.display}"
        self._bgra = np.memmap(directory / "Xvfb_screen0")[-800 * 600 * 4 :].reshape(600, 800, 4)

    def draw_image(self, image):
        self._bgra[50:450, 30:600, :3] = np.asarray(image)[..., ::-1]

    def stop(self):
        self.server.terminate()
        self.server.wait()
