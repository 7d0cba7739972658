"""Save a Gabella mask for each sweep, with xradar and wradlib: radar.py DIRECTORY ODIM_FILE..."""

import sys
from pathlib import Path

import numpy as np
import xradar
from wradlib.classify import filter_gabella

directory, *paths = map(Path, sys.argv[1:])
for path in paths:
    tree = xradar.io.open_odim_datatree(path)
    for name in tree.match("sweep_*").children:
        dbz = np.nan_to_num(tree[name]["TH"].to_numpy(), nan=-32).clip(-32)
        mask = filter_gabella(dbz, wsize=3, tr1=9, n_p=8)
        np.save(directory / f"{path.stem}_{name}.npy", mask)
        print(path, name, mask.sum())
