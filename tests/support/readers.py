"""Drives the `read_inputs` test tool: the readers of `tandem`, without a model."""

import json

import numpy as np

from programs import run_program


class Reader:
    """Files are given by their contents or paths. Other keywords are keys of the description."""

    def __init__(self, build, folder):
        self.program = build / "tests" / "read_inputs"
        self.folder = folder
        self.notes = ""

    def command(self, *files, shape, dtype="f8", missing=False, options=(), **keys):
        given = {key: value for key, value in keys.items() if value}
        (self.folder / "model.json").write_text(json.dumps({"file": "unused.onnx"} | given))
        np.save(self.folder / "sample.npy", np.full(shape, np.nan if missing else 0, np.float16))
        names = []
        for i, file in enumerate(files):
            names.append(f"input-{i}" if isinstance(file, bytes) else file)
            if isinstance(file, bytes):
                (self.folder / names[-1]).write_bytes(file)
        return [self.program, "model.json", "sample.npy", "out.npy", dtype, *names, *options]

    def __call__(self, *files, **settings):
        self.notes = run_program(*self.command(*files, **settings), cwd=self.folder).stderr
        return np.load(self.folder / "out.npy")

    def error(self, file, **settings):
        message = run_program(*self.command(file, **settings), code=1, cwd=self.folder).stderr
        assert ("input-0" if isinstance(file, bytes) else str(file)) in message
        return message
